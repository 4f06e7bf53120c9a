"""`check` before and after Ray starts."""

import pytest

from tests.lab import PROJECTS


@pytest.mark.slow
def test_names_registered_before_ray_starts_still_reach_workers(lab):
    job = lab.run(PROJECTS / "check/registered_early.py")
    assert job.answer == [False, True, True]
