import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    max_examples=int(os.environ.get("PROPERTY_EXAMPLES", "60")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.fixtures"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where the judges are meant to be installed, a skip would hide that they are not."""
    report = yield
    if report.skipped and os.environ.get("FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped, although FORBID_SKIPS is set: {report.longrepr}"
    return report
