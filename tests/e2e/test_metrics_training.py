"""The guard in real PPO trials."""

import pytest

from tests.lab import PROJECTS, json_lines
from tests.stacks import NEW, OLD


def train(lab, stack, mode):
    job = lab.run(
        PROJECTS / "metrics_training/odd_metrics.py",
        env={"STACK": stack, "MODE": mode, "RAY_DEDUP_LOGS": "0"},
    )
    (trial,) = lab.experiment.glob("PPO_*")
    errors = "".join(path.read_text() for path in trial.glob("error.txt"))
    return job, json_lines(trial / "result.json"), errors


@pytest.mark.parametrize("stack", [pytest.param("old", marks=[*OLD.marks, pytest.mark.slow]), NEW])
def test_odd_metrics_do_not_stop_training_on_a_remote_runner_or_evaluation_on_a_local_one(shared_lab, stack):
    job, results, _ = train(shared_lab, stack, "sanitize")
    assert job.answer == "TERMINATED", job.output
    assert results[-1].get("num_env_steps_sampled_lifetime", results[-1].get("timesteps_total")) == 512
    for result in (results[-1], results[-1]["evaluation"]):
        found = result.get("env_runners", result)
        found, suffix = (found, "") if stack == "new" else (found["custom_metrics"], "_mean")
        assert [
            found[key + suffix] for key in ("sometimes", "grad", "info/depth", "varying")
        ] == pytest.approx([4, 2, 3, 1])
        assert not [key for key in found if key.startswith(("outcome", "handle", "tune_resume"))]
    assert job.output.count("'outcome' (str)") == job.output.count("'handle' (lock)") == 1


@pytest.mark.slow
def test_raise_fails_the_trial_although_rllib_swallows_the_errors_of_env_runners(shared_lab):
    job, _, errors = train(shared_lab, "new", "raise")
    assert job.answer == "ERROR"
    assert "InvalidMetric: The custom metric '" in errors
    assert "'outcome' (str)" in errors or "'handle' (lock)" in errors


@pytest.mark.slow
def test_plain_ray_crashes_on_the_old_stack(shared_lab):
    job, _, errors = train(shared_lab, "old", "off")
    assert job.answer == "ERROR"
    assert "ufunc 'isnan' not supported" in errors


@pytest.mark.slow
def test_plain_ray_finishes_without_a_sample_on_the_new_stack(shared_lab):
    job, results, errors = train(shared_lab, "new", "off")
    assert (job.answer, errors) == ("TERMINATED", "")
    assert results[-1].get("num_env_steps_sampled_lifetime", 0) == 0
    assert "ufunc 'isnan' not supported" in job.output
