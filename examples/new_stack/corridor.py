"""A corridor to walk down, and a small RLModule to do it."""

import gymnasium as gym
import numpy as np
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn


class Corridor(gym.Env):
    def __init__(self, config=None):
        self.length = (config or {}).get("length", 8)
        self.observation_space = gym.spaces.Box(0.0, self.length, (1,), np.float32)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        self.position = max(self.position + (1 if action else -1), 0)
        arrived = self.position == self.length
        reward = self.position / self.length - 1
        return np.array([self.position], np.float32), reward, arrived, self.time == 40, {}


class Walker(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        size = self.model_config["size"]
        self.body = nn.Sequential(nn.Linear(self.observation_space.shape[0], size), nn.Tanh())
        self.logits = nn.Linear(size, int(self.action_space.n))
        self.value = nn.Linear(size, 1)

    def _forward(self, batch, **kwargs):
        return {Columns.ACTION_DIST_INPUTS: self.logits(self.body(batch[Columns.OBS]))}

    def compute_values(self, batch, embeddings=None):
        return self.value(self.body(batch[Columns.OBS])).squeeze(-1)
