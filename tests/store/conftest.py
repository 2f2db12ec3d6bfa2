import contextlib

import pytest

from tests.support.valkey import IN_VALKEY, Valkey


@pytest.fixture
def valkey(tool):
    with contextlib.closing(Valkey(tool("valkey-server"))) as server:
        yield server


@pytest.fixture
def file(tmp_path):
    return str(tmp_path / "state" / "store.db")


@pytest.fixture(params=["file", IN_VALKEY])
def store(request):
    """The value of the setting."""
    place = request.param and request.getfixturevalue(request.param)
    return getattr(place, "url", place)
