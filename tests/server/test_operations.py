"""What a proxy meets when it runs for months: reloads, restarts, tracing and releases."""

import json
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import proxy
from tests.support.messages import calls, chat, roles, user
from tests.support.mock import event
from tests.support.replies import Said, asking, saying
from tests.support.running import CHAT, ROOT, Proxy, chatmend, eventually, free_port

HEALTHY, DAMAGED = chat(user()), chat(user(), calls(), user())
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def test_the_manifests_the_docs_and_the_changelog_have_the_programs_version():
    texts = (each.read_text() for folder in ("deploy", "docs") for each in (ROOT / folder).rglob("*.*ml"))
    tags = re.findall(
        r"(?:chatmend:|name: chatmend, newTag: )(\d+\.[\d.]+)", "".join([*texts, (ROOT / "docs/deploy.md").read_text()])
    )
    newest = re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert (len(tags), {*tags, newest}) == (5, {proxy.__version__})


def test_sighup_reloads_keeps_what_was_learned_and_lets_a_stream_finish(mock, tmp_path):
    config, goes_on = tmp_path / "config.yaml", threading.Event()

    def reload(text, event):
        before = len(running.logs(event))
        config.write_text(text)
        running.process.send_signal(signal.SIGHUP)
        return eventually(lambda: running.logs(event)[before:])[0]

    config.write_text("mode: repair")
    with Proxy(mock.url, flags=["--config", str(config)]) as running:
        mock.handler = lambda r: (
            r.reply() if b"reasoning_content" in r.body else r.refuse("reasoning_content is missing")
        )
        assert (running.chat(DAMAGED).status_code, len(mock.requests)) == (200, 2)
        mock.handler = lambda r: (r.start(), goes_on.wait(15), r.chunk(b"end"), r.chunk(b""))
        with running.client.stream("POST", CHAT, json=HEALTHY) as reply:
            reload(
                f"upstreams: {{other: {{url: '{mock.url}', mode: observe}}}}\nstatus_page: false",
                "configuration reloaded",
            )
            goes_on.set()
            assert reply.read() == b"end"
        assert eventually(lambda: running.logs("only with a restart"))[0]["settings"] == ["status_page"]
        assert "mdoe" in reload("mdoe: observe", "not reloaded")["reason"]
        mock.reset()
        for path in (CHAT, "/other" + CHAT):
            running.chat(DAMAGED, path)
        assert [(roles(each.json), b"reasoning_content" in each.body) for each in mock.requests] == [
            ("uatu", True),
            ("uau", False),
        ]
        assert running.metric("requests_total", upstream="other") == 1
        reload("", "configuration reloaded")
        assert {each["upstream"] for each in running.client.get("/_chatmend/status.json").json()["conversations"]} == {
            "default"
        }


def test_a_restart_under_load_loses_no_request(serve, mock):
    port, is_over = free_port(), threading.Event()
    old = serve(port=port, shutdown_delay=4)
    assert b"cannot listen" in chatmend("serve", "--upstream", mock.url, "--port", str(port)).stderr

    def client():
        with httpx.Client(trust_env=False) as own:  # It never tries again.
            statuses = []
            while len(statuses) < 2000 and not is_over.wait(0.02):
                statuses.append(own.post(old.url + CHAT, json=HEALTHY).status_code)
            return statuses

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client) for _ in range(4)]
        try:
            eventually(lambda: len(mock.requests) > 20)
            old.process.send_signal(signal.SIGTERM)
            eventually(lambda: old.logs("shutting down"))
            serve(port=port)
            assert old.process.wait(20) == 0
            before = len(mock.requests)
            eventually(lambda: len(mock.requests) > before + 20)
        finally:
            is_over.set()
    assert [status for each in clients for status in each.result()] == [200] * len(mock.requests)
    assert b"cannot listen" in chatmend("serve", "--upstream", mock.url, "--port", str(port)).stderr


def test_each_request_can_have_a_line_with_its_trace_and_the_upstreams_id(serve, mock):
    running, quiet, headers = serve(log_requests=True), serve(), {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}
    mock.handler = lambda request: request.reply(headers=[("Request-Id", "req_7")])
    for each in (running, quiet):
        each.chat(HEALTHY, headers=headers)
        each.chat(DAMAGED, headers=headers)
    lines = eventually(lambda: (found := [each for each in running.logs() if each["event"] == "request"])[1:] and found)
    assert [(each["status"], each["result"], each.get("counts")) for each in lines] == [
        (200, "clean", None),
        (200, "repaired", {"missing-result": 1}),
    ]
    for each in (*lines, *quiet.logs("request repaired")):
        assert (each["trace_id"], each["upstream_request_id"]) == (TRACE, "req_7")
    assert "request" not in [each["event"] for each in quiet.logs()]


def test_beside_a_json_log_all_output_is_json_and_beside_text_it_is_text(serve):
    assert [json.loads(line)["event"] for line in serve().banner.splitlines()] == ["listening"]
    assert "base_url: http" in serve(log_format="text").banner


def test_a_reply_that_meets_read_timeout_is_not_blamed_on_the_upstream(serve, mock):
    running = serve(read_timeout=0.3)
    mock.handler = lambda request: (request.start(), request.chunk(event({"content": "a"})), request.wait_for_hang_up())
    with pytest.raises(httpx.RemoteProtocolError):
        running.chat(HEALTHY)
    (line,) = running.logs("reply cut")
    assert (line["event"], line["model"], bool(line["conversation"]), "0.3 s" in line["reason"]) == (
        "reply cut by read_timeout",
        HEALTHY["model"],
        True,
        True,
    )


@pytest.mark.parametrize("is_held", [False, True])
def test_a_key_that_an_error_repeats_is_neither_saved_nor_logged(serve, mock, tmp_path, is_held):
    held = {"api_key_env": "KEY", "env": {"KEY": "sk-made-up-1"}} if is_held else {}
    running = serve(capture=tmp_path, log_previews=True, **held)
    mock.handler = lambda request: request.refuse(
        f"Bad input from {request.header('authorization')[7:]} at {request.target}"
    )
    assert (
        "sk-made-up-1"
        in running.chat(HEALTHY, CHAT + "?key=made-up-2", headers={"authorization": "Bearer sk-made-up-1"}).text
    )
    (saved,) = eventually(lambda: list(tmp_path.glob("*.json")))
    assert ("made-up" in saved.read_text() + running.log_text, "Bad input from [key]" in saved.read_text()) == (
        False,
        True,
    )


def test_a_mended_reply_counts_as_repaired_and_a_card_says_that_asking_again_failed(serve, mock):
    running, mock.handler = serve(mend_replies=True), saying(Said(), Said("Done."), Said())
    for _ in range(2):
        running.chat(asking("chat"))
    status = running.client.get("/_chatmend/status.json").json()
    assert status["totals"] == "2 requests: 1 with a damaged reply · 1 repaired"
    assert "already asked again twice" in status["conversations"][0]["trouble"]["what"]
