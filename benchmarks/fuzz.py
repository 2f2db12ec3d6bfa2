"""Fuzz one of our parsers with atheris: python -m benchmarks.fuzz TARGET -max_total_time=180

Install atheris first. Other arguments go to libFuzzer.
"""

import itertools
import json
import re
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

import atheris
import structlog.testing

with atheris.instrument_imports(include=["proxy"]):
    from proxy import codec
    from proxy.apis import APIS, RULES
    from proxy.history.records import Hints
    from proxy.history.values import typed
    from proxy.repair import repair
    from proxy.replies.answer import Asked
    from proxy.replies.sse import EventReader
    from proxy.replies.tools import Tools
    from proxy.replies.written.finding import CallFinder, last_run
    from proxy.rules.recovery import recover
    from proxy.transcripts.finding import Wanted
    from proxy.transcripts.forms import Unreadable, is_message
    from proxy.transcripts.transcript import Transcript

from tests.replies.test_markup import FIXTURES, STRAYS
from tests.support import items
from tests.support.generator import MISENCODINGS
from tests.support.judge import strict_object
from tests.support.messages import CASES
from tests.support.passing import mended, watched
from tests.support.replies import Said, asking, spelt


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


def fuzz_markup(data):
    """Whatever is found in the whole text was still held when it streamed."""
    asked = Asked(Tools({("", "run"): None, ("", "get_weather"): None}))
    text, finder, sent = data.decode("utf-8", "replace"), CallFinder(asked), 0
    for end in range(3, len(text) + 3, 3):
        finder.feed(text[end - 3 : end])
        sent = sent if finder.in_doubt else end
    if (found := last_run(text, asked)) and found[1].calls and not found[1].is_broken:
        assert sent <= found[0] + len("to")
        assert all(isinstance(typed(each.arguments, None), dict) for each in found[1].calls)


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


def fuzz_replies(data):
    """No fault is raised or swallowed, and a reply in which nothing was mended keeps its bytes."""
    pieces, events = re.findall(b"(?s).{1,3}", data), EventReader()
    assert b"".join([*(each for piece in pieces for each in events.feed(piece)), events.flush()]) == data
    for api, streamed in itertools.product(APIS, (True, False)):
        with structlog.testing.capture_logs() as logs:
            one, other = (watched(api, asking(api), each, streamed) for each in ([data], pieces))
            seen = mended(api, asking(api), pieces, streamed)
            mended(api, asking(api), pieces, streamed, {"c1"})
        assert (one, logs) == (other, [])
        assert seen.body == data or any(seen.defects.values())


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
ANSWERS = [Said("So. <function=read_file></function>", thought="Hm."), Said("So.", (("read_file", '{"lines": "1"}'),))]
TARGETS = {
    "item-requests": (fuzz_item_requests, list(map(json.dumps, ITEM_REQUESTS))),
    "replies": (
        fuzz_replies,
        [
            b"".join(spelt(api, said, size)).decode() if size else json.dumps(spelt(api, said))
            for api, said, size in itertools.product(APIS, ANSWERS, (0, 30))
        ],
    ),
    "markup": (fuzz_markup, [*(words for words, _ in STRAYS.values()), *(each["raw_output"] for each in FIXTURES)]),
    "codec": (fuzz_codec, [*map(json.dumps, REQUESTS), "[1e400, 0.12345678901234567890, 123456789012345678901, NaN]"]),
    "arguments": (fuzz_arguments, [str(damage('{"a": [true, null, "b"]}')) for damage in MISENCODINGS]),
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
