"""Tiny runs of RLlib whose carried state has every form, for either API stack.

The stored archives refer to the names in this file, and the stored loop runs it again, so leave it as it is.
"""

import hashlib
import json
import os
import random
import sqlite3
import threading
from pathlib import Path

import gymnasium
import numpy
import torch
import tree
from ray import tune
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig

import tune_resume

LAB = Path(os.environ["LAB"])
IS_NEW_STACK = hasattr(PPOConfig, "api_stack")
LAST_ITERATION = 9


def note(log, **facts):
    with open(LAB / f"{log}.jsonl", "a") as file:
        file.write(json.dumps(facts) + "\n")


note("imports", pid=os.getpid(), code=tune_resume.__file__)


def exact_sqrt(tensor):
    return torch.as_tensor(numpy.sqrt(tensor.detach().numpy()))


# Adam takes square roots, and MKL's last bit differs between CPUs whatever its settings.
torch.Tensor.sqrt = exact_sqrt


class Corridor(gymnasium.Env):
    """It gets longer as it is mastered, and comes back through its attributes."""

    observation_space = gymnasium.spaces.Box(-99.0, 99.0, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, config=None):
        self.offset = numpy.random.default_rng().random()
        self.length = 2
        self.wins = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.position = max(self.position + (1 if action else -1), 0)
        self.steps += 1
        is_won = self.position >= self.length
        self.wins += is_won
        self.length = 2 + self.wins // 4
        return self.observe(), is_won - 0.01 * self.noise(), is_won, self.steps >= 13, {}

    def noise(self):
        return random.random() + numpy.random.rand()

    def observe(self):
        return numpy.array([self.position + self.offset, self.np_random.random()], "float32")


class WithDatabase(Corridor):
    """Its position does not pickle, so it comes back through a replay of its episode."""

    def __init__(self, config=None):
        super().__init__(config)
        self.database = sqlite3.connect(":memory:", check_same_thread=False)
        self.database.execute("create table walker as select 0 as position")

    @property
    def position(self):
        return self.database.execute("select position from walker").fetchone()[0]

    @position.setter
    def position(self, value):
        self.database.execute("update walker set position = ?", (int(value),))

    def noise(self):
        return self.np_random.random()


class SavesItself(WithDatabase):
    """It comes back through its own methods."""

    def get_state(self):
        return self.position, self.steps, self.length, self.wins, self.offset

    def set_state(self, state):
        self.position, self.steps, self.length, self.wins, self.offset = state


class Witness(DefaultCallbacks):
    """Keeps a tensor, a lock and a large array, notes each iteration's outcome, and waits to be killed."""

    def on_train_result(self, *, algorithm, result, **_):
        if not hasattr(self, "memory"):
            self.memory = {"sum": torch.zeros(3), "lock": threading.Lock()}
            self.table = numpy.zeros(200_000)
        with self.memory["lock"]:
            self.memory["sum"] += torch.rand(3)
        self.table[algorithm.iteration] = random.random()
        episodes = result.get("env_runners", result)
        result["value"] = float(episodes.get("episode_return_mean", episodes.get("episode_reward_mean")))
        note(
            "outcomes",
            iteration=algorithm.iteration,
            value=result["value"],
            weights=digest(algorithm.get_weights()),
            callback=digest([self.memory["sum"], self.table]),
            loop=getattr(algorithm, "draws", None),
        )
        if os.environ.get("WAIT_AT") == str(algorithm.iteration):
            (LAB / "waiting").touch()
            threading.Event().wait()


def digest(arrays):
    data = b"".join(numpy.asarray(array).tobytes() for array in tree.flatten(arrays))
    return hashlib.sha256(data).hexdigest()[:16]


def small(config, env):
    tune.register_env("corridor", env)
    config.environment("corridor").framework("torch").callbacks(Witness).reporting(min_time_s_per_iteration=0)
    if IS_NEW_STACK:
        return config.rl_module(model_config={"fcnet_hiddens": [4]})
    config.rl_module(_enable_rl_module_api=False)
    return config.training(_enable_learner_api=False, model={"fcnet_hiddens": [4]})


def ppo(env):
    """PPO with a remote env runner."""
    config = small(PPOConfig(), env).training(train_batch_size=30, lr=0.01)
    if IS_NEW_STACK:
        return config.env_runners(num_env_runners=1).training(minibatch_size=15, num_epochs=2)
    return config.rollouts(num_rollout_workers=1).training(sgd_minibatch_size=15, num_sgd_iter=2)


def dqn():
    """DQN with a prioritized buffer, which is full before the last checkpoint."""
    config = small(DQNConfig(), Corridor).reporting(min_sample_timesteps_per_iteration=30)
    config.training(train_batch_size=8, hiddens=[4], num_steps_sampled_before_learning_starts=20)
    config.training(target_network_update_freq=70, lr=0.01)
    config.replay_buffer_config["capacity"] = 150
    config.rollout_fragment_length = 10
    return config
