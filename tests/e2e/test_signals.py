"""SIGTERM and SIGUSR1, sent to the driver alone or to every process of the job."""

import json
import os
import shutil
import signal
import sys

import pytest

from tests.counting import expected, history, hold, launch, resume, steps, trial_folders
from tests.lab import CHECKOUT, PROJECTS


def reach_step_70(lab, checkpoints=None):
    marker = hold(lab, 70)
    job = launch(lab, PROJECTS / "signals/own_handler.py", json.dumps(checkpoints))
    job.wait_until(lambda: 70 in steps(lab))
    return job, marker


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
    assert_finishes(lab, repeated=[])


@pytest.mark.slow
def test_trials_that_die_of_a_sigterm_to_the_whole_job_are_unfinished_not_failed(lab):
    job, marker = reach_step_70(lab, {"checkpoint_frequency": 1})
    job.signal_all(signal.SIGTERM)
    job.finish(143)
    marker.unlink()
    assert_finishes(lab, repeated=[70])


@pytest.mark.slow
@pytest.mark.parametrize(("number", "exit_code"), [(signal.SIGTERM, 143), (signal.SIGINT, 0)])
def test_a_stop_does_not_wait_for_a_step_that_never_ends(lab, number, exit_code):
    job, marker = reach_step_70(lab, {"checkpoint_frequency": 1})
    job.signal_driver(number)
    job.finish(exit_code)
    marker.unlink()
    assert_finishes(lab, repeated=[70])


@pytest.mark.slow
def test_the_slurm_example_saves_and_asks_for_a_requeue(lab):
    shutil.copytree(CHECKOUT / "examples/slurm", lab.project, dirs_exist_ok=True)
    lab.write("bin/scontrol", '#!/bin/sh\necho "scontrol $*"\n').chmod(0o755)
    path = os.pathsep.join([str(lab.project / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]])
    experiment = lab.results / "cartpole"
    job = lab.spawn("train.sbatch", python="bash", env={"PATH": path, "SLURM_JOB_ID": "17"})
    job.wait_until(lambda: "started with configuration" in job.output)
    job.signal_driver(signal.SIGUSR1)
    job.finish(expect=None)

    assert "scontrol requeue 17" in job.output
    assert "Stopping." in job.output
    assert (experiment / "tune_resume/manifest.json").exists()
