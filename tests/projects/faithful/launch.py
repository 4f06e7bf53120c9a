"""Sets variables before and after Ray starts, and launches the awkward trials."""

import itertools
import os
from pathlib import Path

import trials
from ray import tune

from tune_resume import RegistryCallback

from counting import Counter, tuner
from driver import start

os.environ.update(SCALE="4", MODE="fast", API_TOKEN="".join(reversed("3retnuh")), CUDA_VISIBLE_DEVICES="7")
os.environ.pop("DROPPED")
start(runtime_env={"env_vars": {"FROM_JOB": "0.5"}})
os.environ["LATE"] = "1"

keep = {"checkpoint_frequency": 1, "num_to_keep": 1}
callbacks = [RegistryCallback(), trials.SlowCopy()]
tuner(Counter, {"x": 9}, stop=8, checkpoints=keep, callbacks=callbacks, run={"name": "original"}).fit()
Path(os.environ["LAB"], "hold-4").touch()

seeds = itertools.count()
space = {
    "x": tune.grid_search([1, 2, 3, 4, 5, 6]),
    "seed": tune.sample_from(lambda _: next(seeds)),
    "weights": {0: 1.0},
    "pause": 0.3,
}
trainable = tune.with_resources(trials.train, {"cpu": 0.25})
tuner(trainable, space, stop=trials.Types(), callbacks=[RegistryCallback()], max_concurrent_trials=5).fit()
