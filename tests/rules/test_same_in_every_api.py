"""One history, written in each API, gets the same repairs. Its events are (kind, text, call id)."""

import json
import random
from itertools import count, groupby

import pytest

from proxy import codec
from proxy.repair import repair
from tests.support import items
from tests.support.messages import CUT, assistant, call, result, text, user

APIS = ("chat", "responses", "messages")
TAGGED = '<tool_call>{"name": "read_file", "arguments": {"path": "t"}}</tool_call>'
# The intended differences, and what is set here to make up for each.
ALIKE = {
    "displaced-result": {"strict": True},  # OpenAI's Responses pairs by id, so a late output is healthy there
    "misplaced-system": False,  # only Claude has a place for system messages
    "reasoning-only": False,  # only Responses always drops reasoning that is left alone
    "consecutive-assistant": True,  # only in chat is a turn one message
}
UNCOUNTED = {"consecutive-assistant"}  # Responses has no such rule, and the joined text is compared all the same
OPTIONAL = {
    "call-id-format": {"format": "nine"},
    "tool-name-format": True,
    "foreign-call": True,
    "missing-user": True,
    "late-system": True,
    "parallel-calls": True,
    "history-without-tools": True,
    "special-token": True,
    "trailing-assistant": {"refuses_prefill": True},
    "oversized-arguments": {"max_length": 20},
    "result-content": {"fill_blank": True},
}


def generated(rng):
    numbers, events = count(1), [("system", "Be brief.", None)] * rng.randint(0, 1)
    for _ in range(rng.randint(1, 3)):
        events += [("user", f"U{next(numbers)}", None)] * (rng.random() < 0.9)
        for _ in range(rng.randint(0, 2)):
            made = [f"call_{next(numbers)}" for _ in range(rng.randint(1, 3))]
            events += [("assistant", f"A{next(numbers)}", None)] * (rng.random() < 0.4)
            events += [("call", json.dumps({"path": each}), each) for each in made]
            events += [("result", f"R {each}", each) for each in made]
        events += [("assistant", f"A{next(numbers)}", None), ("user", f"U{next(numbers)}", None)]
    for _ in range(rng.randint(1, 3)):
        damage(rng, events)
    return events


def damage(rng, events):
    place = rng.randrange(len(events))
    kind, words, call_id = event = events[place]
    choices = {
        "call": [
            *([(kind, each, call_id)] for each in (CUT, "", "{'path': 'a'}", f"```json\n{words}\n```")),
            [(kind, words, None)],
            [("odd call", words, call_id)],
        ],
        "result": [
            *([], [event, event], [event, (kind, "more", call_id)], [("user", "Wait", None), event]),
            *([(kind, words, None)], [(kind, "", call_id)], [(kind, "<|im_end|> \ud83d", call_id)]),
        ],
        "user": [
            [event, ("assistant", "", None), event],
            [event, ("system", "Note.", None)],
            [event, ("assistant", TAGGED, None), ("result", "tagged", f"t{place}"), event],
            [event, ("assistant", "Done.", None), event, ("result", "orphan", f"gone{place}"), event],
            [event, ("assistant", "So", None)],
        ],
    }.get(kind, [[event]])
    events[place : place + 1] = rng.choice(choices)


def as_call(kind, words, call_id):
    return call_id, words, "files.read" if kind == "odd call" else "read_file"


def in_chat(events):
    messages = []
    for kind, words, call_id in events:
        if "call" not in kind:
            messages.append(result(call_id, words) if kind == "result" else {"role": kind, "content": words})
            continue
        if not (messages and messages[-1]["role"] == "assistant" and messages[-1]["content"] != ""):
            messages.append(assistant(None))
        messages[-1].setdefault("tool_calls", []).append(call(*as_call(kind, words, call_id)))
    return {"messages": messages}


def in_responses(events):
    def item(kind, words, call_id):
        if "call" in kind:
            return items.function_call(*as_call(kind, words, call_id))
        return items.output(call_id, words) if kind == "result" else {"role": kind, "content": words}

    return {"input": [item(*each) for each in events]}


def in_messages(events):
    messages = []
    for is_result, group in groupby(in_chat(events)["messages"], lambda each: each["role"] == "tool"):
        if is_result:
            messages.append(user([items.tool_result(each.get("tool_call_id"), each["content"]) for each in group]))
            continue
        for each in group:
            blocks = [text(each["content"])] if each["content"] else []
            for made in each.get("tool_calls", ()):
                given = made["function"]["arguments"]
                given = json.loads(given) if given.startswith('{"path": "call') else given
                blocks.append(items.tool_use(made.get("id"), given, made["function"]["name"]))
            messages.append({"role": each["role"], "content": blocks or ""})
    return {"messages": messages}


def events_in(entry):
    """From a message or an item of any API."""
    role, content = entry.get("role"), entry.get("content")
    if entry.get("type") in ("function_call", "tool_use"):
        given = entry["input"] if "input" in entry else json.loads(entry["arguments"])
        yield "call", (entry["name"], given), entry.get("call_id", entry.get("id"))
    elif role == "tool" or entry.get("type") in ("function_call_output", "tool_result"):
        call_id = entry.get("tool_call_id") or entry.get("call_id") or entry.get("tool_use_id")
        yield "result", entry.get("output", content), call_id
    else:
        for part in [text(content)] if isinstance(content, str) else content or ():
            yield from [(role, part["text"], None)] * bool(part["text"]) if "text" in part else events_in(part)
        for each in entry.get("tool_calls", ()):
            yield from events_in({"type": "function_call", "call_id": each["id"], **each["function"]})


def as_the_model_reads_it(request):
    """Texts of one role are joined, since only chat has to merge them."""
    found = []
    for event in (each for entry in request.get("input", request.get("messages")) for each in events_in(entry)):
        if found and found[-1][0] == event[0] not in ("call", "result"):
            event = event[0], f"{found.pop()[1]}\n\n{event[1]}", None
        found.append(event)
    return found, bool(request.get("tools"))


def outcomes(events, rules):
    for api, write in zip(APIS, (in_chat, in_responses, in_messages), strict=True):
        repaired = repair(write(events), rules={**ALIKE, **rules}, api=api)
        yield as_the_model_reads_it(repaired.request), {each.rule for each in repaired.repairs} - UNCOUNTED


def test_one_history_gets_the_same_repairs():
    seen = set()
    for seed in range(1500):
        rng = random.Random(seed)
        events, rules = generated(rng), dict(rng.sample(sorted(OPTIONAL.items()), rng.choice([0, 2, 6])))
        in_one, *in_others = outcomes(events, rules)
        assert in_others == [in_one, in_one], (seed, rules, events)
        seen |= in_one[1]
    assert len(seen) >= 20


def request_in(api, *entries):
    return {"input" if api == "responses" else "messages": list(entries)}


def entries_after(api, *entries, **rules):
    request = request_in(api, *entries)
    (key,) = request
    return repair(request, rules={name.replace("_", "-"): each for name, each in rules.items()}, api=api).request[key]


def test_a_result_whose_call_is_text_stays_and_a_strict_provider_gets_a_real_call():
    events = [("user", "Read", None), ("assistant", TAGGED, None), ("result", "hello", "t1")]
    assert list(outcomes(events, {})) == [((events, False), set())] * 3
    mended = [events[0], ("call", ("read_file", {"path": "t"}), "t1"), events[2]], False
    strict = (
        repair(in_responses(events), "openai", api="responses"),
        repair(in_messages(events), "claude", api="messages"),
    )
    assert [as_the_model_reads_it(each.request) for each in strict] == [mended] * 2


@pytest.mark.parametrize("key", ["stop_reason", "status", "finish_reason"])
@pytest.mark.parametrize("api", APIS)
def test_bookkeeping_does_not_keep_an_empty_turn(api, key):
    assert "assistant" not in str(entries_after(api, user(), assistant("", **{key: "done"}), user()))


@pytest.mark.parametrize("api", APIS)
def test_a_prefill_in_parts_is_trimmed(api):
    assert (
        entries_after(api, user(), assistant([text("It is ")]), trailing_assistant={"trim": True})[-1]["content"][0][
            "text"
        ]
        == "It is"
    )


@pytest.mark.parametrize("api", APIS)
def test_merging_keeps_the_unknown_keys_of_both(api):
    (merged,) = entries_after(api, user(a=1, both=1), user(b=2, both=2), role_alternation=True)
    assert (merged["a"], merged["b"], merged["both"]) == (1, 2, 1)


@pytest.mark.parametrize("api", APIS)
def test_arguments_that_were_encoded_once_too_often_keep_their_digits(api):
    exact = '{"n": 0.12345678901234567890123}'
    spelt = exact if api == "messages" else json.dumps(exact)
    write = {"chat": in_chat, "responses": in_responses, "messages": in_messages}[api]
    request = write([("call", spelt, "c"), ("result", "r", "c")])
    repaired = repair(request, api=api)
    assert [each.rule for each in repaired.repairs] == ["misencoded-arguments"]
    assert b"0.12345678901234567890123" in codec.encode(repaired.request) and json.dumps(repaired.request)
