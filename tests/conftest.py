import os

import pytest

from tests.contained import pytest_configure, pytest_runtest_teardown  # noqa: F401
from tests.isolation import has_run_ray, isolated
from tests.lab import CHECKOUT, Lab


def tier_of(test):
    return test.path.relative_to(CHECKOUT / "tests").parts[0]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for test in items:
        if tier_of(test) == "contract":
            test.add_marker(pytest.mark.every_ray)


def pytest_sessionfinish(session, exitstatus):
    """A run that has skipped every test has shown nothing, and so is no success."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if (
        exitstatus == pytest.ExitCode.OK
        and reporter.stats.get("skipped")
        and not reporter.stats.get("passed")
    ):
        reporter.write_line("\nEvery test was skipped.", red=True)
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED


@pytest.fixture(scope="session", autouse=True)
def _own_machine():
    with isolated():
        yield


@pytest.fixture(autouse=True)
def _ray_only_in_e2e(request):
    """Fail a test of another tier that starts Ray, in this process, in a child or in its lab."""
    home = os.environ["HOME"]
    jobs = request.getfixturevalue("lab").jobs if "lab" in request.fixturenames else []
    had_run_ray = has_run_ray(home)
    yield
    if tier_of(request.node) != "e2e":
        is_started = has_run_ray(home) != had_run_ray or any(job.has_run_ray for job in jobs)
        assert not is_started, "This test has started Ray, so it belongs in tests/e2e."


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()
