import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy import codec


@pytest.mark.parametrize(
    "data",
    [
        b"[123456789012345678901234567890,-18446744073709551617]",
        b"[" + b"9" * 5000 + b"]",
        b"[0.12345678901234567890123,1e400]",
        b"[NaN,-Infinity]",
        b'{"z":1,"a":"\\ud83d"}',
        b"[" * 1024 + b"]" * 1024,
        b"[" * 1024 + b"NaN" + b"]" * 1024,
        b"[1e-400]",
        b'{"a":-1.2345E-320}',
    ],
    ids=lambda data: repr(data[:20]),
)
def test_what_orjson_would_refuse_or_change_comes_back_the_same(data):
    assert codec.encode(codec.load(data)) == data


def test_a_byte_order_mark_is_skipped_and_a_broken_character_is_one_mark():
    assert codec.load(b'\xef\xbb\xbf["a\xf0\x9f\x98b"]') == ["a\udcffb"]
    assert codec.load(b'["\xed\xa0\xbd"]') == ["\udcff"]


@pytest.mark.parametrize(("depth", "limit"), [(1025, 1024), (100_000, 1024), (11, 10)])
def test_too_deep(depth, limit):
    assert codec.decode(b"[" * limit + b"]" * limit, limit).value
    with pytest.raises(codec.TooDeep):
        codec.decode(b"[" * depth + b"]" * depth, limit)


def test_an_error_gives_the_place_and_no_text():
    with pytest.raises(codec.NotJSON, match=r"^Unterminated string starting at line 2, column 1$"):
        codec.load(b'[\n"secret')


leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10))
def test_round_trip(value):
    assert json.loads(codec.encode(codec.load(json.dumps(value).encode()))) == value
