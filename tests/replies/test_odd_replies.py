"""No shape of reply makes the reading raise, or changes a byte without a defect to show for it."""

import json

import pytest
import structlog.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.marked import PATHS
from tests.support.passing import mended, watched
from tests.support.replies import Said, asking, spelt

ANSWERS = [
    Said("So. <function=read_file></function>", thought="Hm."),
    Said("So.", (("read_file", '{"lines": "1"}'), ("Read_File", '{"path": "a')), "Hm."),
    Said(thought="<function=read_file></function>"),
]
ODD = [None, 0, -1, 1.5, True, "", "x", "\ud83d", [], [None], ["x"], [{}], {}, {"type": []}, {"type": "message"}]


def spoilt(value, random):
    """With one value somewhere in it replaced or left out."""
    if not (isinstance(value, dict | list) and value) or random.random() < 0.1:
        return random.choice(ODD)
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if random.random() < 0.15:
        del value[key]
    else:
        value[key] = spoilt(value[key], random)
    return value


@pytest.mark.parametrize("api", PATHS)
@settings(max_examples=settings.default.max_examples * 15)
@given(random=st.randoms(use_true_random=True))
def test_any_value_anywhere(api, random):
    is_stream = random.random() < 0.7
    reply = spelt(api, random.choice(ANSWERS), 20 * is_stream)
    chunks = reply if is_stream else [json.dumps(reply).encode()]
    for _ in range(random.randint(1, 3)):
        head, mark, data = chunks[place := random.randrange(len(chunks))].rpartition(b"data: ")
        if data.startswith(b"{"):
            chunks[place] = head + mark + json.dumps(spoilt(json.loads(data), random)).encode() + b"\n\n"
        if is_stream and random.random() < 0.3:
            chunks.insert(random.randrange(len(chunks)), chunks.pop(place))
    with structlog.testing.capture_logs() as logs:
        watched(api, asking(api), chunks, is_stream)
        mended(api, asking(api), chunks, is_stream, taken={"c0"})
        seen = mended(api, asking(api), chunks, is_stream)
    assert logs == []
    assert seen.body == b"".join(chunks) or any(seen.defects.values())
