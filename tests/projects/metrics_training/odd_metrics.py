"""Trains PPO with metrics that RLlib cannot aggregate. STACK names the API stack, and MODE the guard's."""

import os
import threading

import torch
from ray import tune
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig

from tune_resume import RegistryCallback

from driver import answer, start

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

start()
stop = {"training_iteration": 1 if MODE == "off" else 2}
analysis = tune.run(
    "PPO",
    config=config,
    stop=stop,
    name="exp",
    storage_path=os.environ["RESULTS"],
    callbacks=[RegistryCallback(metrics=MODE)],
    raise_on_failed_trial=False,
    verbose=0,
)
answer(analysis.trials[0].status)
