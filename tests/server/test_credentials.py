import contextlib

import pytest

from proxy.config.sources import load_settings
from proxy.upstream.providers import PROVIDERS
from proxy.upstream.routing import Upstreams
from tests.support import items
from tests.support.messages import IMAGE, assistant, calls, chat, result, system, user
from tests.support.mock import Mock
from tests.support.replies import Said, saying
from tests.support.running import CHAT, chatmend

HELLO = chat(user())
KEY = {"api_key_env": "THE_KEY", "env": {"THE_KEY": "sk-own"}}


def test_each_upstream_has_its_path_and_only_its_own_credential(serve, mock):
    with contextlib.closing(Mock()) as other:
        proxy = serve(**KEY, headers={"x-team": "a"}, upstreams={"other": {"url": other.url + "/base"}})
        theirs = {"authorization": "Bearer sk-client", "api-key": "sk-client"}
        for path in ("/v1", "/default/v1", "/other/v1"):
            proxy.chat(HELLO, path + "/chat/completions", headers=theirs)
        misspelt = proxy.chat(HELLO, "/othre/v1/chat/completions", headers=theirs)
    seen = [(r.target, *map(r.header, ("authorization", "api-key", "x-team"))) for r in mock.requests + other.requests]
    assert seen == [
        *[("/v1/chat/completions", "Bearer sk-own", None, "a")] * 2,
        ("/base/chat/completions", "Bearer sk-client", "sk-client", None),
    ]
    assert misspelt.status_code == 404
    assert "did you mean 'other'" in misspelt.text
    assert proxy.metric("requests_total", upstream="other", outcome="clean") == 1


def test_a_key_file_is_read_again_when_it_changes(serve, mock, tmp_path):
    file = tmp_path / "key"
    file.write_text("one\n")
    proxy = serve(api_key_file=file, api_key_header="api-key")
    for change in (lambda: None, lambda: file.write_text("two\r\n", "utf-16"), file.unlink):
        change()
        proxy.chat(HELLO)
    assert [request.header("api-key") for request in mock.requests] == ["one", "two", "two"]
    assert len(proxy.logs("api key not reloaded")) == 1


def test_the_token_is_required_and_never_forwarded(serve, mock):
    proxy = serve(**KEY, client_token="t0ken", upstreams={"plain": {"url": mock.url}})
    bearer, header = {"authorization": "Bearer t0ken"}, {"x-chatmend-token": "t0ken"}
    plain = "/plain/v1/chat/completions"
    refused = [proxy.chat(HELLO), proxy.chat(HELLO, headers={"x-chatmend-token": "t0ke"})]
    refused += [proxy.chat(HELLO, plain, headers=bearer), proxy.client.get("/_chatmend/status.json")]
    assert ([reply.status_code for reply in refused], mock.requests) == ([401] * 4, [])

    proxy.chat(HELLO, headers=bearer)
    proxy.chat(HELLO, plain, headers={**header, "authorization": "Bearer sk-client"})
    proxy.chat(HELLO, plain, headers={**header, **bearer})
    assert [r.header("authorization") for r in mock.requests] == ["Bearer sk-own", "Bearer sk-client", None]
    assert "t0ken" not in str([r.headers for r in mock.requests]) + proxy.log_text + proxy.banner
    assert proxy.client.get("/_chatmend/", auth=("", "t0ken")).status_code == 200
    assert [proxy.client.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3


def test_with_a_key_and_no_token_foreign_requests_are_refused(serve, mock):
    proxy = serve(**KEY)
    foreign = [
        {"origin": "https://example.com"},
        {"origin": "null"},
        {"host": "example.com"},
        {"host": "localhost.example.com"},
    ]
    assert [proxy.chat(HELLO, headers=headers).status_code for headers in foreign] == [403] * 4
    assert mock.requests == []
    local = [{"origin": "http://localhost:3000"}, {"host": "[::1]:8484"}]
    assert [proxy.chat(HELLO, headers=headers).status_code for headers in local] == [200] * 2
    assert serve().chat(HELLO, headers=foreign[0]).status_code == 200


@pytest.mark.parametrize(("query", "headers"), [("?key=sk", {}), ("", {"x-my-token": "sk"})])
def test_a_secret_in_the_url_or_a_header_counts_as_a_key(serve, mock, query, headers):
    assert serve(mock.url + query, headers=headers).chat(HELLO, headers={"origin": "null"}).status_code == 403


@pytest.mark.parametrize("env", [{"CHATMEND_API_KEY_ENV": "K", "K": "sk"}, {"CHATMEND_HEADERS": "{Authorization: sk}"}])
def test_with_a_key_and_no_token_it_does_not_start_beyond_loopback(mock, env):
    run = chatmend("serve", "--upstream", mock.url, "--host", "0.0.0.0", "--port", "0", env=env)
    assert run.returncode == 2
    assert b"client_token" in run.stderr


def test_copilots_headers(serve, mock):
    proxy = serve(profile="copilot")
    proxy.chat(HELLO)
    proxy.chat(chat(user([IMAGE])))
    proxy.chat(chat(user([IMAGE])), headers={"editor-version": "vim/9", "copilot-vision-request": "false"})
    names = ("editor-version", "copilot-vision-request")
    assert [[value.partition("/")[0] for name, value in r.headers if name in names] for r in mock.requests] == [
        ["chatmend"],
        ["chatmend", "true"],
        ["vim", "false"],
    ]


def test_a_providers_path_and_headers_stay_under_another_profile():
    upstream = Upstreams(load_settings({"upstream": "copilot", "profile": "claude"}, {}), {}).default
    assert (upstream.profile, upstream.target(b"/v1/chat/completions", b"")) == ("claude", b"/chat/completions")
    assert upstream.provider is PROVIDERS["copilot"]


RESULT = items.tool_result()
INITIATORS = [
    (CHAT, chat(user()), {}, "user"),
    (CHAT, chat(user(), calls(), result()), {}, "agent"),
    (CHAT, chat(user(), calls(), result(), user(), system()), {}, "user"),
    (CHAT, chat(user(), assistant(), assistant("")), {}, "agent"),  # whatever the repair puts behind it
    (CHAT, chat(user(), calls(), result()), {"x-initiator": "user"}, "user"),
    (CHAT, chat(user()), {"X-Initiator": "agent"}, "agent"),
    (CHAT, chat(system(), user("<conversation>\n[User]: hi\n</conversation>\n\nSummarise it.")), {}, "agent"),
    (CHAT, chat(user("Why does the agent say: You are a summarization agent?")), {}, "user"),
    (items.RESPONSES + "/compact", {"input": "hi"}, {}, "agent"),
    (items.RESPONSES, {"input": "hi"}, {}, "user"),
    (items.RESPONSES, items.responses(user(), items.function_call(), items.output()), {}, "agent"),
    (items.MESSAGES, items.messages(user(), system()), {}, "user"),
    (items.MESSAGES, items.messages(user()), {"x-claude-code-agent-id": "sub"}, "agent"),
    (
        items.MESSAGES,
        items.messages(user(), assistant([items.tool_use()]), items.turn("user", RESULT, "<system-reminder>a")),
        {},
        "agent",
    ),
    (
        items.MESSAGES,
        items.messages(user(), assistant([items.tool_use()]), items.turn("user", RESULT, "No, stop")),
        {},
        "user",
    ),
]


def test_copilot_is_told_truthfully_who_started_a_request_and_others_are_not(serve, mock):
    copilot = serve(profile="copilot")
    for path, request, headers, initiator in INITIATORS:
        copilot.chat(request, path, headers=headers)
        assert [value for name, value in mock.last.headers if name == "x-initiator"] == [initiator], request
    serve().chat(chat(user()))
    assert mock.last.header("x-initiator") is None


@pytest.mark.parametrize("given", [{}, {"x-initiator": "user"}])
def test_copilot_is_told_that_every_resend_is_the_agents_and_each_is_counted(serve, mock, given):
    replies = [lambda request: request.refuse("No."), saying(Said()), saying(Said("Hello."))]
    mock.handler, copilot = lambda request: replies.pop(0)(request), serve(profile="copilot", mend_replies=True)
    assert "Hello." in copilot.chat(chat(user()), headers=given).text
    assert [each.header("x-initiator") for each in mock.requests] == ["user", "agent", "agent"]
    assert [copilot.metric("upstream_responses_total", status=each) for each in ("400", "200")] == [1, 2]
