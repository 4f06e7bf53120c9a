"""A module that registers an env and reads its GPU as it is imported. Another env is never used."""

import functools

import gymnasium
import probe
import ray
import unused
from corridor import train
from ray import tune

gymnasium.register("Unused-v0", entry_point=functools.partial(unused.Maze))
ray.init(num_cpus=2, num_gpus=1)  # Ray only counts it
probe.finish(
    tune.Tuner(tune.with_resources(train, {"cpu": 1, "gpu": 1}), run_config=probe.run_config()).fit()
)
