"""The promises of docs/design.md in the Responses and Messages APIs, on generated conversations."""

import copy
import json
import re
from itertools import takewhile

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from proxy.apis import APIS, RULES
from proxy.repair import repair
from tests.support import messages_judge, responses_judge
from tests.support.item_writers import WRITERS, MessagesWriter, ResponsesWriter
from tests.support.items import KEYS, blocks_of, messages, server_result

JUDGES = {"responses": responses_judge, "messages": messages_judge}
# API, profile, model, and the demands that the judge applies.
TARGETS = [
    ("responses", "generic", "m", []),
    ("responses", "openai", "gpt-5.5", ["openai"]),
    ("responses", "deepseek", "m", ["as chat", "deepseek"]),
    ("responses", "llama-server", "m", ["as chat", "local"]),
    ("responses", "openrouter", "openai/gpt-5.5", ["openai"]),
    ("messages", "generic", "m", []),
    ("messages", "claude", "claude-haiku-4-5", ["claude"]),
    ("messages", "claude", "claude-opus-5-5", ["claude", "no prefill"]),
    ("messages", "deepseek", "claude-sonnet-4-6", ["deepseek"]),
    ("messages", "llama-server", "m", ["local"]),
]
targets = pytest.mark.parametrize(("api", "profile", "model", "traits"), TARGETS)
randoms = st.randoms(use_true_random=True)


def tokens(value, kind):
    return re.findall(rf"<{kind}(\d+)>", json.dumps(value))


def flat(request, api):
    """Each item or block, with the role of its message."""
    if api == "responses":
        return [(item.get("role"), item) for item in request["input"]]
    return [(message["role"], block) for message in request["messages"] for block in blocks_of(message)]


def is_result(item):
    return item.get("type", "").endswith("_output") or item.get("type") == "tool_result"


def check_nothing_is_lost(before, after, api, writer):
    old, new = ([item for _, item in flat(each, api)] for each in (before, after))
    assert tokens(new, "[UA]") == tokens(old, "[UA]")
    assert tokens(new, "S") == tokens(old, "S")
    assert tokens(new, "P") == tokens(old, "P")
    assert json.dumps(new).count("iVBOR") >= len({json.dumps(item) for item in old if "iVBOR" in json.dumps(item)})
    calls = {item.get("call_id", item.get("id")): item for item in new if not is_result(item) and item.get("name")}
    made = tokens([item for item in old if not is_result(item)], "C")
    assert tokens([item for item in new if not is_result(item)], "C") == [n for n in made if n not in writer.cut]
    assert set(tokens(new, "R")) >= set(tokens(old, "R")) & set(made)
    for result in filter(is_result, new):
        call = calls.get(result.get("call_id", result.get("tool_use_id")))
        for number in (
            set(tokens(result, "R")) & set(made) - writer.cut if call and call.get("arguments") != "{}" else ()
        ):
            assert tokens(call, "C") == [number] or "may belong to another" in json.dumps(result)
            assert call["name"] in ("patch", "shell") or str(10**30 + int(tokens(call, "C")[0])) in json.dumps(call)


def check_nothing_is_invented(before, after, api):
    for role, item in flat(after, api):
        if role == "assistant":
            texts = [part.get("text", "") for part in (blocks_of(item) if api == "responses" else [item])]
            assert re.sub(r"<[AU]\d+>| and é|😀|more|\ufffd|\s", "", "".join(texts)) == ""

    def signed(request):
        return [item for _, item in flat(request, api) if item.get("signature") or item.get("encrypted_content")]

    left = iter(signed(before))
    assert all(item in left for item in signed(after))  # unchanged, and in order


def without_markers(value):
    """They move as a conversation grows, which providers do not count as a change."""
    plain = re.sub(r', "cache_control": \{[^}]*\}', "", json.dumps(value))
    return [{**entry, "content": blocks_of(entry)} if "role" in entry else entry for entry in json.loads(plain)]


def settled_part(entries, api):
    """What stands before the last turn in which the model said something."""
    is_models = responses_judge.is_models if api == "responses" else lambda entry: entry["role"] == "assistant"
    end = max((place for place, entry in enumerate(entries) if is_models(entry) and tokens(entry, "[AC]")), default=0)
    while end and is_models(entries[end - 1]):
        end -= 1
    return entries[:end]


@targets
@given(random=randoms)
def test_damaged_conversations(api, profile, model, traits, random):
    writer, key = WRITERS[api](random), KEYS[api]
    request = {**writer.damaged(), "model": model}
    original = copy.deepcopy(request)
    after = repair(request, profile, api=api).request

    assert request == original
    found, entries = JUDGES[api].complaints(after, traits), [item for _, item in flat(request, api)]
    if traits in ([], ["local"], ["as chat", "local"]) and not any(
        "_call" in e.get("type", "")[-5:] or e.get("type") == "tool_use" for e in entries
    ):
        # Without any real call, a result may answer one in text, and a template just renders that.
        assume(not any("No tool call found" in each or "unexpected `tool_use_id`" in each for each in found))
    assert found == []
    assert {**after, key: None} == {**original, key: None}
    check_nothing_is_lost(original, after, api, writer)
    check_nothing_is_invented(original, after, api)
    assert repair(after, profile, api=api).repairs == ()
    assert repair(original, profile, api=api).request == after

    longer = {**request, key: request[key] + writer.exchange() + writer.asking()}
    settled = without_markers(settled_part(after[key], api))
    has_pending_server_call = json.dumps(after).count("server_tool_use") > json.dumps(after).count(
        "web_search_tool_result"
    )
    assert (
        has_pending_server_call
        or without_markers(repair(longer, profile, api=api).request[key])[: len(settled)] == settled
    )


@targets
@given(random=randoms)
def test_what_the_provider_takes_is_untouched(api, profile, model, traits, random):
    request = {**WRITERS[api](random).healthy(), "model": model}
    # llama-server takes these shapes, but does not show them to the model as they are.
    rules = dict.fromkeys(("text-beside-result", "image-in-result", "unread-part", "unread-server-call"), False)
    is_untouched = repair(request, profile, rules=rules, api=api).request is request
    assert is_untouched == (not JUDGES[api].complaints(request, traits))


@given(random=randoms)
def test_no_repair_parts_reasoning_from_its_ids(random):
    writer = ResponsesWriter(random)
    request = writer.damaged()
    before = responses_judge.complaints(request, ["stored"])
    after = repair(request, "openai", rules={"unbound-item": bool(before)}, api="responses").request
    assert set(responses_judge.complaints(after, ["stored"])) <= set(before)


@pytest.mark.parametrize(("profile", "model"), [("claude", "claude-opus-5-5"), ("claude", "m"), ("generic", "m")])
@given(random=randoms)
def test_a_mock_that_binds_signatures_to_the_history_never_refuses(profile, model, random):
    """An agent damages only what is new, and the mock signs each reply over the request as it arrived."""
    writer = MessagesWriter(random)
    request = {**writer.request(writer.asking()), "model": model}
    for _ in range(5):
        sent = repair(request, profile, api="messages").request
        assert messages_judge.complaints(sent, ["bound"]) == []
        reply = writer.reply(random.choice([0, 1, 2]), messages_judge.sign(sent))
        thought = reply[0]["content"].pop(0)
        halves = re.findall(r"srvtoolu_\d+", json.dumps(sent))  # the provider finishes a call that is pending
        reply[0]["content"][:0] = [server_result(each) for each in halves if halves.count(each) == 1]
        new = reply + writer.outputs(reply) + (writer.asking() if random.random() < 0.6 else [])
        start = new[0]
        writer.DAMAGE = [
            each for each in MessagesWriter.DAMAGE if not re.search("thinking|signature|stray|odd_ids", each.__name__)
        ]
        writer.damage(new, random.randint(0, 3))
        start["content"].insert(0, thought)
        request = {**request, "messages": [*request["messages"], start, *(each for each in new if each is not start)]}


@pytest.mark.parametrize("profile", ["generic", "openai"])
@given(random=randoms)
def test_what_was_sent_to_get_encrypted_reasoning_starts_the_next_request(profile, random):
    writer = ResponsesWriter(random)
    request = writer.damaged()
    if any(map(responses_judge.is_opaque, takewhile(responses_judge.is_models, reversed(request["input"])))) or any(
        item.get("type") == "reasoning" for item in request["input"][-1:]
    ):
        request["input"] += writer.asking()  # or the reply could not be told from the rest of that turn
    for _ in range(3):
        sent = repair(request, profile, api="responses").request["input"]
        reply = writer.reply(random.choice([0, 1]), signed=True)
        request = {**request, "input": request["input"] + reply + writer.outputs(reply) + writer.asking()}
        assert repair(request, profile, api="responses").request["input"][: len(sent) + len(reply)] == sent + reply


@pytest.mark.parametrize("api", WRITERS)
@given(random=randoms, overrides=st.fixed_dictionaries({name: st.booleans() for name in RULES}))
def test_a_rule_that_is_off_reports_nothing_and_no_text_is_lost(api, random, overrides):
    request = WRITERS[api](random).damaged()
    repaired = repair(request, rules=overrides, api=api)
    assert all(overrides[each.rule] for each in repaired.repairs)
    assert set(tokens(repaired.request, "[UAS]")) == set(tokens(request, "[UAS]"))
    entries = repaired.request[KEYS[api]]
    assert len(repaired.sources) == (1 if isinstance(entries, str) else len(entries)) or not repaired.repairs


FIELDS = "role content type id call_id tool_use_id name arguments input output text thinking signature source status"
FIELDS += " encrypted_content cache_control is_error tools async namespace tool_name citations data execution"
TYPES = "message function_call function_call_output custom_tool_call shell_call shell_call_output computer_call"
TYPES += " reasoning item_reference tool_search_output text input_text image tool_use tool_result thinking document"
TYPES += " server_tool_use web_search_tool_result tool_reference namespace base64 refusal computer_call_output"
words = st.sampled_from(["user", "assistant", "system", "c1", "", "{", "\ud800", "running", "<|end|>"])
leaves = st.none() | st.booleans() | st.integers() | words


def typed(values):
    fields = st.dictionaries(st.sampled_from(FIELDS.split()), values, max_size=4)
    return st.builds(lambda kind, rest: {"type": kind, **rest}, st.sampled_from(TYPES.split()), fields)


values = st.recursive(leaves, lambda each: st.lists(each, max_size=3) | typed(each), max_leaves=6)
spoken = st.fixed_dictionaries({"role": words, "content": st.lists(typed(values), max_size=3) | values})


@pytest.mark.parametrize("api", WRITERS)
@given(st.lists(typed(values) | spoken | values, max_size=6), values, st.booleans(), st.sampled_from(TARGETS))
def test_arbitrary_json_never_raises_and_entries_that_are_no_objects_stay(api, entries, other, all_on, target):
    request = {"model": target[2], KEYS[api]: entries, "tools": other, "system": other, "instructions": other}
    rules = dict.fromkeys(APIS[api].rules, True) if all_on else {}
    after = repair(request, target[1], rules=rules, api=api).request[KEYS[api]]
    after = [] if isinstance(after, str) else after  # as unread-input writes it
    assert sum(not isinstance(each, dict) for each in after) == sum(not isinstance(each, dict) for each in entries)


def test_the_binding_mock_refuses_an_edit_and_a_gap():
    request = messages({"role": "user", "content": "a"})
    for _ in range(3):
        thought = {"type": "thinking", "thinking": "", "signature": messages_judge.sign(request)}
        request["messages"] += [{"role": "assistant", "content": [thought, {"type": "text", "text": "b"}]}]
        request["messages"] += [{"role": "user", "content": "c"}]

    def verdict(edit):
        edit((edited := copy.deepcopy(request))["messages"])
        return bool(messages_judge.complaints(edited, ["bound"]))

    assert not verdict(lambda _: None)
    assert not verdict(lambda entries: entries[1]["content"].pop(0))
    assert verdict(lambda entries: entries[3]["content"].pop(0))
    assert verdict(lambda entries: entries[0].update(content="x"))
