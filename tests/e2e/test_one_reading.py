"""Whatever looks at a killed experiment, or goes on with it, knows all that its record knows."""

import pytest

from tests.counting import attempts, expected, history, hold, kill_at, launch, steps, trial_folders
from tests.lab import PROJECTS, Lab
from tests.stacks import RAY

PROGRAMS = PROJECTS / "one_reading"

pytestmark = [pytest.mark.slow, pytest.mark.every_ray]


def kill_and_run_again(lab, way, place):
    marker = hold(lab, *place)
    kill_at(lab, launch(lab, PROGRAMS / "run_again.py", way), marker)
    return launch(lab, PROGRAMS / "run_again.py", way).finish().answer


@pytest.mark.parametrize("way", ["grid", "tuner"])
def test_rays_own_resume_runs_nothing_again_that_the_journal_has(lab, way):
    assert kill_and_run_again(lab, way, (2, 3)) == [expected(x, 4) for x in (4, 3, 2, 1)]
    assert [steps(lab, x) for x in (4, 3, 2, 1)] == [[1, 2, 3, 4]] * 2 + [[1, 2, 3, 3, 4], [1, 2, 3, 4]]
    assert [history(folder) for folder in trial_folders(lab.experiment)] == [[1, 2, 3, 4]] * 4
    assert [attempt["kind"] for attempt in attempts(lab.experiment)] == ["launch", "plain"]


def test_rays_own_resume_gives_the_scripts_searcher_and_scheduler_their_memory(lab):
    values = [expected(4, 4), expected(3, 3), expected(2, 3), expected(1, 3)]
    assert kill_and_run_again(lab, "search", (2, 2)) == {"values": values, "heard": values}
    assert steps(lab, 4) == [1, 2, 3, 4]


@pytest.fixture(scope="module")
def seen(tmp_path_factory, shared_ray):
    lab = Lab(tmp_path_factory.mktemp("one_reading"), shared_ray)
    job = launch(lab, PROGRAMS / "after_a_kill.py").finish()
    return job.answer | {"output": job.output, "results": lab.results}


def trial(x, last, checkpoints, error=None):
    done = list(range(1, last + 1))
    return {"steps": done, "value": expected(x, last), "x": x, "checkpoints": checkpoints, "error": error}


def test_the_results_before_a_resume_have_every_row_checkpoint_and_error(seen):
    first, failed, cut = seen["so far"]
    assert (first, failed) == (trial(1, 4, 2), trial(2, 1, 0, "ValueError"))
    assert cut in (trial(3, 2, 1), trial(3, 3, 1))  # a row without a checkpoint may wait for its entry
    assert seen["best"] == [1 if cut["value"] < 10 else 3, 3] and seen["is untouched"]


def test_what_tune_only_stages_outlives_the_machine(seen):
    assert seen["resumed"] == [trial(1, 4, 2), trial(2, 1, 0, "ValueError"), trial(3, 4, 2)]
    assert seen["params"] == [1, 2, 3]
    if RAY >= (2, 10):  # before that, trials work in the same folder, so a callback's files cannot be told
        assert seen["own logs"] == [list("1234"), ["1"], list("1234")]
    uninterrupted, resumed = seen["perturbations"]
    assert resumed == uninterrupted and len(resumed) >= 3


def test_an_earlier_launch_resumes_although_a_later_one_has_taken_its_trials_folder(seen):
    assert seen["launches"] == [[trial(1, 6, 6)], [trial(1, 6, 6)], [trial(2, 2, 2)]]
    assert f"tune-resume resume {seen['results']}/again --launch 1" in seen["output"]


def test_a_searcher_hears_how_a_trial_ends_that_lost_its_node(shared_lab):
    assert launch(shared_lab, PROGRAMS / "lost_node.py").finish().answer == {
        "limited": [20, 30, 10],
        "waiting": ["error", 20, 30],  # it would not go on without hearing of the loss
        "optuna": [10, 20, 30],
        "optuna, failed": [0, 10, 20, 30],
    }
