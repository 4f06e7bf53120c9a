"""Trains PPO with one env runner, on the API stack in STACK."""

import os

import gymnasium
from ray import tune
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig

from tune_resume import RegistryCallback

from counting import tuner, work
from driver import start

NEW = os.environ["STACK"] == "new"


class Log(DefaultCallbacks):
    def on_train_result(self, *, algorithm, result, **info):
        result.update(work({}, result["training_iteration"], 0), data=algorithm.config.env_config["data"])


# Only this process knows the id, which plain Ray's env runners would fail on.
gymnasium.register("Brief-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=10)
config = PPOConfig().environment("Brief-v0", env_config={"data": "old place"}).callbacks(Log)
tune.register_env("brief", lambda config: gymnasium.make("Brief-v0"))
config.environment("brief").training(train_batch_size=64)
if hasattr(config, "api_stack"):
    config.api_stack(enable_rl_module_and_learner=NEW, enable_env_runner_and_connector_v2=NEW)
    config.env_runners(num_env_runners=1).training(minibatch_size=64, num_epochs=1)
else:
    config.rollouts(num_rollout_workers=1).training(sgd_minibatch_size=64, num_sgd_iter=1)
start()
tuner("PPO", config, stop=15, checkpoints={"checkpoint_frequency": 1}, callbacks=[RegistryCallback()]).fit()
