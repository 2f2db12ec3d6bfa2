"""The promises of docs/design.md, for every profile, on generated conversations.

P5 has these rare exceptions:

- A new image pushes an old one over a provider's limit.
- A rule that rewrites turns for a template, such as `unread-answer`, can give a second repair more to do.
- So can a result without an id that answers an assistant's text, once that text is merged into a turn with calls.
- On gpt-oss, text beside a call moves once an answer follows. Its template rewrites those turns then anyway.
- The first real call makes `missing-reasoning` apply to earlier turns, and ends the last step of pairing for results
  with an id.
- A server tool's call without a result is dropped once the user speaks again, and a reference to a tool becomes a note
  once that tool is gone. Cache markers can move.
- In Responses, a call without a result and the next turn's call look like parallel calls.
- Two replies in a row can look like one, so a "Continue." between them is not added again.

P10 judges a guess when it is made. One that joins a list of text parts can later drop a cache marker from a new list.
"""

import copy
import json
import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.protocol.instruct.validator import ValidationMode, get_validator
from mistral_common.tokens.tokenizers.base import TokenizerVersion

from proxy.apis import RULES
from proxy.repair import repair
from proxy.repair.profiles import PROFILES
from tests.support import judge
from tests.support.generator import Writer
from tests.support.messages import CASES, assistant, cut_off, looping, user

# Profile, model, and the providers whose demands the judge applies.
TARGETS = [
    *[(name, "m", [name]) for name in PROFILES if name not in ("gemini", "deepseek", "mistral")],
    *[(name, "m", [name, "no prefill"]) for name in ("deepseek", "mistral")],
    ("claude", "claude-opus-5-5", ["claude", "no prefill"]),
    ("gemini", "gemini-3.7-flash", ["gemini", "signatures", "no prefill"]),
    ("copilot", "claude-opus-4.7", ["claude", "copilot-claude", "no prefill"]),
    ("copilot", "gpt-5", ["openai"]),
    ("openrouter", "google/gemini-3-pro", ["gemini"]),
    ("openrouter", "moonshotai/kimi-k2.6", ["kimi", "kimi-k2"]),
    ("openrouter", "deepseek/deepseek-v4", ["deepseek"]),
]
SIGNERS = ("generic", "llama-server", "claude", "copilot", "gemini")
writers = st.randoms(use_true_random=True).map(Writer)


def tokens(value, kind):
    return re.findall(rf"<{kind}(\d+)>", json.dumps(value))


def spoken(request):
    return tokens([m.get("content") for m in request["messages"] if m["role"] != "tool"], "[UA]")


def check_nothing_is_lost(before, after, cut):
    assert spoken(after) == spoken(before)
    assert set(tokens(after, "[RFI]")) == set(tokens(before, "[RFI]"))
    assert judge.lost_results(before, after) == []
    parts = [part for message in after["messages"] for part in judge.parts_of(message)]
    assert tokens([part for part in parts if part["type"] == "novel"], "P") == tokens(before, "P")
    arguments = {c["id"]: c["function"]["arguments"] for m in after["messages"] for c in m.get("tool_calls", [])}
    spoken_calls = tokens([m for m in after["messages"] if m["role"] == "assistant"], "C")
    assert spoken_calls == [n for n in dict.fromkeys(tokens(before, "C")) if n not in cut]
    as_they_came = tokens([m for m in after["messages"] if judge.calls_in_its_own_way(m)], "C")
    for message in after["messages"]:
        for number in set(tokens(message, "R")) - set(as_they_came):
            own = json.loads(arguments[message["tool_call_id"]])
            if number in cut:
                assert own == {}
            else:
                assert (own["path"], own["size"]) == (f"<C{number}>", 10**30 + int(number))


def check_nothing_is_invented(after):
    for message in after["messages"]:
        if message["role"] == "assistant":
            words = "".join(part.get("text", "") for part in judge.parts_of(message))
            rest = re.sub(r"<[AF]\d+>|<tool_call>.*?</tool_call>|\ufffd|\s", "", words)
            assert rest == ""


def has_a_result_but_no_call(request):
    """It may answer a call in text, until a real call shows otherwise. That is an exception to P5."""
    return '"gone"' in json.dumps(request) and not any(each.get("tool_calls") for each in request["messages"])


def settled_part(request):
    """The messages before the last assistant turn that the client sent with something in it."""
    messages = request["messages"]
    places = [p for p, m in enumerate(messages) if m["role"] == "assistant" and tokens(m, "[ACFP]")]
    return messages[: places[-1]] if places else []


@pytest.mark.parametrize(("profile", "model", "traits"), TARGETS)
@given(writer=writers)
def test_damaged_conversations(profile, model, traits, writer):
    request = {**writer.damaged(), "model": model}
    original = copy.deepcopy(request)
    after = repair(request, profile).request

    assert request == original
    assert judge.complaints(after, traits) == []
    assert after["seed"] == 10**25
    check_nothing_is_lost(original, after, writer.cut)
    check_nothing_is_invented(after)
    assert repair(after, profile).repairs == ()
    assert repair(original, profile).request == after

    # A first call makes reasoning due on earlier turns, so only requests with tools keep their prefix.
    if request["tools"] and not has_a_result_but_no_call(request):
        longer = {**request, "messages": request["messages"] + writer.exchange() + writer.exchange()[:1]}
        settled = settled_part(after)
        assert repair(longer, profile).request["messages"][: len(settled)] == settled


@pytest.mark.parametrize(("profile", "model"), [target[:2] for target in TARGETS if target[0] in SIGNERS])
@given(writer=writers)
def test_what_was_sent_to_get_a_signed_reply_starts_the_next_request(profile, model, writer):
    request = {**writer.damaged(), "model": model}
    while request["messages"] and any(message.get("prefix") for message in request["messages"]):
        request["messages"].pop()  # a marked prefill is continued, not answered
    request["messages"] = request["messages"] or [user()]
    for turn in range(3):
        assume(not has_a_result_but_no_call(request))
        sent = repair(request, profile).request["messages"]
        reply = assistant(writer.words("A"), thinking_blocks=[{"type": "thinking", "signature": str(turn)}])
        request = {**request, "messages": [*request["messages"], reply, *writer.after_a_reply()]}
        following = repair(request, profile).request["messages"]
        assert following[: len(sent)] == sent
        assert following[len(sent)]["thinking_blocks"] == reply["thinking_blocks"]


@pytest.mark.parametrize(("profile", "model", "traits"), TARGETS)
@given(writer=writers)
def test_what_the_provider_takes_is_untouched(profile, model, traits, writer):
    request = {**writer.healthy(), "model": model}
    assert (repair(request, profile).request is request) == (not judge.complaints(request, traits))


@given(writer=writers)
def test_mistrals_own_validator_accepts(writer):
    """It asks more of the order of roles than Mistral's API does, so those two rules are switched on."""
    after = repair(writer.damaged(), "mistral", rules={"missing-user": True, "role-alternation": True}).request
    if after["messages"] and not tokens(after, "P"):  # it takes no part of an unknown type
        parsed = ChatCompletionRequest.from_openai(model="m", messages=after["messages"], tools=after.get("tools"))
        if after["messages"][-1].get("prefix"):
            parsed.messages[-1].prefix = True  # from_openai() does not read the mark
        assert get_validator(TokenizerVersion("v11"), ValidationMode.serving).validate_request(parsed)


@given(writer=writers, overrides=st.fixed_dictionaries({name: st.booleans() for name in RULES}))
def test_a_rule_that_is_off_reports_nothing_and_no_text_is_lost(writer, overrides):
    request = writer.damaged()
    overrides["text-and-reasoning"] = overrides["text-beside-call"] = False  # they move text out of the content
    repaired = repair(request, rules=overrides)
    assert all(overrides[each.rule] for each in repaired.repairs)
    assert set(spoken(repaired.request)) == set(spoken(request))


KEYS = "role content tool_calls tool_call_id id type function name arguments text prefix custom refusal tools".split()  # noqa: SIM905
WORDS = [
    "user",
    "assistant",
    "tool",
    "system",
    "developer",
    "function",
    "text",
    "image_url",
    "c1",
    "",
    "{",
    "\ud800",
]
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS) | st.text(max_size=4)
keys = st.sampled_from([*KEYS, "reasoning_content", "reasoning_details", "extra_content", "api_content"])
values = st.recursive(leaves, lambda v: st.lists(v, max_size=3) | st.dictionaries(keys, v, max_size=4), max_leaves=8)
odd_messages = st.builds(
    lambda role, rest: {**rest, "role": role},
    st.sampled_from(WORDS[:5]),
    st.dictionaries(keys, values, max_size=3),
)


@given(st.lists(odd_messages | values, max_size=6), values, st.sampled_from(TARGETS))
def test_arbitrary_json_never_raises_and_entries_that_are_no_objects_stay(messages, tools, target):
    profile, model, _ = target
    after = repair({"model": model, "messages": messages, "tools": tools}, profile).request
    others = [[entry for entry in listed if not isinstance(entry, dict)] for listed in (messages, after["messages"])]
    assert all(old is new or "\\ud800" in json.dumps(old) for old, new in zip(*others, strict=True))  # which is mended


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_judge_accepts_each_sample_once_repaired(case):
    after = repair(case["request"], case["profile"]).request
    assert judge.complaints(after, [case["profile"]]) == []
    assert repair(after, case["profile"]).repairs == ()


def test_the_judge_refuses_damage():
    assert judge.complaints(cut_off()) == ["1: bad arguments"]
    assert "3: empty assistant" in judge.complaints(looping(1))
    assert judge.complaints({"messages": [assistant()]}, ["gemini", "no prefill"]) == ["prefill", "no opening user"]
