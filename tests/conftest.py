import pytest

from tests.isolation import isolated
from tests.lab import Lab


@pytest.fixture(scope="session", autouse=True)
def _own_machine():
    with isolated():
        yield


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()
