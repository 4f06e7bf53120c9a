"""Adding the callback breaks nothing, and says at launch what a resume will need."""

import pytest

from tests.counting import attempts, expected, history, launch, trial_folders
from tests.lab import PROJECTS, Lab


@pytest.fixture(scope="module")
def ran(tmp_path_factory, shared_ray):
    lab = Lab(tmp_path_factory.mktemp("callback"), shared_ray)
    job = launch(lab, PROJECTS / "callback/experiments.py").finish()
    return lab.results, job.answer, job.output


def test_what_cannot_be_recorded_is_named_at_launch_and_can_be_passed_again(ran):
    _, out, log = ran
    assert out["launched"] == 5007
    assert "the with_parameters argument 'table', which is over" in log
    assert 'param_space["store"] holds an actor handle (Store)' in log
    for name in ("trainable", "param_space"):
        assert f"safe_restore(path, {name}=...)" in log
        assert f"safe_restore(path, {name}=...)" in out["not passed"]
    assert out["passed"] == [5007, 5007]


def test_a_launch_into_a_used_folder_warns_and_keeps_the_two_apart(ran):
    results, out, log = ran
    assert f"{results}/used holds an earlier experiment" in log
    assert [result["value"] for result in out["used"]] == [expected(2, 2)]
    assert history(results / "used/only", "value") == [2, 6]
    assert len(list((results / "used/only").glob("checkpoint_*"))) == 2
    assert [attempt["space"]["x"] for attempt in attempts(results / "used")] == ["1", "2"]
    assert history(results / "used/tune_resume/experiment-1/displaced/only", "value") == [1, 3, 6]


def test_the_clock_checkpoints_class_trainables_and_keeps_the_newest_two(ran):
    results, *_ = ran
    assert sorted(p.name for p in results.glob("clock/*/checkpoint_*")) == [
        "checkpoint_000003",
        "checkpoint_000004",
    ]
    assert not list(results.glob("no clock/*/checkpoint_*"))


def test_a_checkpoint_that_the_user_did_not_ask_for_cannot_fail_a_trial(ran):
    _, out, log = ran
    assert [(r["value"], r["error"]) for r in out["cannot save"]] == [(expected(1, 3), None)]
    assert log.count("failed to save") == 1


def test_a_scheduler_that_does_not_pickle_gets_a_warning(ran):
    _, out, log = ran
    assert out["locks"][0]["value"] == 1
    assert "The scheduler Locks cannot be pickled" in log


def test_two_experiments_with_the_same_names_do_not_leak_into_each_other(ran):
    assert ran[1]["twins"] == [1, 2]


def test_rays_own_restore_still_works_and_is_journaled(ran):
    results, out, _ = ran
    assert out["plain"][0]["value"] == expected(3, 4)
    assert [result["value"] for result in out["after plain"]] == [expected(3, 4)] * 2
    launch, plain, _ = attempts(results / "plain")
    assert (plain["kind"], plain["parts"], plain["sources"]) == ("plain", launch["parts"], launch["sources"])
    assert history(trial_folders(results / "plain")[0]) == [1, 2, 3, 4]


def test_rays_own_restore_is_stopped_from_starting_over_in_silence(ran):
    assert "was about to start it over" in ran[1]["restart"]
