import functools
import os
import warnings

import gymnasium
import probe

AT_IMPORT = {name: os.environ.get(name) for name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")}


class Corridor(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length):
        self.length = length


with warnings.catch_warnings(record=True) as WARNINGS:
    gymnasium.register("Corridor-v0", entry_point=functools.partial(Corridor, length=5))


def train(config):
    probe.observe("trial", at_import=AT_IMPORT, warnings=WARNINGS)
    return {"length": gymnasium.make("Corridor-v0").unwrapped.length}
