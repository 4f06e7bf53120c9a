"""A random walk as a class and as a function. Each uses a global generator and one of its own."""

import pickle
import random
import tempfile
from pathlib import Path

import numpy
from ray import tune

from counting import api


class Walk(tune.Trainable):
    def setup(self, config):
        random.seed(0)
        self.value, self.own = 0.0, numpy.random.default_rng(0)

    def step(self):
        self.value += self.config["lr"] * random.random()
        return {"value": self.value, "own": self.own.random(), "peak": -abs(self.iteration - 2)}

    def save_checkpoint(self, folder):
        return {"state": (self.value, self.own)}

    def load_checkpoint(self, saved):
        self.value, self.own = saved["state"]


def walk(config, stride):
    random.seed(0)
    step, value, own = 0, 0.0, numpy.random.default_rng(0)
    if checkpoint := api.get_checkpoint():
        with checkpoint.as_directory() as folder:
            step, value, own, state = pickle.loads(Path(folder, "state.pkl").read_bytes())
        random.setstate(state)
    while True:
        step, value = step + 1, value + config["lr"] * random.random() * stride
        result = {"value": value, "own": own.random(), "peak": -abs(step - 3)}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state.pkl").write_bytes(pickle.dumps((step, value, own, random.getstate())))
            api.report(result, checkpoint=api.Checkpoint.from_directory(folder))
