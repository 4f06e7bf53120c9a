import contextlib

import pytest

from tests.lab import Lab, SharedRay


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The tests that share a Ray come last, so that it never runs beside a test's own."""
    items.sort(key=lambda test: "shared_ray" in test.fixturenames)


@pytest.fixture(scope="session")
def shared_ray(_own_machine, tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("shared_ray"))) as lab:
        yield SharedRay(lab)


@pytest.fixture
def shared_lab(shared_ray, tmp_path):
    with contextlib.closing(Lab(tmp_path, shared_ray)) as lab:
        yield lab
