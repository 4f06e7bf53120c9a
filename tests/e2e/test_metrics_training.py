"""The guard in real PPO trials."""

import pytest

from tests.lab import json_lines
from tests.stacks import NEW, OLD

TRAIN = """
import os, threading
import ray, torch
from ray import tune
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig
from tune_resume import RegistryCallback

NEW, MODE = os.environ["STACK"] == "new", os.environ["MODE"]

class Odd(DefaultCallbacks):
    count = 0

    def on_episode_end(self, *, episode, metrics_logger=None, **_):
        self.count += 1
        values = {"sometimes": None if self.count % 2 else 4, "outcome": "won"}
        if MODE != "off":
            values |= {"grad": torch.tensor(2.0, requires_grad=True), "info": {"depth": 3}}
            values |= {"varying": [1] * (self.count % 3), "handle": threading.Lock()}
        for key, value in values.items():
            if NEW:
                metrics_logger.log_value(key, value, reduce="mean")
            else:
                episode.custom_metrics[key] = value

config = PPOConfig().environment("CartPole-v1").framework("torch").callbacks(Odd)
if hasattr(config, "api_stack"):
    config.api_stack(enable_rl_module_and_learner=NEW, enable_env_runner_and_connector_v2=NEW)
    config.env_runners(num_env_runners=1).training(num_epochs=1)
    config.fault_tolerance(delay_between_env_runner_restarts_s=0)
else:
    config.rollouts(num_rollout_workers=1).training(num_sgd_iter=1)
config.training(train_batch_size=256)
if MODE == "sanitize":
    config.evaluation(evaluation_interval=1, evaluation_duration=4)

ray.init(num_cpus=2, include_dashboard=False)
stop = {"training_iteration": 1 if MODE == "off" else 2}
analysis = tune.run(
    "PPO", config=config, stop=stop, name="exp", storage_path=os.environ["RESULTS"],
    callbacks=[RegistryCallback(metrics=MODE)], raise_on_failed_trial=False, verbose=0,
)
answer(analysis.trials[0].status)
"""


def train(lab, stack, mode):
    job = lab.run(TRAIN, env={"STACK": stack, "MODE": mode, "RAY_DEDUP_LOGS": "0"})
    (trial,) = lab.experiment.glob("PPO_*")
    errors = "".join(path.read_text() for path in trial.glob("error.txt"))
    return job, json_lines(trial / "result.json"), errors


@pytest.mark.parametrize("stack", [pytest.param("old", marks=[*OLD.marks, pytest.mark.slow]), NEW])
def test_odd_metrics_do_not_stop_training_on_a_remote_runner_or_evaluation_on_a_local_one(lab, stack):
    job, results, _ = train(lab, stack, "sanitize")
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
def test_raise_fails_the_trial_although_rllib_swallows_the_errors_of_env_runners(lab):
    job, _, errors = train(lab, "new", "raise")
    assert job.answer == "ERROR"
    assert "InvalidMetric: The custom metric '" in errors
    assert "'outcome' (str)" in errors or "'handle' (lock)" in errors


@pytest.mark.slow
def test_plain_ray_crashes_on_the_old_stack(lab):
    job, _, errors = train(lab, "old", "off")
    assert job.answer == "ERROR"
    assert "ufunc 'isnan' not supported" in errors


@pytest.mark.slow
def test_plain_ray_finishes_without_a_sample_on_the_new_stack(lab):
    job, results, errors = train(lab, "new", "off")
    assert (job.answer, errors) == ("TERMINATED", "")
    assert results[-1].get("num_env_steps_sampled_lifetime", 0) == 0
    assert "ufunc 'isnan' not supported" in job.output
