"""Runs a case inside a function, which saves and loads its algorithm with RLlib's own calls."""

import sys
import tempfile
from pathlib import Path

from cases import config_of
from ray.rllib.algorithms import Algorithm
from runs import air, fit

from driver import start

CASE, WAY = sys.argv[1:]


def loaded(checkpoint, config):
    with checkpoint.as_directory() as folder:
        if WAY == "from_checkpoint":
            return Algorithm.from_checkpoint(f"{folder}/agent")
        algorithm = config.build()
        algorithm.restore(f"{folder}/agent")
        return algorithm


def train(_):
    checkpoint = air.get_checkpoint()
    config = config_of(CASE)  # which also registers its env
    algorithm = loaded(checkpoint, config) if checkpoint else config.build()
    while algorithm.iteration < 6:
        algorithm.train()
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "agent").mkdir()
            algorithm.save(f"{folder}/agent")
            air.report({}, checkpoint=air.Checkpoint.from_directory(folder))


start()
fit(train, {}, stop=100, keep=1, is_function=True)
