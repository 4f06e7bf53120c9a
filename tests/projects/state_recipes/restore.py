"""Resumes the algorithms of `recipes` under the callback, on the API stack in STACK.

With --buffer it also tries DQN's replay buffer.
"""

import os
import sys

import gymnasium as gym
from ray import train, tune
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from recipes import DQN, BufferedDQN, CurriculumPPO

from tune_resume import RegistryCallback, safe_restore

from driver import RESULTS, answer, start

NEW = os.environ["STACK"] == "new"


class Levels(gym.Env):
    observation_space, action_space, task = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2), 0

    def __init__(self, config):
        pass

    def set_task(self, task):
        self.task = task

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 10.0 + self.task, True, False, {}


def on_stack(config, runners):
    config.environment(Levels).framework("torch").reporting(min_sample_timesteps_per_iteration=128)
    if hasattr(config, "api_stack"):
        config.api_stack(enable_rl_module_and_learner=NEW, enable_env_runner_and_connector_v2=NEW)
    return config.update_from_dict({"num_workers": runners, "rollout_fragment_length": 64})


class Sized(BufferedDQN if NEW else DQN):
    def step(self):
        return {**super().step(), "size": len(self.local_replay_buffer)}


def resumed(trainable, config, iterations):
    air, name = tune if hasattr(tune, "RunConfig") else train, trainable.__name__
    stop, callbacks = {"training_iteration": iterations}, [RegistryCallback()]
    run = air.RunConfig(name=name, storage_path=str(RESULTS), stop=stop, callbacks=callbacks)
    tune.Tuner(trainable, param_space=config, run_config=run).fit()
    return safe_restore(RESULTS / name, stop={"training_iteration": iterations + 1}).fit()[0].metrics


start()
if "--buffer" in sys.argv:
    config = on_stack(DQNConfig(), 0).reporting(min_time_s_per_iteration=0)
    config.training(num_steps_sampled_before_learning_starts=100, store_buffer_in_checkpoints=True)
    assert resumed(Sized, config, 1)["size"] == 256

result = resumed(
    CurriculumPPO, on_stack(PPOConfig(), int(NEW)).training(train_batch_size=128, num_sgd_iter=1), 2
)
found = result.get("env_runners", result)
answer({"task": result["task"], "paid": found.get("episode_return_max", found.get("episode_reward_max"))})
