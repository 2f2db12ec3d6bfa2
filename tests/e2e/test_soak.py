import sys

import pytest

from benchmarks.soak import soak


@pytest.mark.soak
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_short_soak():
    found = soak(total=6000, seconds=120)
    assert {name: value for name, value in found["faults"].items() if value} == {}
    assert found["sent"] == 6000
    assert min(*found["by API"].values(), found["resumed"], found["guesses"]) > 100
    ended = found["ended"]
    assert found["connections used after a long wait"]  # The first of them that fails ends the trust in the others.
    assert min(ended["mended"], ended["refusal passed"]) > 10
    assert ended.get("second attempt lost", 0) < ended["refusal passed"] / 2  # only to a restart or a closed connection
    assert {"whole", "cut", "chatmend's 502", "hung up while waiting", "hung up in mid-upload"} <= set(ended)
