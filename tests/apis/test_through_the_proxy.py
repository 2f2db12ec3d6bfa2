"""Responses and Messages over real sockets, to a mock."""

import json
import re

import anthropic
import httpx
import openai
import pytest

from proxy.config import Settings
from proxy.upstream.routing import Upstreams
from tests.support import wire
from tests.support.items import (
    KEYS,
    MESSAGES,
    PATHS,
    RESPONSES,
    function_call,
    image_block,
    input_image,
    messages,
    outline,
    output,
    plain_reasoning,
    responses,
    said,
    thinking,
    tool_result,
    tool_use,
    turn,
)
from tests.support.messages import CUT, assistant, chat, png, user
from tests.support.messages import calls as chat_calls
from tests.support.messages import result as chat_result
from tests.support.running import chatmend, eventually

ASK = {"responses": said("user", "private words"), "messages": user("private words")}
BUILD = {"responses": responses, "messages": messages}
DAMAGED = {
    "responses": responses(ASK["responses"], function_call(arguments=CUT), output()),
    "messages": messages(ASK["messages"], turn("assistant", tool_use(given=CUT)), turn("user", tool_result())),
}
CALL = {"responses": function_call, "messages": tool_use}
THOUGHT = {"responses": plain_reasoning("real 😀 thought"), "messages": thinking("real 😀 thought")}
apis = pytest.mark.parametrize("api", PATHS)
streams = pytest.mark.parametrize("stream", [False, True])


def answered(api, *calls):
    """These calls as the agent sends them back, with their results."""
    if api == "responses":
        return [*calls, *(output(each["call_id"]) for each in calls)]
    return [turn("assistant", *calls), turn("user", *(tool_result(each["id"]) for each in calls))]


@pytest.mark.parametrize(
    "path",
    [
        RESPONSES,
        f"{RESPONSES}/compact",
        f"{RESPONSES}/input_tokens",
        "/openai/responses/",
        f"{MESSAGES}?beta=true",
        f"{MESSAGES}/count_tokens",
    ],
)
def test_every_path_that_takes_a_history_is_repaired(proxy, upstream, path):
    reply = proxy.chat(DAMAGED["responses" if "responses" in path else "messages"], path)
    assert (reply.headers["x-chatmend-repairs"], upstream.last.target) == ("invalid-arguments=1", path)


@pytest.mark.parametrize("path", ["/v1/threads/t1/messages", f"{MESSAGES}/batches", f"{RESPONSES}/r1/cancel"])
def test_their_neighbours_pass_through(proxy, upstream, path):
    proxy.chat(DAMAGED["messages"], path)
    assert upstream.last.json == DAMAGED["messages"]


@apis
def test_only_the_chosen_apis_are_repaired(serve, mock, api):
    proxy = serve(apis=f"chat, {api}")
    assert {
        name for name, path in PATHS.items() if "x-chatmend-repairs" in proxy.chat(DAMAGED[name], path).headers
    } == {api}


def test_a_misspelt_api_stops_start_up():
    done = chatmend("serve", "--upstream", "ollama", env={"CHATMEND_APIS": "chat,mesages"})
    assert (done.returncode, b"did you mean 'messages'" in done.stderr) == (2, True)


@apis
def test_observe_mode_logs_metrics_and_the_status_page_show_it_without_its_text(serve, mock, api):
    proxy, body = serve(mode="observe"), json.dumps(DAMAGED[api]).encode()
    proxy.chat(body, PATHS[api])
    (entry,), (card,) = proxy.logs("observed"), proxy.client.get("/_chatmend/status.json").json()["conversations"]
    assert (mock.last.body, proxy.metric("api_requests_total", api=api)) == (body, 1)
    assert (entry["api"], entry["repairs"][0]["index"], entry["repairs"][0]["function"]) == (api, 1, "read_file")
    assert (card["api"], [each["role"] for each in card["history"]["turns"]]) == (api, ["u", "a", "t"])
    assert "private" not in proxy.log_text + json.dumps(card)


@apis
def test_a_capture_opens_in_check_and_repair(serve, tmp_path, api):
    serve(capture=tmp_path).chat(DAMAGED[api], PATHS[api])
    (path,) = eventually(lambda: list(tmp_path.glob("*.json")))
    saved = json.loads(path.read_text())
    assert (saved["chatmend_capture"], saved["api"], saved["request"]) == (2, api, DAMAGED[api])
    assert f"{KEYS[api]}[1]".encode() in chatmend("check", path).stdout
    assert chatmend("check", "-", stdin=chatmend("repair", path).stdout).returncode == 0


def test_conversations_are_named_as_codex_and_claude_code_name_them(serve):
    proxy = serve(log_level="debug")
    proxy.chat(DAMAGED["responses"], RESPONSES, headers={"session-id": "s", "thread-id": "t"})
    proxy.chat({**DAMAGED["responses"], "prompt_cache_key": "k"}, RESPONSES)
    proxy.chat(DAMAGED["messages"], MESSAGES, headers={"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a"})
    for user_id in ('{"device_id":"d","session_id":"new-1"}', "user_d_account__session_old-1"):
        proxy.chat({**DAMAGED["messages"], "metadata": {"user_id": user_id}}, MESSAGES)
    assert [entry["conversation"] for entry in proxy.logs("repaired")] == ["t", "k", "s/a", "new-1", "old-1"]


def test_what_one_api_taught_is_not_applied_to_another(serve, mock):
    error = "Image URLs are only allowed for messages with role 'user'"
    mock.handler = lambda r: r.refuse(error) if re.search(rb'"tool", ?"content": ?\[', r.body) else r.reply()
    proxy, request = serve(), responses(said("user"), function_call(), output(content=[input_image()]))
    assert proxy.chat(chat(user(), chat_calls(), chat_result(content=[png()]))).status_code == 200
    assert "x-chatmend-repairs" not in proxy.chat(request, RESPONSES).headers


def test_nothing_is_guessed_from_a_refusal_to_count(serve, mock):
    mock.handler = lambda request: request.refuse("Bad Request")
    serve().chat(messages(user(), turn("assistant", thinking(), "a"), user()), f"{MESSAGES}/count_tokens")
    assert len(mock.requests) == 1


@apis
def test_a_runaway_loop_is_refused_in_the_apis_own_shape(proxy, upstream, api):
    reply = proxy.chat(BUILD[api](ASK[api], *[assistant("")] * 25), PATHS[api])
    assert (reply.status_code, reply.json()["error"]["code"], upstream.requests) == (400, "chatmend_runaway_loop", [])
    assert reply.json().get("type") == ("error" if api == "messages" else None)


@apis
def test_a_loop_can_be_nudged(serve, mock, api):
    serve(loop_nudge=2, loop_nudge_text="Try again.").chat(BUILD[api](ASK[api], *[assistant("")] * 2), PATHS[api])
    assert "Try again." in json.dumps(mock.last.json[KEYS[api]][1])


def test_the_token_may_come_as_anthropics_key_and_a_wrong_one_is_anthropics_error(serve, mock):
    proxy = serve(client_token="token", api_key_env="KEY", env={"KEY": "real"})
    mock.handler = lambda request: wire.answer(request, [{"type": "text", "text": "hi"}])
    with anthropic.Anthropic(base_url=proxy.url, api_key="token", http_client=_client()) as client:
        client.messages.create(**messages(user()))
        with pytest.raises(anthropic.AuthenticationError) as raised:
            client.with_options(api_key="wrong").messages.create(**messages(user()))
    assert (mock.last.header("x-api-key"), mock.last.header("authorization")) == (None, "Bearer real")
    assert raised.value.body["error"]["type"] == "authentication_error"


def _client():
    return anthropic.DefaultHttpxClient(trust_env=False)


def test_anthropics_package(proxy, upstream):
    blocks = [thinking(), {"type": "text", "text": "Reading."}, tool_use("c2")]
    upstream.handler = lambda request: wire.answer(request, blocks)
    with anthropic.Anthropic(base_url=proxy.url, api_key="made-up", http_client=_client()) as client:
        plain = client.messages.create(**DAMAGED["messages"])
        with client.messages.stream(**DAMAGED["messages"]) as stream:
            streamed = stream.get_final_message()
    for each in (plain, streamed):
        assert [block.model_dump(exclude_none=True) for block in each.content] == blocks
    assert [each.json["messages"][1]["content"][0]["input"] for each in upstream.requests] == [{}, {}]
    assert upstream.last.header("anthropic-version")


def test_openais_package(proxy, upstream):
    upstream.handler = lambda request: wire.answer(
        request, [said("assistant", "Reading.", id="m"), function_call("c2", id="f")]
    )
    direct = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="made-up", http_client=direct) as client:
        plain = client.responses.create(**DAMAGED["responses"])
        with client.responses.stream(**DAMAGED["responses"]) as stream:
            streamed = stream.get_final_response()
    assert [(each.output_text, each.output[1].call_id) for each in (plain, streamed)] == [("Reading.", "c2")] * 2
    assert [each.json["input"][1]["arguments"] for each in upstream.requests] == ["{}", "{}"]


@apis
@streams
def test_reasoning_is_recalled_for_its_own_caller_and_the_reply_is_untouched(serve, mock, api, stream):
    mock.handler = lambda request: wire.answer(request, [THOUGHT[api], CALL[api]()])
    proxy, first = serve(profile="deepseek"), BUILD[api](ASK[api], stream=stream)
    reply = proxy.chat(first, PATHS[api], headers={"x-api-key": "a"})
    assert reply.content == httpx.post(mock.url + PATHS[api], json=first, trust_env=False).content
    thoughts = []
    for key in "ab":
        proxy.chat(BUILD[api](ASK[api], *answered(api, CALL[api]())), PATHS[api], headers={"x-api-key": key})
        thoughts += re.findall(
            r'"(?:thinking|reasoning_text", "text)": "(.*?)"', json.dumps(mock.last.json, ensure_ascii=False)
        )
    assert thoughts == ["real 😀 thought", " "]


@apis
@streams
def test_reused_and_missing_ids_are_replaced_and_no_other_byte(serve, mock, api, stream):
    key = "call_id" if api == "responses" else "id"
    mock.handler = lambda request: wire.answer(request, [CALL[api](each) for each in ("c1", "c2", "c2", "")])
    request = BUILD[api](ASK[api], *answered(api, CALL[api]()), stream=stream)
    proxy, pattern = serve(unique_call_ids=True), rf'"(?:function_call|tool_use)", "{key}": "(\w*)"'
    edited, direct = (httpx.post(url + PATHS[api], json=request, trust_env=False).text for url in (proxy.url, mock.url))
    ids = re.findall(pattern, edited)
    distinct = list(dict.fromkeys(ids))
    assert (len(distinct), distinct[1], {"c1", ""} & set(ids)) == (4, "c2", set())
    assert ids == ([each for each in distinct for _ in "12"] + distinct if stream and api == "responses" else distinct)
    assert re.sub(pattern, "", edited) == re.sub(pattern, "", direct)
    assert proxy.metric("call_ids_replaced_total") == 3


def test_ids_are_left_alone_where_the_provider_stores_the_conversation(serve, mock):
    mock.handler = lambda request: wire.answer(request, [function_call()])
    request = responses(function_call(), output(), previous_response_id="r")
    assert serve(unique_call_ids=True).chat(request, RESPONSES).json()["output"] == [function_call()]


@pytest.mark.parametrize("form", ["failed", "flat", "nested"])
def test_an_error_inside_a_stream_passes_and_is_cured_once_it_has_come_twice(serve, mock, form):
    error = {"code": "invalid_encrypted_content", "message": "The encrypted content could not be verified."}
    last = {
        "failed": wire.named("response.failed", response=wire.response([], error=error, instructions="a" * 100_000)),
        "flat": wire.named("error", **error),
        "nested": wire.named("error", error=error),
    }[form]
    events = [
        wire.named("codex.rate_limits"),
        wire.named("response.created", response=wire.response([], instructions="a" * 100_000)),
        last,
    ]
    mock.handler = lambda request: request.stream(*events) if b"cipher" in request.body else wire.answer(request, [])
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": "cipher"}
    proxy, request = serve(), responses(said("user"), sealed, said("assistant"), said("user"), stream=True)
    assert [proxy.chat(request, RESPONSES).content for _ in range(2)] == [b"".join(events)] * 2
    assert b"response.completed" in proxy.chat(request, RESPONSES).content
    assert (outline(mock.last.json), len(mock.requests), proxy.metric("late_errors_total")) == ("u a u", 3, 2)


def test_copilot_is_told_of_an_image_in_a_result(serve, mock):
    proxy = serve(profile="copilot")
    proxy.chat(
        messages(user(), turn("assistant", tool_use()), turn("user", tool_result(content=[image_block()]))), MESSAGES
    )
    proxy.chat(responses(said("user"), function_call(), output(content=[input_image()])), RESPONSES)
    proxy.chat(DAMAGED["responses"], RESPONSES)
    seen = [(each.target, each.header("copilot-vision-request")) for each in mock.requests]
    assert seen == [(MESSAGES, "true"), ("/responses", "true"), ("/responses", None)]


@pytest.mark.parametrize(
    ("url", "target"),
    [
        ("deepseek", b"/anthropic/v1/messages"),
        ("https://api.deepseek.com", b"/anthropic/v1/messages"),
        ("https://api.deepseek.com/anthropic/v1", b"/anthropic/v1/messages"),
        ("https://api.deepseek.com/anthropic", b"/anthropic/v1/messages"),
        ("https://openrouter.ai/api", b"/api/v1/messages"),
        ("zai", b"/api/anthropic/v1/messages"),
        ("https://api.z.ai/api/coding/paas/v4", b"/api/anthropic/v1/messages"),
        ("https://api.deepseek.com/beta", b"/anthropic/v1/messages"),
        ("https://coding-intl.dashscope.aliyuncs.com/v1", b"/apps/anthropic/v1/messages"),
        ("https://dashscope-us.aliyuncs.com/compatible-mode/v1", b"/apps/anthropic/v1/messages"),
        ("claude", b"/v1/messages"),
        ("http://localhost/gateway/v1", b"/gateway/v1/messages"),
    ],
)
def test_where_messages_go(url, target):
    assert Upstreams(Settings(upstream=url), {}).default.target(b"/v1/messages", b"") == target


def test_zai_serves_responses_under_a_path_of_its_own():
    assert Upstreams(Settings(upstream="zai"), {}).default.target(b"/v1/responses", b"") == b"/api/v1/responses"


@pytest.mark.parametrize(("path", "profile"), [("/anthropic/v1", "claude"), ("/openai/v1", "openai")])
def test_on_azure_the_path_chooses_the_profile(path, profile):
    upstream = Upstreams(Settings(upstream=f"https://a.services.ai.azure.com{path}"), {}).default  # nothing is sent
    assert upstream.profile == profile


def test_the_calls_that_compaction_keeps_keep_their_ids(serve, mock):
    kept = {"object": "response.compaction", "output": [function_call(), output()]}
    mock.handler = lambda request: request.reply(kept)
    assert serve(unique_call_ids=True).chat(DAMAGED["responses"], f"{RESPONSES}/compact").json() == kept
