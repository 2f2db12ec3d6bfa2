"""However a reply is split into chunks, the outcome is the same."""

import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.replies import sse
from tests.support.messages import call, chat
from tests.support.mock import OK, completion, event
from tests.support.passing import mended, watched

FRESH = rb'"(?!read_file)[A-Za-z0-9]{9}"'


@st.composite
def replies(draw):
    """A reply's bytes, whether it is streamed, and for each choice its reasoning and its calls' ids."""
    choices = [
        (f"th\u00efnk {index} \U0001f600", draw(st.lists(st.sampled_from(["old", "new", "other", ""]), max_size=3)))
        for index in range(draw(st.integers(1, 2)))
    ]
    if draw(st.booleans()):
        messages = [
            {"content": '"id": "old"', "reasoning_content": r, "tool_calls": [*map(call, ids)]} for r, ids in choices
        ]
        body = {"choices": [{"index": index, "message": message} for index, message in enumerate(messages)]}
        return b"\n\n" + json.dumps(body, indent=draw(st.sampled_from([None, 1]))).encode(), False, choices
    events = []
    for step in range(3):
        for index, (reasoning, ids) in enumerate(choices):
            if step == 0:
                deltas = [{"reasoning_content": reasoning[:3]}, {"reasoning_content": reasoning[3:], "content": "x"}]
            elif step == 1:
                deltas = [{"tool_calls": [{**call(each, "{"), "index": n}]} for n, each in enumerate(ids)]
            else:
                deltas = [{"tool_calls": [{"index": n, "function": {"arguments": "}"}} for n in range(len(ids))]}]
            events += [event(delta, "stop" if step == 2 else None, index) for delta in deltas]
    decorations = st.sampled_from([b"", b": ping\n\n", b": ping\n", b"\n", b"event: x\n"])
    body = b"".join(draw(decorations) + each for each in events) + b"data: [DONE]\n\n"
    body = body.replace(json.dumps(OK).encode()[1 : -len(json.dumps(OK["choices"])) - 12], b"")  # shorter is quicker
    if draw(st.booleans()):
        body = body.replace(b'"delta":', b'\ndata:"delta":')
    return body.replace(b"\n", draw(st.sampled_from([b"\n", b"\r\n", b"\r"]))), True, choices


def splits(body):
    yield [body[i : i + 1] for i in range(len(body))]
    yield from ([body[:i], body[i:]] for i in range(1, len(body)))


def edit(chunks, streamed=True, complete=True, kimi=False):
    return mended("chat", chat(), chunks, streamed, {"old"}, kimi, is_cut=not complete).body


def read(chunks, streamed=True, encoding=b""):
    said = watched("chat", chat(), chunks, streamed, encoding).said
    return [(each.thought, [call_id or "" for call_id, _, _ in each.calls]) for each in said]


@settings(max_examples=max(4, settings.default.max_examples // 10))  # each example is thousands of splits
@given(replies())
def test_ids_and_reasoning_do_not_depend_on_the_split(reply):
    body, streamed, choices = reply
    edited, kept = edit([body], streamed), read([body], streamed)
    assert kept == choices

    for (_, before), (_, after) in zip(choices, read([edited], streamed), strict=True):
        assert len({*after, "old", ""}) == len(after) + 2
        assert all(
            new == old
            for n, (old, new) in enumerate(zip(before, after, strict=True))
            if old not in ("old", "", *before[:n])
        )
    without_ids = re.compile(rb'"id": "\w*"')
    assert without_ids.sub(b"", edited) == without_ids.sub(b"", body)

    for chunks in splits(body):
        assert re.sub(FRESH, b"?", edit(chunks, streamed)) == re.sub(FRESH, b"?", edited)
        assert read(chunks, streamed) == kept


@given(
    st.lists(st.binary(max_size=8) | st.sampled_from([b"\n", b"\r", b":", b"data:", b'{"choices":[', b"tool_calls"])),
    st.booleans(),
)
def test_a_malformed_reply_passes_as_it_came(chunks, streamed):
    assert edit(chunks, streamed) == b"".join(chunks)
    assert read(chunks, streamed) == []


def test_a_cut_reply_passes_as_it_came():
    for body, streamed in (
        (event({"tool_calls": [call("old")]})[:-1], True),
        (json.dumps(completion({"tool_calls": [call("old")]})).encode(), False),
    ):
        assert edit([body], streamed, complete=False) == body != edit([body], streamed)


def test_nothing_is_held_beyond_its_event():
    out = mended("chat", chat(), [b": a\n", b"\n", b"data: 1\n", b"\ndata"], taken=set()).out
    assert out == [b": a\n", b"\n", b"", b"data: 1\n\n", b"data"]
    assert mended("chat", chat(), [b"\n\n{"], False, taken=set()).out == [b"\n\n", b"{"]


def test_an_endless_event_is_let_through(monkeypatch):
    monkeypatch.setattr(sse, "MAX_EVENT_BYTES", 10)
    out = mended("chat", chat(), [b"data: 123456"] * 3, taken=set()).out
    assert out == [b"", b"data: 123456" * 2, b"data: 123456", b""]


@pytest.mark.parametrize(
    ("fragments", "distinct"),
    [
        ([{"index": 0, "id": "old"}, {"index": 0, "id": "old"}], 1),
        ([{"index": 0, "id": "old"}, {"index": 0, "id": "b"}], 2),
        ([call("old"), call("old")], 2),
        ([{**call("old"), "index": 0}, {**call("old"), "index": 0}], 2),
        ([call("old", '{"a": {}'), call("old", "}")], 1),
        ([{"index": 0, "function": {"name": "f"}}, {"index": 0, "id": "late"}], 1),
    ],
)
def test_servers_that_repeat_omit_or_delay_ids_and_indexes(fragments, distinct):
    edited = edit([event({"tool_calls": [fragment]}) for fragment in fragments])
    ids = [json.loads(line[5:])["choices"][0]["delta"]["tool_calls"][0]["id"] for line in edited.split(b"\n\n")[:-1]]
    assert ids[0] and "old" not in ids
    assert len(set(ids) - {None}) == distinct


def test_a_fresh_id_fits_kimi():
    assert b'"functions.read_file:1"' in edit([event({"tool_calls": [call("old")]})], kimi=True)


def test_a_compressed_reply_is_read_in_a_copy():
    body = gzip.compress(event({"reasoning_content": "hm", "content": "x"}, "stop"))
    assert {read(chunks, encoding=b"gzip")[0][0] for chunks in splits(body)} == {"hm"}
