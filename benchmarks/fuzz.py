"""Fuzz one of our parsers with atheris: python -m benchmarks.fuzz TARGET -max_total_time=180

Install atheris first. Other arguments go to libFuzzer.
"""

import json
import re
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["proxy"]):
    from proxy import codec
    from proxy.apis import APIS, CHAT, RULES
    from proxy.history.history import Hints
    from proxy.repair import repair
    from proxy.replies.opening import Opening
    from proxy.replies.sse import EventReader
    from proxy.rules.recovery import recover
    from proxy.transcripts.finding import Wanted
    from proxy.transcripts.forms import Unreadable, is_message
    from proxy.transcripts.transcript import Transcript

from tests.support import items, wire
from tests.support.generator import MISENCODINGS
from tests.support.judge import strict_object
from tests.support.messages import CASES, call
from tests.support.mock import completion, event


def exactly(data):
    return json.loads(data.decode("utf-8-sig"), parse_float=Decimal, parse_int=Decimal, parse_constant=str)


def fuzz_codec(data):
    try:
        value = codec.load(data)
    except (codec.NotJSON, codec.TooDeep):
        return
    written = codec.encode(value)
    try:
        expected = exactly(data)
    except (UnicodeDecodeError, RecursionError, ArithmeticError):
        return
    assert exactly(written) == expected
    for profile in ("generic", "mistral", "kimi"):
        once = codec.encode(repair(value, profile).request)
        assert repair(codec.load(once), profile).repairs == ()


def fuzz_arguments(data):
    text = recover(data.decode("utf-8", "replace"))
    assert text is None or len(text) > 900 or strict_object(text) is not None  # the judge cannot nest as deeply


def fuzz_sse(data):
    def outcome(chunks, streamed):
        events, kept = EventReader(), []
        assert b"".join([*(piece for chunk in chunks for piece in events.feed(chunk)), events.flush()]) == data
        reader = CHAT.reader(kept.append, b"", streamed)
        editor = CHAT.id_editor({"c1"}, True, streamed, lambda: None)
        for chunk in chunks:
            reader.feed(chunk)
        reader.finish()
        return kept, b"".join([*map(editor.feed, chunks), editor.finish(True)])

    for streamed in (True, False):
        assert outcome([data], streamed) == outcome(re.findall(b"(?s).{1,3}", data), streamed)


def fuzz_item_requests(data):
    try:
        request = codec.load(data)
    except (codec.NotJSON, codec.TooDeep):
        return
    for name, profiles in (("responses", ("openai", "llama-server")), ("messages", ("claude", "deepseek"))):
        if (api := APIS[name]).history.is_request(request):
            api.summarise(request), api.has_image(request), api.call_ids(request), api.count_items(request)
            history = api.history(request, Hints())
            [rule.pieces_in(history) for rule in api.rules.values()]
            codec.encode(repair(request, rules=dict.fromkeys(RULES, True), api=name).request)
            for profile in profiles:
                once = codec.encode(repair(request, profile, api=name).request)
                assert repair(codec.load(once), profile, api=name).repairs == ()


def fuzz_item_replies(data):
    def outcome(api, chunks, streamed):
        kept = []
        editor = api.id_editor({"c1"}, True, streamed, lambda: None)
        readers = [api.reader(kept.append, b"", streamed), Opening(True, kept.append, kept.append, True)]
        for reader in readers:
            assert [reader.feed(chunk) for chunk in chunks] == chunks
            reader.finish(True)
        return repr(kept), b"".join([*map(editor.feed, chunks), editor.finish(True)])

    for api in (APIS["responses"], APIS["messages"]):
        for streamed in (True, False):
            assert outcome(api, [data], streamed) == outcome(api, re.findall(b"(?s).{1,3}", data), streamed)


def fuzz_transcript(data):
    apis = []  # a repair can remove all that showed the API

    def mended(text):
        transcript = Transcript.read(text, Wanted(apis[0] if len(apis) == 1 else None))
        apis[:] = {each.api.name for each in transcript.conversations}
        for conversation in transcript.conversations:
            conversation.repair(None, [])
        changed = [each for each in transcript.conversations if each.repairs]
        if any(not any(is_message(entry.value, each.api) for entry in each.entries) for each in changed):
            raise Unreadable("no message is left to tell the form by")
        return transcript.written(), bool(changed), len(transcript.broken_lines)

    try:
        written, changed, broken = mended(data)
    except Unreadable:
        return
    assert changed or written == data
    try:
        assert mended(written) == (written, False, broken)
    except Unreadable:
        assert broken  # with fewer good lines left, it may read as one broken document


REQUESTS = [case["request"] for case in CASES]
ITEM_REQUESTS = [case["request"] for case in items.API_CASES]
ITEMS, BLOCKS = [items.plain_reasoning(), items.function_call()], [items.thinking(), items.tool_use()]
TARGETS = {
    "item-requests": (fuzz_item_requests, list(map(json.dumps, ITEM_REQUESTS))),
    "item-replies": (
        fuzz_item_replies,
        [
            *(b"".join(events).decode() for events in (wire.response_events(ITEMS), wire.message_events(BLOCKS))),
            *map(json.dumps, (wire.response(ITEMS), wire.message(BLOCKS))),
        ],
    ),
    "codec": (fuzz_codec, [*map(json.dumps, REQUESTS), "[1e400, 0.12345678901234567890, 123456789012345678901, NaN]"]),
    "arguments": (fuzz_arguments, [str(damage('{"a": [true, null, "b"]}')) for damage in MISENCODINGS]),
    "sse": (
        fuzz_sse,
        [
            (event({"reasoning_content": "a", "tool_calls": [call()]}) + b": ping\r\n" + event({}, "stop")).decode(),
            json.dumps(completion({"reasoning_content": "a", "tool_calls": [call(), call(None)]})),
        ],
    ),
    "transcript": (
        fuzz_transcript,
        [
            text
            for each in (*REQUESTS, *ITEM_REQUESTS)
            for text in (json.dumps(each, indent=1), "\n".join(map(json.dumps, each.get("input") or each["messages"])))
        ],
    ),
}

if __name__ == "__main__":
    target, seeds = TARGETS[sys.argv[1]]
    corpus = Path(tempfile.mkdtemp(prefix="chatmend-fuzz-"))
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_text(seed)
    atheris.Setup(
        [sys.argv[0], str(corpus), "-max_total_time=180", "-timeout=10", f"-artifact_prefix={corpus}/", *sys.argv[2:]],
        target,
    )
    atheris.Fuzz()
