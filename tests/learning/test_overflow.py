"""Conversations that are too long, through the running proxy and against a mock."""

import gzip
import json
import re
from itertools import pairwise

import pytest

from tests.support import limits, wire
from tests.support.growing import Growing
from tests.support.limits import NO_NUMBERS, PROMPT_ALONE, WITH_ANSWER, WORDINGS, limited_to, room_asked, tokens_in
from tests.support.marked import PATHS, written_in
from tests.support.messages import assistant, calls, chat, png, result, system, text, user
from tests.support.mock import OK
from tests.support.replies import Said, spelt

in_every_api = pytest.mark.parametrize("api", PATHS)
NOTE = "[Left out to fit the context]"
ANSWER_LIMIT = {"chat": "max_completion_tokens", "responses": "max_output_tokens", "messages": "max_tokens"}


class Loop:
    """A program that never compacts. Each turn adds one call, and its result."""

    def __init__(self, proxy, mock, api, task, turns=0, size=2000):
        self.proxy, self.mock, self.api, self.size, self.turns = proxy, mock, api, size, 0
        self.history = Growing(api, f"The task: {task}")
        self.grow(turns)

    def grow(self, turns=1, size=None):
        for _ in range(turns):
            self.turns += 1
            self.history.use_tool(output=f"start{self.turns}. {'word ' * ((size or self.size) // 5)} end{self.turns}.")

    def ask(self, **keys):
        """The reply. `sent` is then the text of each request that went up."""
        self.mock.requests = []
        reply = self.proxy.chat({**self.history.request(), **keys}, PATHS[self.api])
        self.sent = [json.dumps(each.json) for each in self.mock.requests]
        return reply


@pytest.fixture
def loop(proxy, upstream, request):
    return lambda api="chat", **options: Loop(proxy, upstream, api, request.node.name, **options)


@in_every_api
@pytest.mark.parametrize("wording", WORDINGS)
def test_the_first_error_costs_one_request_and_has_the_form_that_agents_know(loop, upstream, api, wording):
    upstream.handler, agent = limited_to(4000, wording), loop(api, turns=10)
    reply = agent.ask(**{ANSWER_LIMIT[api]: 300})
    given = limits.verdict(upstream.last.json, wording, 4000)
    error, own = reply.json()["error"], json.dumps(given, ensure_ascii=False)
    assert (reply.status_code, len(agent.sent), NOTE in agent.sent[0]) == (400, 1, False)
    if (wording, api) == ("Claude", "messages"):
        assert reply.json() == given
        return
    has_numbers = wording not in (*NO_NUMBERS, "vLLM")
    total = int(tokens_in(upstream.last.json))
    assert error["message"].startswith(
        f"prompt is too long: {total} tokens > 4000 maximum." if has_numbers else "prompt is too long."
    )
    assert (error["code"], reply.json().get("type") == "error") == (
        "context_length_exceeded",
        api == "messages" or wording == "Claude",
    )
    assert re.search(r'"(?:message|error)": "(.*?)"', own)[1] in error["message"]


def test_the_upstreams_own_fields_and_headers_stay_in_the_error(loop, upstream):
    body = gzip.compress(json.dumps(PROMPT_ALONE["llama-server"](9000, 4000, 0)).encode())
    upstream.handler = lambda sent: sent.reply(body, 500, [("Content-Encoding", "gzip"), ("X-Request-Id", "r7")])
    reply = loop(turns=1).ask()
    error = reply.json()["error"]
    assert (reply.status_code, reply.headers["x-request-id"]) == (400, "r7")
    assert (error["type"], error["n_ctx"], error["upstream_code"]) == ("exceed_context_size_error", 4000, 400)


@pytest.mark.parametrize("settings", [{}, {"mode": "observe"}, {"learn": False}])
def test_an_error_that_agents_know_keeps_its_bytes_and_so_does_any_without_learning(serve, mock, settings):
    known = {
        "error": {"message": "Your input exceeds the context window of this model.", "code": "context_length_exceeded"}
    }
    body = json.dumps(PROMPT_ALONE["Copilot"](9, 8, 0) if settings else known, indent=1).encode()
    mock.handler = lambda sent: sent.reply(body, 400)
    assert serve(**settings).chat(chat(user())).content == body


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "max_tokens exceeds what this model allows"),
        (400, "Too many tokens, please wait before trying again."),
        (429, "Too many tokens"),
        (500, "Context size has been exceeded."),
        (400, "messages[0].name is too long"),
    ],
)
def test_other_errors_about_tokens_or_lengths_are_not_called_an_overflow(loop, upstream, status, words):
    upstream.handler, agent = lambda sent: sent.refuse(words, status), loop(turns=5)
    for _ in range(2):
        reply = agent.ask(max_tokens=100)
        assert (reply.status_code, reply.json(), NOTE in "".join(agent.sent)) == (
            status,
            {"error": {"message": words}},
            False,
        )


@in_every_api
@pytest.mark.parametrize("wording", WITH_ANSWER)
def test_a_prompt_that_fits_gets_the_room_that_is_left_for_its_answer(loop, upstream, api, wording):
    upstream.handler, agent = limited_to(32768, wording), loop(api, turns=20)
    reply = agent.ask(**{ANSWER_LIMIT[api]: 32000})
    left = 32768 - tokens_in(upstream.last.json)
    assert (reply.status_code, len(agent.sent), reply.headers["x-chatmend-repairs"]) == (200, 2, "answer-limit=1")
    assert left * (0.5 if wording == "vLLM" else 0.98) < room_asked(upstream.last.json) <= left
    agent.history.entries[1:] = []  # With a shorter prompt, the answer has all its room again.
    assert (agent.ask(**{ANSWER_LIMIT[api]: 32000}).status_code, room_asked(upstream.last.json)) == (200, 32000)


def test_no_room_is_offered_that_is_too_small_to_be_of_use(loop, upstream):
    upstream.handler, agent = limited_to(32768, "DeepSeek"), loop(turns=60)
    assert (agent.ask(max_tokens=32000).status_code, len(agent.sent)) == (400, 1)
    assert (agent.ask(max_tokens=32000).status_code, room_asked(upstream.last.json) > 4096) == (200, True)


def test_a_budget_for_thinking_stays_below_the_lowered_limit(loop, upstream):
    upstream.handler = limited_to(32768, "Claude, with the answer")
    loop("messages", turns=20).ask(max_tokens=32000, thinking={"type": "enabled", "budget_tokens": 31999})
    assert 1024 <= upstream.last.json["thinking"]["budget_tokens"] < upstream.last.json["max_tokens"]


@in_every_api
@pytest.mark.parametrize("wording", ["llama-server", "DeepSeek", "vLLM", "Chinese"])
def test_a_client_that_never_compacts_runs_200_turns_past_the_limit_and_sees_one_error(loop, upstream, api, wording):
    upstream.handler, agent, errors, accepted = limited_to(20_000, wording), loop(api, turns=30), 0, []
    for _ in range(210):
        agent.grow()
        if not agent.ask(**{ANSWER_LIMIT[api]: 1000}).is_success:
            errors += 1
            assert agent.ask(**{ANSWER_LIMIT[api]: 1000}).is_success
        whole = [f"start{agent.turns}.", f"end{agent.turns}.", "The task", *(f"call_{n}" for n in (1, agent.turns))]
        assert all(each in sent for sent in agent.sent for each in whole)
        accepted.append(json.dumps(upstream.last.json.get("messages") or upstream.last.json["input"]))
    assert (errors, NOTE in accepted[10]) == (1, True)
    assert sum(not later.startswith(earlier[:-1]) for earlier, later in pairwise(accepted)) <= 22


@in_every_api
def test_a_client_that_compacts_is_never_trimmed(loop, upstream, api):
    upstream.handler, agent, errors = limited_to(8000), loop(api), 0
    for _ in range(60):
        agent.grow()
        while not agent.ask().is_success:
            errors += 1
            del agent.history.entries[1:7]
        assert not any(NOTE in each for each in agent.sent)
    assert errors > 5


@in_every_api
def test_trimming_stops_once_the_agent_has_compacted(loop, upstream, api):
    upstream.handler, agent = limited_to(8000), loop(api, turns=20)
    assert [agent.ask().status_code for _ in range(2)] == [400, 200]
    del agent.history.entries[5:25]
    assert (agent.ask().status_code, NOTE in agent.sent[0]) == (200, False)
    agent.grow(10)
    assert (agent.ask().status_code, NOTE in agent.sent[-1]) == (400, False)


@in_every_api
@pytest.mark.parametrize("wording", ["llama-server", "Chinese"])
@pytest.mark.parametrize("long", [system("word " * 20_000), user("word " * 20_000)], ids=["system", "user"])
def test_a_text_that_is_too_large_by_itself_gets_the_error_every_time(proxy, upstream, api, wording, long):
    upstream.handler, history = (
        limited_to(8000, wording),
        [long, user(api + wording), calls(), result(content="a " * 500)],
    )
    for turn in range(4):
        upstream.requests = []
        reply = proxy.chat(written_in(api, history + [user("Go on")] * turn), PATHS[api])
        assert (reply.status_code, all(long["content"] in each.body.decode() for each in upstream.requests)) == (
            400,
            True,
        )
        # Without numbers, only a try can show that the rest does not fit.
        assert wording in NO_NUMBERS or len(upstream.requests) == 1
        assert "would not fit even without" in reply.text or (wording in NO_NUMBERS and not turn)


@in_every_api
@pytest.mark.parametrize("wording", ["llama-server", "Chinese"])
def test_a_latest_result_that_is_too_large_loses_its_middle_and_later_goes_whole(loop, upstream, api, wording):
    upstream.handler, agent = limited_to(8000, wording), loop(api, turns=2)
    agent.grow(size=200_000)
    assert [agent.ask().status_code for _ in range(2)] == [400, 200]
    assert re.search(r"start3\..{2000,}characters left out to fit the context.{2000,}end3\.", agent.sent[-1])
    for _ in range(20):
        agent.grow()
        assert agent.ask().status_code == 200
    assert "start3." not in agent.sent[-1]


@in_every_api
def test_old_screenshots_go_before_the_users_own_image_and_the_latest_stays(loop, upstream, api):
    upstream.handler, agent = limited_to(4000), loop(api)
    agent.history.entries[0]["content"].append(agent.history.image("the user's"))
    for _ in range(10):
        agent.history.use_tool(output=[agent.history.text("shot"), agent.history.image("old")])
    agent.history.use_tool(output=[agent.history.text("shot"), agent.history.image("latest")])
    assert [agent.ask().status_code for _ in range(2)] == [400, 200]
    assert agent.history.missing_from(upstream.last.json) == {"old"}


def test_a_users_old_images_go_but_not_their_words_or_what_they_have_just_attached(proxy, upstream):
    upstream.handler = limited_to(2000)
    history = [
        each for n in range(6) for each in (user([text(f"Picture {n}"), png(n + 1, padding=bytes(9000))]), assistant())
    ]
    assert proxy.insist(chat(*history[:-1])).status_code == 200
    first, *_, last = (each["content"] for each in upstream.last.json["messages"])
    assert (first, last) == ([text("Picture 0"), text(NOTE)], history[-2]["content"])


def test_what_is_not_output_stays_in_a_result_and_its_cache_marker_moves_to_the_note(loop, upstream):
    upstream.handler, agent, reference = (
        limited_to(3000),
        loop("messages"),
        {"type": "tool_reference", "tool_name": "t0"},
    )
    agent.history.use_tool(
        output=[text("a " * 2000), reference, text("b " * 2000, cache_control={"type": "ephemeral"})]
    )
    agent.grow(4)
    assert [agent.ask().status_code for _ in range(2)] == [400, 200]
    kept = upstream.last.json["messages"][2]["content"][0]["content"]
    assert kept == [text(NOTE, cache_control={"type": "ephemeral"}), reference]


@in_every_api
def test_a_new_process_takes_an_unanswered_go_on_for_a_stuck_agent(serve, mock, api):
    mock.handler, agent = limited_to(8000), Loop(serve(), mock, api, "resumed", turns=20)
    agent.history.ask("Go on")
    assert (agent.ask().status_code, len(agent.sent)) == (200, 2)


def test_after_a_restart_with_a_store_the_same_places_stay_trimmed(serve, mock, tmp_path):
    mock.handler, agent = limited_to(8000), Loop(serve(store=tmp_path / "db"), mock, "chat", "stored", turns=20)
    assert [agent.ask().status_code for _ in range(2)] == [400, 200]
    before = agent.sent[-1:]
    agent.proxy.process.terminate()
    agent.proxy.process.wait(10)
    agent.proxy = serve(store=tmp_path / "db")
    assert (agent.ask().status_code, agent.sent) == (200, before)


def test_an_overflow_inside_a_200_passes_untouched_and_the_retry_is_trimmed(loop, upstream):
    error = {"code": "context_length_exceeded", "message": "Your input exceeds the context window of this model."}
    failed, agent = wire.named("response.failed", response=wire.response([], error=error)), loop("responses", turns=40)
    upstream.handler = lambda sent: sent.stream(
        *[failed] if tokens_in(sent.json) > 4000 else spelt("responses", Said("Hi"), 9)
    )
    replies = [agent.ask(stream=True).content for _ in range(4)]
    assert [each == failed for each in replies] == [True, True, False, False]


def test_a_body_that_is_too_large_for_a_gateway_is_trimmed_too(loop, upstream):
    upstream.handler = lambda sent: sent.reply(b"<html>413</html>", 413) if len(sent.body) > 30_000 else sent.reply()
    agent = loop(turns=20)
    assert [agent.ask().status_code for _ in range(2)] == [413, 200]


def test_the_agents_own_bytes_go_up_only_if_a_repair_has_made_the_request_longer(proxy, upstream):
    upstream.handler = limited_to(10)
    for history, attempts in (([user("a"), assistant(""), user()], 1), ([user("b"), calls()], 2)):
        upstream.requests = []
        proxy.chat(chat(*history))
        assert len(upstream.requests) == attempts


def test_trimming_shows_everywhere_with_its_size_and_the_usage_stays_the_upstreams(serve, mock):
    usage = {"prompt_tokens": 3333, "completion_tokens": 1}
    mock.handler = limited_to(8000, otherwise=lambda sent: sent.reply({**OK, "usage": usage}))
    agent = Loop(proxy := serve(), mock, "chat", "shown", turns=20)
    agent.ask()
    assert "tell the agent to go on" in proxy.logs("not about the history")[0]["advice"]
    reply = agent.ask()
    pairs = zip(agent.history.entries, mock.last.json["messages"], strict=True)
    gone = [len(own["content"]) for own, sent in pairs if sent.get("content") == NOTE]
    (card,) = proxy.client.get("/_chatmend/status.json").json()["conversations"]
    assert (reply.headers["x-chatmend-repairs"], reply.json()["usage"]) == (f"context-overflow={len(gone)}", usage)
    shown = [
        int(reply.headers["x-chatmend-left-out-characters"]),
        proxy.logs("request repaired")[0]["left_out_characters"],
        proxy.metric("left_out_characters_total"),
        card["history"]["left_out_characters"],
    ]
    assert shown == [sum(gone)] * 4 != [0] * 4


def test_trimming_can_be_switched_off(serve, mock):
    mock.handler, agent = (
        limited_to(8000),
        Loop(serve(rules={"context-overflow": False}), mock, "chat", "off", turns=20),
    )
    replies = [agent.ask() for _ in range(3)]
    assert ([each.status_code for each in replies], len(agent.sent), "chatmend" in replies[0].text) == (
        [400] * 3,
        1,
        False,
    )


@in_every_api
@pytest.mark.parametrize(
    ("tokens", "keys", "is_reported"), [(4053, {}, True), (16_000, {}, False), (4053, {"truncation": "auto"}, False)]
)
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_reply_that_has_read_far_less_than_was_sent_is_reported(
    serve, mock, api, tokens, keys, is_reported, is_cached
):
    word, cached = "prompt" if api == "chat" else "input", (tokens - 300) * is_cached
    in_cache = (
        {"cache_read_input_tokens": cached}
        if api == "messages"
        else {f"{word}_tokens_details": {"cached_tokens": cached}}
    )
    body = {**spelt(api, Said("Hi")), "usage": {f"{word}_tokens": tokens - cached * (api == "messages"), **in_cache}}
    mock.handler, agent = lambda sent: sent.reply(body), Loop(proxy := serve(), mock, api, "cut", turns=40)
    assert (agent.ask(**keys).json(), proxy.metric("reply_defects_total", rule="silent-cut")) == (body, is_reported)
    assert ("OLLAMA_CONTEXT_LENGTH" in proxy.log_text) == is_reported
