"""Restores the algorithms of `recipes`, which the test takes from the manual, on the API stack in STACK.

With --buffer it also tries DQN's replay buffer.
"""

import os
import sys
import tempfile

import gymnasium as gym
import ray
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from recipes import DQN, BufferedDQN, CurriculumPPO, store_buffer

from driver import answer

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


def restored(trainable, config, iterations):
    first = trainable(config.copy())
    for _ in range(iterations):
        first.train()
    checkpoint = first.save(tempfile.mkdtemp(dir=os.environ["LAB"]))
    first.stop()
    second = trainable(config.copy())
    second.restore(checkpoint)
    return second


ray.init(num_cpus=1, include_dashboard=False)
if "--buffer" in sys.argv:
    config = on_stack(DQNConfig(), 0).training(num_steps_sampled_before_learning_starts=100)
    if NEW:
        store_buffer(config)  # Which this stack ignores.
    lost = len(restored(DQN, config, 1).local_replay_buffer)
    store_buffer(config)
    algorithm = restored(BufferedDQN if NEW else DQN, config, 1)
    kept = len(algorithm.local_replay_buffer)
    algorithm.train()
    assert (lost, kept, len(algorithm.local_replay_buffer)) == (0, 128, 256), (lost, kept)

config = on_stack(PPOConfig(), int(NEW)).training(train_batch_size=128, num_sgd_iter=1)
result = restored(CurriculumPPO, config, 2).train()
found = result.get("env_runners", result)
answer({"task": result["task"], "paid": found.get("episode_return_max", found.get("episode_reward_max"))})
