"""Realistic functions and classes: every process is killed in the last pass, and the path alone resumes."""

import contextlib
import importlib.util
import shutil

import pytest

from tests.lab import PROJECTS, Lab, json_lines

pytestmark = [pytest.mark.slow, pytest.mark.every_ray]

PROGRAMS = PROJECTS / "trainables"
SETTINGS = {"RAY_DEDUP_LOGS": "0", "TUNE_MAX_PENDING_TRIALS_PG": "32", "TUNE_GLOBAL_CHECKPOINT_S": "1"}
OWN = "tutorial forgetful steps_after_report frozen_features trainer_object"
LOOPING = "epochs helper mid_epoch progress_bars q_learning scikit with_jax"
GROUPS = {
    "own": [f"own.{name}" for name in OWN.split()],
    "looping": [f"looping.{name}" for name in LOOPING.split()],
    "Saving": ["classes.Saving"],
    "Bare": ["classes.Bare"],
}
NEEDS = {"looping.scikit": "sklearn", "looping.with_jax": "jax"}
FIRST_REPEATED = {"looping.mid_epoch": 6, "looping.progress_bars": 6}  # the others saved after pass 4


def runnable(group, suffix=""):
    return [case + suffix for case in GROUPS[group] if importlib.util.find_spec(NEEDS.get(case, "torch"))]


def launch(lab, action, cases):
    shutil.copytree(PROGRAMS, lab.project, dirs_exist_ok=True)
    return lab.start(PROGRAMS / "launch.py", action, *cases, env=SETTINGS)


def launch_and_kill(lab, action, cases, is_saved=lambda: True):
    (lab.root / "closed").touch()
    job = launch(lab, action, cases)
    job.wait_until(lambda: all((lab.root / f"waiting-{case}").exists() for case in cases) and is_saved())
    job.kill()
    (lab.root / "closed").unlink()
    return job


def ledger(lab, case):
    """What the launch computed, and what the resume did."""
    lines = json_lines(lab.root / f"ledger-{case}")
    return lines[:7], lines[7:]


def assert_exact(lab, case):
    first, again = ledger(lab, case)
    assert again == first[FIRST_REPEATED.get(case.removesuffix("-seeded"), 5) - 1 :], case
    rows = json_lines(lab.experiment / case / "result.json")
    assert [row["training_iteration"] for row in rows] == [*range(1, 8)], case


def kill_and_resume(lab, cases):
    output = launch_and_kill(lab, "recorded", cases).output
    lab.delete_project()
    return output + lab.run_elsewhere(PROGRAMS / "resume.py", env=SETTINGS).output


@pytest.mark.promise
def test_a_function_with_its_own_checkpoints_and_one_with_none_end_as_they_were_about_to(lab):
    cases = ["own.tutorial", "looping.epochs"]
    kill_and_resume(lab, cases)
    for case in cases:
        assert_exact(lab, case)


@pytest.mark.parametrize("group", GROUPS)
def test_with_no_seed_a_trial_ends_as_it_was_about_to_and_nothing_needs_saying(lab, group):
    output = kill_and_resume(lab, runnable(group))
    for case in runnable(group):
        assert_exact(lab, case)
    for words in ("cannot be saved", "resumes without", "other values than before", "differ"):
        assert words not in output


@pytest.mark.parametrize("group", GROUPS)
def test_with_a_seed_it_ends_as_under_plain_ray_whose_own_resume_differs(tmp_path, group):
    cases = runnable(group, "-seeded")
    with (
        contextlib.closing(Lab(tmp_path / "ours")) as ours,
        contextlib.closing(Lab(tmp_path / "plain")) as plain,
    ):
        kill_and_resume(ours, cases)

        def has_all_rows():
            states = [file.read_text() for file in plain.experiment.glob("experiment_state-*.json")]
            return sum(
                state.replace("\\", "").count('"iterations_since_restore": 6,') for state in states
            ) >= len(cases)

        launch_and_kill(plain, "plain", cases, has_all_rows)
        launch(plain, "plain-resume", cases).finish()

    for case in cases:
        assert_exact(ours, case)
        whole, again = ledger(plain, case)
        assert ledger(ours, case)[0] == whole, case
        if group in ("own", "Saving"):
            assert len(again) == 3 and again[-1] != whole[-1], case
        else:
            assert len(again) == 7, case
