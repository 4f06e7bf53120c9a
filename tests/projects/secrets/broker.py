"""An env that gets a key from its creator, and keeps it in things that it makes as it trains."""

import os
import time
import zlib
from pathlib import Path

import gymnasium
import numpy


class Broker(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, key):
        self.key = key
        self.steps = 0

    def reset(self, *, seed=None, options=None):
        if not self.steps:
            self.session = {"Authorization": f"Bearer {self.key}"}
            self.log = ["." * (1 << 20), self.key]
        return numpy.zeros(1, "f4"), {}

    def step(self, action):
        self.steps += 1
        lab = Path(os.environ["LAB"])
        held = f"{self.key} {self.session['Authorization']} {self.log[1]}"
        with open(lab / "held.txt", "a") as notes:
            notes.write(f"{self.steps} {zlib.crc32(held.encode())}\n")
        while self.steps == 40 and (lab / "hold").exists():
            time.sleep(0.01)
        return numpy.zeros(1, "f4"), 0.0, self.steps % 10 == 0, False, {}
