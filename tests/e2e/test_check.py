"""`check` before and after Ray starts, and its rehearsal of a resume."""

import pytest

from tests.lab import PROJECTS


@pytest.mark.slow
def test_names_registered_before_ray_starts_still_reach_workers(lab):
    job = lab.run(PROJECTS / "check/registered_early.py")
    assert job.answer == [False, True, True]


@pytest.mark.slow
def test_a_rehearsal_tells_an_exact_resume_from_one_that_forgets(shared_lab):
    job = shared_lab.run(PROJECTS / "check/rehearsals.py", "exact", "forgetful", "unloaded", "too large")
    found = job.answer
    assert [found[name]["exact"] for name in list(found)[:4]] == [True, False, None, None]
    assert "ok: a resume from iteration 2 is exact: 2 steps repeated, identical" in found["exact"]["text"]
    assert "not exact: total at iteration 3 was 6 and is now 4" in found["forgetful"]["text"]
    assert "not carried: stream cannot be saved" in found["forgetful"]["text"]
    assert "Unloaded has no load_checkpoint" in found["unloaded"]["text"]
    assert "a trial needs 64 CPU (there is 2)" in found["too large"]["text"]
    assert found["untouched"]
    assert "noise from the trial" not in job.output


@pytest.mark.slow
@pytest.mark.every_ray
def test_a_rehearsal_says_what_it_could_not_try(shared_lab):
    expected = {
        "rarely": (True, "from iteration 7 is exact: 2 steps repeated"),
        "ends early": (True, "from iteration 1 is exact: 1 step repeated"),
        "never": (None, "ended after 3 steps without a checkpoint"),
        "saves last": (None, "no step after its first checkpoint"),
        "no metrics": (None, "no metric to compare"),
        "timed": (False, "Identical: 2 of 3 metrics"),
        "ignores": (False, "without calling get_checkpoint()"),
    }
    found = shared_lab.run(PROJECTS / "check/rehearsals.py", *expected, "broken").answer
    for name, (exact, text) in expected.items():
        assert found[name]["exact"] is exact and text in found[name]["text"], found[name]
    assert "fails when it is restored from iteration 2" in found["broken"]["error"]
    assert "KeyError: 'optimizer'" in found["broken"]["error"]


@pytest.mark.slow
@pytest.mark.every_ray
def test_ppo_is_rehearsed_in_silence_and_the_launch_after_it_has_its_names(lab):
    job = lab.run(PROJECTS / "check/rehearse_then_launch.py")
    found = job.answer
    printed = job.output.partition("BEFORE\n")[2].partition("AFTER\n")[0].splitlines()
    assert [line for line in printed if "authentication token" not in line] == []  # Ray's first start says so
    assert (found["untouched"], found["left"]) == (True, [])
    assert (found["data"], found["has_env"]) == ([1, 2, 3], True)
    assert "min_time_s_per_iteration=5, which the rehearsal set to 0" in found["text"]
    assert found["exact"], found["text"]


@pytest.mark.slow
@pytest.mark.every_ray
def test_a_rehearsed_class_keeps_its_data_and_its_globals(lab):
    assert lab.run(PROJECTS / "check/rehearse_bound_class.py").answer == [True, 60]
