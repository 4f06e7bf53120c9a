"""What the actor of a trial is told of the trial's earlier failures."""

import pytest

from tests.lab import PROJECTS


@pytest.mark.every_ray
@pytest.mark.parametrize("restore", ["ours", pytest.param("plain", marks=pytest.mark.slow)])
def test_a_trial_is_marked_from_its_failure_until_its_next_checkpoint(shared_lab, restore):
    assert shared_lab.run(PROJECTS / "faults/marks.py", restore).answer == [3, 4, 7, 8]
