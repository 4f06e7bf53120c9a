"""What makes a large experiment quick to resume, and slow storage cheap, changes no result."""

import pytest

from tests.counting import expected, history, launch, resume, steps, trial_folders
from tests.lab import PROJECTS

PROGRAMS = PROJECTS / "long_runs"

pytestmark = pytest.mark.every_ray


@pytest.mark.slow
def test_finished_trials_that_are_built_late_reach_callbacks_results_and_tunes_state(shared_lab):
    launch(shared_lab, PROGRAMS / "many_trials.py", "launch").finish(expect=None)
    assert len(steps(shared_lab)) == 2 * 23 + 1

    found = launch(shared_lab, PROGRAMS / "many_trials.py", "resume").finish().answer

    assert found["results"] == [[x, expected(x, 2), 2] for x in range(1, 25)]
    assert found["saved"] == [[x, "TERMINATED", x] for x in range(1, 25)]
    assert (shared_lab.root / "seen").read_text() == str(list(range(1, 25)))
    assert list(shared_lab.experiment.glob("tune_resume/*/summaries/*"))


@pytest.mark.slow
def test_on_slow_storage_a_kill_still_costs_each_trial_at_most_one_step(lab):
    lab.copy(PROGRAMS / "slow_storage.py")
    job = launch(lab, PROGRAMS / "on_slow_storage.py")
    job.wait_until(lambda: 6 in steps(lab))
    job.kill()

    results = resume(lab).answer

    assert [result["value"] for result in results] == [expected(x, 8) for x in (1, 2, 3, 4)]
    assert all(len(steps(lab, x)) <= 9 for x in (1, 2, 3, 4))
    assert [history(folder) for folder in trial_folders(lab.experiment)] == [list(range(1, 9))] * 4
