"""`sample_from` draws from a generator, and random search from the seeded global one."""

import random

import numpy
import probe
from ray import tune


def train(config):
    probe.observe("trial")
    return {"sum": config["seed"] + config["rate"] + config["noise"]}


numpy.random.seed(0)
random.seed(0)
seeds = (10 * n for n in range(1, 100))
space = {
    "seed": tune.sample_from(lambda _: next(seeds)),
    "rate": tune.loguniform(1e-3, 1),
    "noise": tune.sample_from(lambda _: random.random()),
}
search = tune.TuneConfig(num_samples=3, max_concurrent_trials=1, reuse_actors=True)
probe.finish(tune.Tuner(train, param_space=space, tune_config=search, run_config=probe.run_config()).fit())
