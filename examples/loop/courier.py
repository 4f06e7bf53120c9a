"""A courier on a ring road, whose observation is a tuple, and a model with an input for each of its parts."""

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn

STOPS = 6


class RingRoad(gym.Env):
    """Observes the fuel that is left and how many stops ahead the next address is. Drives on, or back."""

    observation_space = gym.spaces.Tuple((gym.spaces.Box(0.0, 1.0, (1,)), gym.spaces.Discrete(STOPS)))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config=None):
        self.tank = (config or {}).get("tank", 20)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.fuel, self.ahead = self.tank, self.np_random.integers(1, STOPS)
        return self.observe(), {}

    def step(self, action):
        self.fuel, self.ahead = self.fuel - 1, (self.ahead + (-1 if action else 1)) % STOPS
        if has_delivered := self.ahead == 0:
            self.ahead = self.np_random.integers(1, STOPS)
        return self.observe(), float(has_delivered), self.fuel == 0, False, {}

    def observe(self):
        return np.array([self.fuel / self.tank], np.float32), self.ahead


class Courier(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        size = self.model_config["size"]
        self.gauge, self.map = nn.Linear(1, size), nn.Embedding(STOPS, size)
        self.logits, self.value = nn.Linear(size, 2), nn.Linear(size, 1)

    def features(self, batch):
        fuel, ahead = batch[Columns.OBS]
        return torch.tanh(self.gauge(fuel) + self.map(ahead.long()))

    def _forward(self, batch, **kwargs):
        return {Columns.ACTION_DIST_INPUTS: self.logits(self.features(batch))}

    def compute_values(self, batch, embeddings=None):
        return self.value(self.features(batch)).squeeze(-1)
