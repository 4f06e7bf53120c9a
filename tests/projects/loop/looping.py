"""A seeded hand-written loop that keeps variables on its algorithm, and notes each iteration."""

import json
import random
import time

import numpy
from cases import config_of
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from witness import weights_of

from driver import LAB


class Seeding(DefaultCallbacks):
    def on_algorithm_init(self, *, algorithm, **_):
        if hasattr(algorithm.local_replay_buffer, "rng"):  # RLlib's own seed does not reach it
            algorithm.local_replay_buffer.rng = numpy.random.default_rng(0)


def seeded(case, **changes):
    return config_of(case, **{"seed": 1, "callbacks": Seeding} | changes)


def loop(algorithm, name, end):
    """Train until iteration `end`, and return the outcome. It waits in the body where the lab says so."""
    if not hasattr(algorithm, "draws"):
        algorithm.draws = []
    while algorithm.iteration < end:
        algorithm.train()
        with open(LAB / f"{name}.notes", "a") as notes:
            print(json.dumps([algorithm.iteration, weights_of(algorithm)]), file=notes)
        while (LAB / f"hold-{name}-{algorithm.iteration}").exists():
            time.sleep(0.01)
        if (LAB / f"fail-{name}-{algorithm.iteration}").exists():
            raise ValueError("a bug in the body")
        algorithm.draws.append(random.random())
    return {"weights": weights_of(algorithm), "draws": algorithm.draws}
