import contextlib
import shutil

import pytest

from tests.support.mock import Mock
from tests.support.running import ROOT, Proxy


@pytest.fixture
def mock():
    with contextlib.closing(Mock()) as started:
        yield started


@pytest.fixture
def serve(mock):
    """Starts a proxy, by default in front of `mock`."""
    with contextlib.ExitStack() as stack:
        yield lambda upstream=mock.url, **settings: stack.enter_context(Proxy(upstream, **settings))


@pytest.fixture(scope="module")
def _shared():
    with contextlib.closing(Mock()) as mock, Proxy(mock.url) as proxy:
        yield proxy, mock


@pytest.fixture
def proxy(_shared):
    """One proxy with default settings for the whole module, in front of `upstream`."""
    yield _shared[0]
    assert [entry for entry in _shared[0].logs() if entry["level"] == "error"] == []


@pytest.fixture
def upstream(_shared):
    _shared[1].reset()
    return _shared[1]


@pytest.fixture(scope="session")
def tool():
    """Finds a program that `make judges` or the system provides, or skips the test."""

    def find(name):
        folders = [ROOT / ".tools/conda/bin", ROOT / ".tools/hermes/bin"]
        found = next((str(folder / name) for folder in folders if (folder / name).exists()), None)
        if name in ("chromium", "prometheus", "promtool"):
            return shutil.which(name) or pytest.skip(f"{name} is not installed; .ci/run names its Debian package")
        return found or pytest.skip(f"{name} is not installed; `make judges` installs it (needs micromamba)")

    return find
