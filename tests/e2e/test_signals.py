"""SIGTERM, SIGUSR1 and Ctrl-C, sent to the driver alone or to every process of the job."""

import json
import os
import re
import signal

import pytest

from tests.counting import (
    attempts,
    expected,
    history,
    hold,
    launch,
    resume,
    start_resume,
    steps,
    trial_folders,
)
from tests.lab import PROJECTS


def reach_step_70(lab, checkpoints=None):
    marker = hold(lab, 70)
    job = launch(lab, PROJECTS / "signals/own_handler.py", json.dumps(checkpoints))
    job.wait_until(lambda: 70 in steps(lab))
    return job, marker


def status(lab):
    return " ".join(lab.spawn("-m", "tune_resume", "status", lab.experiment).finish().output.split())


def assert_finishes(lab, repeated):
    assert resume(lab).answer[0]["value"] == expected(1, 80)
    assert sorted(steps(lab)) == sorted([*range(1, 81), *repeated])
    assert history(trial_folders(lab.experiment)[0]) == list(range(1, 81))


@pytest.mark.parametrize(
    ("number", "exit_code"),
    [
        pytest.param(signal.SIGTERM, 143, marks=pytest.mark.every_ray),
        pytest.param(signal.SIGUSR1, 0, marks=pytest.mark.slow),
    ],
)
def test_a_signal_saves_at_the_end_of_the_step_and_respects_the_users_handler(lab, number, exit_code):
    job, marker = reach_step_70(lab)
    job.signal_driver(number)
    job.wait_until(lambda: "Stopping." in job.output)
    marker.unlink()

    job.finish(exit_code)

    assert f"my handler got {number}" in job.output
    assert job.answer == [True, True]
    assert "to be run again" not in job.output
    assert_finishes(lab, repeated=[])


def press_ctrl_c(job):
    os.killpg(job.process.pid, signal.SIGINT)  # a terminal signals the whole group


@pytest.mark.slow
@pytest.mark.every_ray
@pytest.mark.promise
def test_ctrl_c_saves_and_a_second_one_stops_at_once(lab):
    job, marker = reach_step_70(lab)
    press_ctrl_c(job)
    job.wait_until(lambda: "Press Ctrl-C again" in job.output)
    later = hold(lab, 75)
    marker.unlink()
    assert "to be run again" not in job.finish().output

    job = start_resume(lab)
    job.wait_until(lambda: 75 in steps(lab))
    assert steps(lab) == list(range(1, 76))
    press_ctrl_c(job)
    job.wait_until(lambda: "Press Ctrl-C again" in job.output)
    press_ctrl_c(job)
    job.finish(expect=None)
    assert "KeyboardInterrupt" in job.output and "Not saved after SIGINT" in job.output
    assert not (lab.experiment / "tune_resume/lease.json").exists()
    later.unlink()


@pytest.mark.slow
def test_ctrl_c_saves_a_loop_which_may_catch_it_and_go_on(lab):
    job = lab.run(PROJECTS / "signals/interrupted_loop.py")
    assert job.answer == {"saved when caught": [2], "saved when left": [2, 4], "own handler": [1, 6]}
    assert "Press Ctrl-C again" in job.output


@pytest.mark.slow
@pytest.mark.promise
def test_a_save_that_fails_is_tried_again_and_leaves_nothing_behind(lab):
    marker = hold(lab, 4)
    job = launch(lab, PROJECTS / "signals/full_disk.py")
    job.wait_until(lambda: 4 in steps(lab))
    [trial] = trial_folders(lab.experiment)
    assert [path.name for path in sorted(trial.glob("checkpoint_*"))] == [
        "checkpoint_000000",
        "checkpoint_000001",
    ]

    (lab.root / "full").touch()
    job.signal_driver(signal.SIGTERM)
    job.wait_until(lambda: "Stopping." in job.output)
    marker.unlink()
    assert job.finish(143).output.count("failed to save") == 2
    assert "to be run again" not in job.output
    assert not list(trial.rglob("half"))
    assert json.loads((trial / "checkpoint_000002/state.json").read_text()) == {"value": expected(1, 4)}


@pytest.mark.slow
def test_trials_that_die_of_a_sigterm_to_the_whole_job_are_unfinished_not_failed(lab):
    job, marker = reach_step_70(lab, {"checkpoint_frequency": 4})
    job.signal_all(signal.SIGTERM)
    job.finish(143)
    marker.unlink()
    assert "(1 finished step)" in job.output and "(1 finished step)" in status(lab)
    assert_finishes(lab, repeated=[69, 70])


@pytest.mark.slow
@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGTERM, 143), (signal.SIGINT, 0)])
def test_a_stop_does_not_wait_for_a_step_that_never_ends(lab, number, exit_code):
    job, marker = reach_step_70(lab, {"checkpoint_frequency": 1})
    job.signal_driver(number)
    job.finish(exit_code)
    marker.unlink()
    assert f"within 20 s of {number.name}" in job.output
    assert_finishes(lab, repeated=[70])


@pytest.mark.slow
def test_a_missed_save_is_repeated_by_status_and_the_resume_and_the_patience_stays_in_force(lab):
    marker = hold(lab, 70)
    job = launch(lab, PROJECTS / "signals/patient.py", "Counter", '{"USR1": 0.5}')
    job.wait_until(lambda: 70 in steps(lab))
    job.signal_driver(signal.SIGUSR1)
    [note] = re.findall("Not saved.*", job.finish().output)
    assert "Counter_" in note and "(69 finished steps)" in note and "within 0.5 s of SIGUSR1" in note
    assert note in status(lab)

    job = start_resume(lab)
    job.wait_until(lambda: steps(lab).count(70) == 2)
    job.signal_driver(signal.SIGUSR1)
    assert job.finish().output.count(note) == 2
    marker.unlink()


@pytest.mark.slow
def test_a_function_goes_on_to_its_next_checkpoint_and_is_named_if_it_does_not_get_there(lab):
    def stop_at(step, save_within_s, is_slow):
        marker = hold(lab, step)
        job = launch(lab, PROJECTS / "signals/patient.py", "count", save_within_s)
        job.wait_until(lambda: step in steps(lab))
        job.signal_driver(signal.SIGTERM)
        job.wait_until(lambda: "Stopping." in job.output)
        if not is_slow:
            marker.unlink()
        return job.finish(143).output

    assert "to be run again" not in stop_at(30, 60, is_slow=False)
    assert steps(lab)[-1] == 50
    output = stop_at(70, 1, is_slow=True)
    assert "within 1 s of SIGTERM" in output and "(19 finished steps)" in output
    assert [attempt["options"]["save_within_s"]["SIGTERM"] for attempt in attempts(lab.experiment)] == [60, 1]


@pytest.mark.slow
def test_a_loop_that_is_forced_to_exit_says_what_it_loses_and_frees_its_folder(lab):
    job = lab.start(PROJECTS / "signals/slow_loop.py")
    job.wait_until(lambda: "stuck" in job.output)
    job.signal_driver(signal.SIGUSR1)
    job.finish(128 + signal.SIGUSR1)

    for text in (job.output, status(lab)):
        assert "within 0.5 s of SIGUSR1" in text and "(1 finished step)" in text
    assert not (lab.experiment / "tune_resume/lease.json").exists()
