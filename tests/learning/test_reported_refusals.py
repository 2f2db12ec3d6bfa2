"""Reported refusals, through the running proxy, against a mock. Each sample names its source."""

import json
import re
from pathlib import Path

import pytest

from tests.support import demands
from tests.support.messages import assistant, call, calls, png, result, text, user
from tests.support.mock import OK

LINES = (Path(__file__).parents[1] / "cases/refusals.jsonl").read_text().splitlines()
SAMPLES = {sample["name"]: sample for sample in map(json.loads, LINES)}
BREAKS = {
    "detail-without-data": demands.encrypted_without_data,
    "image-text-only-deepseek": demands.any_image,
    "image-text-only-openrouter": demands.any_image,
    "image-too-wide-copilot": demands.over_twenty_images,
    "body-too-large-copilot": lambda request: len(json.dumps(request)) > 3000,
    "schema-no-properties-copilot": demands.no_properties,
    "schema-no-type-deepseek": demands.no_root_type,
    "schema-pattern-llama": demands.unanchored_pattern,
    "schema-ref-sibling-kimi": demands.ref_with_siblings,
    "two-systems-minimax": demands.late_system,
    "image-in-result-deepseek": demands.image_in_result,
    "content-and-thinking-lmstudio": demands.text_and_reasoning,
    "text-parts-deepseek": lambda r: any(isinstance(m["content"], list) for m in r["messages"] if m["role"] == "tool"),
    "thinking-part-deepseek": demands.thinking_part,
    "media-marker-llama": demands.mentions("<__media_"),
    "channel-tags-sglang": demands.mentions("<|channel|>"),
    "foreign-signature-openrouter": demands.mentions("Zm9yZWlnbg=="),
    "no-user-ollama-500": demands.no_user,
    "template-error-in-stream-lmstudio": demands.no_user,
}
NOT_REFUSED = ["context-overflow-llama", "moderation-deepseek", "reasoning-key-ignored-vllm"]
IMAGE, SIGNED = png(2, 2), [{"type": "reasoning.encrypted", "data": "aGVhbHRoeQ=="}]


def in_a_longer_history(name):
    """The request, and the healthy things in it."""
    request = SAMPLES[name]["request"]
    later = [
        user([text("Look"), *([] if "text-only" in name else [IMAGE])]),
        calls(call("call00009"), reasoning_content="Healthy thought.", reasoning_details=SIGNED),
        result("call00009", "Healthy result."),
    ]
    if BREAKS.get(name) is demands.no_user:
        later = later[1:]
    else:
        later = [assistant("So far."), *later, assistant("Seen."), user("Go on")]
    healthy = ["Healthy thought.", "Healthy result.", SIGNED[0]["data"], IMAGE["image_url"]["url"]]
    longer = {**request, "messages": request["messages"] + later}
    return longer, [each for each in healthy if each in json.dumps(longer)]


def refuse_as_reported(request, sample):
    body = sample["error_body"]
    if sample["status"] == 200:
        request.stream(b": hello\n\n", body[:20].encode(), body[20:].encode())
    else:
        request.reply(body.encode() if isinstance(body, str) else body, sample["status"])


def chats(mock):
    """Without the probes that llama-server gets."""
    return [each for each in mock.requests if each.target != "/apply-template"]


def test_every_sample_is_tested():
    assert sorted([*BREAKS, *NOT_REFUSED]) == sorted(SAMPLES)


@pytest.mark.parametrize("error", ["as reported", "as reported, without guessing", "Bad Request"])
@pytest.mark.parametrize("name", BREAKS)
def test_it_is_cured_and_all_that_is_healthy_survives(serve, mock, name, error):
    sample, (request, healthy) = SAMPLES[name], in_a_longer_history(name)

    def answer(sent):
        if not BREAKS[name](sent.json):
            sent.reply()
        elif error == "Bad Request":
            sent.reply(b"Bad Request\n", 400, [("Content-Type", "text/plain")])
        else:
            refuse_as_reported(sent, sample)

    assert BREAKS[name](request)
    mock.handler, proxy = answer, serve(profile=sample["profile"], guess="without" not in error)
    reply = proxy.chat(request)
    if sample["status"] == 200 and error != "Bad Request":  # it has passed untouched, and the agent tries again
        assert (reply.text, proxy.metric("late_errors_total")) == (": hello\n\n" + sample["error_body"], 1)
        reply = proxy.chat(request)
    elif error == "Bad Request" and not reply.is_success:  # a guess removes nothing until the agent is stuck
        reply = proxy.chat(request)
    if name == "two-systems-minimax" and "without" in error:  # its text names no cause
        assert (reply.status_code, len(mock.requests)) == (400, 1)
        return
    assert reply.json() == OK
    assert proxy.metric("upstream_responses_total") <= 5 + 9
    if proxy.metric("guesses_total", result="accepted") or "image" in name or "body" in name:
        proxy.settle(mock, request)
    accepted, attempts = mock.last, len(mock.requests)
    assert [each for each in healthy if each not in accepted.body.decode()] == []

    following = {**request, "messages": [*request["messages"], assistant("Done.")]}
    assert (proxy.chat(following).json(), len(mock.requests)) == (OK, attempts + 1)
    assert mock.last.json["messages"][: len(accepted.json["messages"])] == accepted.json["messages"]


@pytest.mark.parametrize(("name", "kind"), [(NOT_REFUSED[0], "overflow"), (NOT_REFUSED[1], "moderation")])
def test_a_limit_passes_through_after_one_attempt_and_is_named(serve, mock, name, kind):
    mock.handler = lambda request: refuse_as_reported(request, SAMPLES[name])
    proxy = serve(profile=SAMPLES[name]["profile"])
    given, error = SAMPLES[name]["error_body"]["error"], proxy.chat(in_a_longer_history(name)[0]).json()["error"]
    assert (given["message"] in error["message"], error == given, len(chats(mock))) == (True, kind != "overflow", 1)
    assert (
        proxy.metric("unrelated_refusals_total", kind=kind) == proxy.metric("refusals_total", result="unrelated") == 1
    )
    assert proxy.logs("not about the history")[0]["kind"] == kind


@pytest.mark.parametrize("name", NOT_REFUSED[:2])
def test_a_limit_that_says_only_bad_request_comes_back_as_it_came(serve, mock, name):
    mock.handler = lambda request: request.reply(b"Bad Request %d" % len(chats(mock)), 400)
    proxy = serve(profile=SAMPLES[name]["profile"])
    reply = proxy.chat(in_a_longer_history(name)[0])
    assert (reply.text, "x-chatmend-repairs" in reply.headers) == ("Bad Request 1", "deepseek" in name)
    sent, guesses = proxy.metric("upstream_responses_total"), proxy.metric("guesses_total", result="refused")
    assert guesses > 0 and guesses + 2 <= sent <= min(guesses + 3, 5)  # also the first, twice, and the client's own


@pytest.mark.parametrize("profile", ["vllm", "ollama"])
def test_reasoning_goes_under_the_key_that_is_read(serve, mock, profile):
    serve(profile=profile).chat(in_a_longer_history(NOT_REFUSED[2])[0])
    assert re.findall(r'"reasoning":"(.*?)"', mock.last.body.decode()) == ["Read it first.", "Healthy thought."]


def test_a_lossy_repair_is_marked_as_such(serve, mock):
    name = "image-text-only-deepseek"
    mock.handler = lambda request: request.refuse("No.") if BREAKS[name](request.json) else request.reply()
    proxy = serve()
    proxy.insist(SAMPLES[name]["request"])
    assert ["unsupported-media" in entry["lossy"] for entry in proxy.logs()[2:]] == [True, True]
    assert (proxy.logs("refusal cured")[0]["guessed"], proxy.metric("guesses_total", result="accepted")) == (True, 1)
    assert proxy.client.get("/_chatmend/status.json").json()["rules"]["unsupported-media"]["lossy"]
    assert serve(rules={"unsupported-media": False}).insist(SAMPLES[name]["request"]).status_code == 400
