import contextlib
import shutil
import ssl

import pytest
import trustme

from tests.support.mock import FAR_AWAY, Mock
from tests.support.running import ROOT, Proxy

# A module that overrides the `route` fixture with these runs on both of chatmend's transports.
ROUTES = ["direct", "direct, TLS", "HTTP_PROXY", "HTTPS_PROXY"]


@pytest.fixture(scope="module")
def route():
    return "direct"


@pytest.fixture(scope="session")
def _authority(tmp_path_factory):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", FAR_AWAY).configure_cert(context)
    authority.cert_pem.write_to_path(path := tmp_path_factory.mktemp("ca") / "ca.pem")
    return context, str(path)


@contextlib.contextmanager
def _mock_on(route, authority):
    """The mock, with the variables that lead to it by this route."""
    secure, proxied = route in ("direct, TLS", "HTTPS_PROXY"), route.endswith("_PROXY")
    with contextlib.closing(Mock(authority[0] if secure else None, proxied)) as mock:
        mock.env = {"CHATMEND_CA_FILE": authority[1]} if secure else {}
        if proxied:
            mock.env[route] = f"http://localhost:{mock.port}"
        yield mock


@pytest.fixture
def mock(route, _authority):
    with _mock_on(route, _authority) as started:
        yield started


@pytest.fixture
def serve(mock):
    """Starts a proxy, by default in front of `mock`."""
    with contextlib.ExitStack() as stack:

        def start(upstream=mock.url, env=None, **settings):
            return stack.enter_context(Proxy(upstream, env={**mock.env, **(env or {})}, **settings))

        yield start


@pytest.fixture(scope="module")
def _shared(route, _authority):
    with _mock_on(route, _authority) as mock, Proxy(mock.url, env=mock.env) as proxy:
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
        folders = [ROOT / ".tools" / each / "bin" for each in ("conda", "hermes", "valkey", "ollama")]
        found = next((str(folder / name) for folder in folders if (folder / name).exists()), None)
        if name in ("chromium", "prometheus", "promtool", "systemd-analyze"):
            return shutil.which(name) or pytest.skip(f"{name} is not installed; .ci/run names its Debian package")
        return found or pytest.skip(f"{name} is not installed; `make judges` installs it (needs micromamba)")

    return find
