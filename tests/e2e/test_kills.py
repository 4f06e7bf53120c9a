"""Whole jobs are killed with SIGKILL, and lose their machine's local folders."""

import shutil

import pytest

from tests.counting import (
    contents,
    csv_rows,
    elsewhere,
    expected,
    history,
    hold,
    kill_at,
    launch,
    resume,
    start_resume,
    steps,
    tensorboard_points,
    trial_folders,
)
from tests.lab import PROJECTS
from tests.synthetic import run

PROGRAMS = PROJECTS / "kills"


@pytest.mark.every_ray
def test_a_kill_at_step_70_repeats_one_step_per_trial_even_with_rays_files_damaged(lab):
    marker = hold(lab, 70)
    job = launch(lab, PROGRAMS / "eighty_steps.py")
    kill_at(lab, job, marker, trials=2)
    lab.delete_project()
    (lab.experiment / "tuner.pkl").write_bytes(b"")
    for state in lab.experiment.glob("experiment_state-*.json"):
        state.write_bytes(state.read_bytes()[:500])

    results = resume(lab).answer

    assert [result["value"] for result in results] == [expected(1, 80), expected(2, 80)]
    for x, folder in zip((1, 2), trial_folders(lab.experiment), strict=True):
        assert sorted(steps(lab, x)) == sorted([*range(1, 81), 70])
        assert history(folder) == list(range(1, 81))
        assert [path.name for path in folder.glob("checkpoint_*")] == ["checkpoint_000079"]
    assert (lab.experiment / "tuner.pkl").stat().st_size > 0


@pytest.mark.every_ray
def test_rows_after_the_last_checkpoint_are_rolled_back_from_every_log(lab):
    marker = hold(lab, 19)
    job = launch(lab, PROGRAMS / "every_tenth_step.py")
    journal = lab.experiment / "tune_resume/experiment-1/journal"
    job.wait_until(lambda: any(b'"step":18' in file.read_bytes() for file in journal.rglob("*.log")))
    kill_at(lab, job, marker)

    job = resume(lab)

    assert job.output.count("8 steps repeated, identical in") == 1
    assert "in attempt 2: 8 steps repeated, identical in" in run("status", lab.experiment)
    [folder] = trial_folders(lab.experiment)
    values = [expected(1, step) for step in range(1, 31)]
    assert history(folder, "value") == values
    assert history(folder, "done") == [False] * 29 + [True]
    assert tensorboard_points(folder) == list(enumerate(values, 1))
    # "late" first appears at step 2, so it has no column, as in an uninterrupted run.
    assert [(row["value"], row["step"], row["done"]) for row in csv_rows(folder)] == [
        (str(value), str(step), str(step == 30)) for step, value in enumerate(values, 1)
    ]
    assert any(b'"step":18' in file.read_bytes() for file in journal.rglob("000001-*.log"))


@pytest.mark.slow
@pytest.mark.every_ray
def test_resumed_twice_in_other_time_zones_after_a_move_and_a_torn_checkpoint(lab):
    marker = hold(lab, 2, 4)
    job = launch(lab, PROGRAMS / "drawn_values.py", env={"TZ": "Pacific/Kiritimati"})
    kill_at(lab, job, marker)
    old_place = lab.experiment
    shutil.copytree(old_place, moved := lab.root / "résultats copiés" / "mon exp")
    left_behind = contents(old_place)
    torn = trial_folders(moved)[1] / "checkpoint_000002/state.json"
    torn.write_text(torn.read_text()[:5])
    lab.env["EXP"] = "../résultats copiés/mon exp/"

    marker = hold(lab, 3, 6)
    second = start_resume(lab, env={"TZ": "Pacific/Honolulu"})
    kill_at(lab, second, marker)
    results = resume(lab, env={"TZ": "Etc/GMT+12"}).answer

    assert "goes on from iteration 2" in second.output
    assert [result["value"] for result in results] == [expected(x, 8) for x in (1, 2, 3, 4)]
    assert [len(steps(lab, x)) for x in (1, 2, 3, 4)] == [8, 8 + 2, 8 + 1, 8]
    assert len(trial_folders(moved)) == 4
    for result, folder in zip(results, trial_folders(moved), strict=True):
        assert history(folder, "config") == [result["config"]] * 8
    assert len({result["config"]["drawn"] for result in results}) == 4
    assert contents(old_place) == left_behind
    assert list(moved.glob("tune_resume/*/replaced/2/*/checkpoint_000002/state.json"))

    # Ray's own files are valid, and tell the same.
    plain = elsewhere(lab, PROGRAMS / "plain_analysis.py", moved)
    assert plain.answer == [4, ["TERMINATED"] * 4]


@pytest.mark.slow
@pytest.mark.promise
def test_a_second_driver_is_refused_while_the_first_lives(shared_lab):
    marker = hold(shared_lab, 3)
    first = launch(shared_lab, PROGRAMS / "second_driver.py").finish()

    assert f"is already running in process {first.process.pid} on " in first.output
    assert "last sign of life" in first.output
    assert not marker.exists()
    assert steps(shared_lab) == [1, 2, 3, 4, 5]
