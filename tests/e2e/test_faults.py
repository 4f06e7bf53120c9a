"""What the actor of a trial is told of the trial's earlier failures."""

import pytest

from tests.lab import PROJECTS
from tune_resume._experiment.reading import read_experiment
from tune_resume._record.folder import Folder


@pytest.mark.every_ray
@pytest.mark.parametrize("restore", ["ours", "plain"])
@pytest.mark.slow
def test_a_trial_is_marked_from_its_failure_until_its_next_checkpoint(shared_lab, restore):
    shared_lab.run(PROJECTS / "faults/marks.py", restore)
    [trial] = read_experiment(Folder.at(shared_lab.experiment)).in_order()
    assert [row.values["training_iteration"] for row in trial.history if row.values["marked"]] == [3, 4, 7, 8]
