import compileall
import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import program

settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("PROPERTY_EXAMPLES", "40")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.fixtures"]


def pytest_addoption(parser):
    parser.addoption("--real", action="store_true", help="also run the tests that need what `make judges` installs")
    parser.addoption("--soak", action="store_true", help="also run the short soak, and the tests on the largest inputs")


def pytest_sessionstart(session):
    # Under PYTHONDONTWRITEBYTECODE, each new process would compile the source again.
    compileall.compile_dir(session.config.rootpath / "proxy", quiet=1)
    if not session.config.getoption("real"):
        program.fork_from_now_on()


def pytest_xdist_auto_num_workers():
    """Many tests wait for a time limit to pass, which leaves their core free."""
    return os.cpu_count() + 1


def pytest_ignore_collect(collection_path, config):
    return (collection_path.name == "e2e" and not (config.getoption("real") or config.getoption("soak"))) or None


def pytest_collection_modifyitems(config, items):
    def is_asked_for(item):
        if item.get_closest_marker("soak"):
            return config.getoption("soak")
        is_real = item.path.parent.name == "e2e" or "tool" in item.fixturenames or item.get_closest_marker("real")
        return config.getoption("real") or not is_real

    config.hook.pytest_deselected(items=[item for item in items if not is_asked_for(item)])
    items[:] = filter(is_asked_for, items)


@pytest.fixture(autouse=True)
def _no_leaks():
    """A socket that was left open then fails its own test, and not a later one that happens to start the collector."""
    yield
    gc.collect()
    gc.freeze()  # so that the next collection is quick


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where the judges are meant to be installed, a skip would hide that they are not."""
    report = yield
    if report.skipped and os.environ.get("FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped, although FORBID_SKIPS is set: {report.longrepr}"
    return report
