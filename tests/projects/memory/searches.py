"""Runs an experiment for each searcher, scheduler and stopper, and copies each in mid-run."""

import numpy
import optuna
from ray import tune
from ray.tune.schedulers import (
    ASHAScheduler,
    FIFOScheduler,
    HyperBandScheduler,
    MedianStoppingRule,
    PopulationBasedTraining,
)
from ray.tune.search import ConcurrencyLimiter
from ray.tune.search.optuna import OptunaSearch
from ray.tune.stopper import MaximumIterationStopper

from tune_resume import RegistryCallback

from counting import CopyAt, Counter, count, tuner
from driver import answer, start, summary


class StopsEveryThird(FIFOScheduler):
    seen = 0

    def on_trial_result(self, controller, trial, result):
        self.seen += result["training_iteration"] == 1
        return self.STOP if self.seen % 3 == 0 else self.CONTINUE


def run(name, copy_at, trainable, space, **options):
    callbacks = [RegistryCallback(), CopyAt(copy_at)]
    options = {"max_concurrent_trials": 1, "reuse_actors": True, **options}
    return summary(tuner(trainable, space, callbacks=callbacks, run={"name": name}, **options).fit())


def grid(*xs):
    return {"x": tune.grid_search(list(xs))}


start()
every_step = {"checkpoint_frequency": 1}
numpy.random.seed(7)
tpe = OptunaSearch(sampler=optuna.samplers.TPESampler(seed=1, n_startup_trials=2))
runs = {
    "random": run("random", 5, count, {"x": tune.randint(0, 10**6), "steps": 2}, num_samples=6),
    "optuna": run(
        "optuna",
        7,
        count,
        {"x": tune.uniform(0, 1), "steps": 2},
        num_samples=7,
        search_alg=ConcurrencyLimiter(tpe, 1),
        max_concurrent_trials=None,
    ),
    "asha": run(
        "asha",
        30,
        count,
        grid(5, 9, 1, 7, 10, 2),
        scheduler=ASHAScheduler(max_t=20, grace_period=2, reduction_factor=2),
    ),
    "median": run(
        "median",
        15,
        Counter,
        grid(5, 9, 7, 1, 10, 2),
        stop=6,
        checkpoints={"checkpoint_frequency": 2},
        scheduler=MedianStoppingRule(
            "training_iteration", grace_period=2, min_samples_required=2, min_time_slice=99
        ),
    ),
    "own": run(
        "own", 5, Counter, grid(1, 2, 3, 4, 5, 6), stop=3, checkpoints=every_step, scheduler=StopsEveryThird()
    ),
    "stopper": run(
        "stopper",
        5,
        Counter,
        grid(1),
        stop=MaximumIterationStopper(8),
        checkpoints={"checkpoint_frequency": 3},
    ),
    "hyperband": run(
        "hyperband",
        8,
        Counter,
        grid(4, 9, 1, 7, 3, 8, 2, 6, 5),
        max_concurrent_trials=None,
        scheduler=HyperBandScheduler(max_t=9, reduction_factor=3),
    ),
    "pbt": run(
        "pbt",
        13,
        Counter,
        grid(1, 5),
        stop=12,
        max_concurrent_trials=None,
        scheduler=PopulationBasedTraining(
            "training_iteration",
            perturbation_interval=3,
            quantile_fraction=0.5,
            synch=True,
            custom_explore_fn=lambda config: {**config, "x": config["x"] + 1},
        ),
    ),
    "async pbt": run(
        "async pbt",
        20,
        count,
        {**grid(1, 5, 9), "steps": 14, "pause": 0.02},
        max_concurrent_trials=None,
        scheduler=PopulationBasedTraining(
            "training_iteration",
            perturbation_interval=2,
            quantile_fraction=0.5,
            hyperparam_mutations={"x": [2, 4, 8]},
        ),
    ),
}
answer(runs)
