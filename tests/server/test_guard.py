"""Which Host may reach a proxy on loopback, and who may see its page."""

import asyncio
import re

import httpx
import pytest

from proxy import create_app
from tests.support.messages import cut_off
from tests.support.running import CHAT, chatmend, read_until

PATHS = ["/v1/models", CHAT, "/metrics", "/healthz", "/_chatmend/", "/_chatmend/status.json", "/props"]
LOCAL = [
    "localhost:1",
    "LOCALHOST.",
    "[::1]:1",
    "192.0.2.1",
    "chatmend",
    "a.localhost",
    "mac.local",
    "host.docker.internal",
]


@pytest.mark.parametrize(
    "host", ["example.com", "localhost.example.com:1", "127.0.0.1.example.com", "a.local.com", "["]
)
def test_a_foreign_host_is_refused_on_every_path(proxy, upstream, host):
    replies = [proxy.client.get(path, headers={"host": host}) for path in PATHS]
    assert ({each.status_code for each in replies}, upstream.requests) == ({403}, [])
    assert "allowed_hosts" in replies[0].text and len(proxy.logs("turned away")) == 1


@pytest.mark.parametrize("host", LOCAL)
def test_a_name_that_no_web_page_can_have_passes(proxy, upstream, host):
    assert proxy.client.get("/v1/models", headers={"host": host}).status_code == 200


@pytest.mark.parametrize("hosts", [b"", b"Host: localhost\r\nHost: example.com\r\n"])
def test_a_request_has_exactly_one_host(proxy, upstream, hosts):
    with proxy.connect(b"GET /v1/models HTTP/1.1\r\n%sConnection: close\r\n\r\n" % hosts) as sock:
        assert (read_until(sock, b"bad_host")[:12], upstream.requests) == (b"HTTP/1.1 400", [])


def test_allowed_hosts_adds_names(serve):
    proxy = serve(allowed_hosts="https://Proxy.example.com:8443/, *.example.org")
    hosts = ["proxy.example.com", "a.b.example.org:1", "other.example.com", "badexample.org"]
    assert [proxy.client.get("/healthz", headers={"host": each}).status_code for each in hosts] == [200, 200, 403, 403]
    assert b"not a host's name" in chatmend("serve", "--upstream", "a:1", env={"CHATMEND_ALLOWED_HOSTS": "*"}).stderr


def test_from_another_machine_the_page_needs_the_token_in_the_log(mock, capfd):
    """The peer's address is made up, and nothing is sent to it."""

    async def statuses():
        app = create_app({"upstream": mock.url})
        transport = httpx.ASGITransport(app, client=("192.0.2.1", 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://proxy.example.com") as client:
            found = [(await client.get(path)).status_code for path in PATHS]
            found.append((await client.delete("/_chatmend/learned")).status_code)
            page = re.search(r"/_chatmend/\?token=[\w-]+", "".join(capfd.readouterr()))[0]
            found += [
                (await client.get(each)).status_code for each in (page, page.replace("?", "status.json?"), page + "x")
            ]
        await app.aclose()
        return found

    assert asyncio.run(statuses()) == [200, 200, 200, 200, 401, 401, 200, 401, 200, 200, 401]


def test_a_proxy_that_listens_everywhere_gives_the_pages_address_with_its_token(serve):
    proxy, passed_on = serve(host="0.0.0.0"), {"x-forwarded-for": "192.0.2.1"}
    page = re.search(r'"status_page": "(\S+\?token=[^"]+)', proxy.banner)[1]
    assert [proxy.client.get(each, headers=passed_on).status_code for each in ("/_chatmend/", page)] == [401, 200]
    assert proxy.client.get("/_chatmend/").status_code == 200


def test_the_page_never_shows_a_sessions_own_name(proxy, upstream):
    proxy.chat(cut_off(), headers={"x-session-id": "someone@example.com"})
    proxy.chat(cut_off(prompt_cache_key="another@example.com"))
    shown = [proxy.client.get(f"/_chatmend/{each}") for each in ("status.json", "learned")]
    assert (len(shown[0].json()["conversations"]), "example.com" in shown[0].text + shown[1].text) == (2, False)
