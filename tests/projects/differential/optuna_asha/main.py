"""A seeded Optuna study under ASHA, with reused actors."""

import probe
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch


def train(config):
    probe.observe("trial")
    for step in range(1, 9):
        tune.report({"loss": config["x"] ** 2 / step})


search = tune.TuneConfig(
    metric="loss",
    mode="min",
    search_alg=OptunaSearch(seed=0),
    scheduler=ASHAScheduler(max_t=8, reduction_factor=2),
    num_samples=6,
    max_concurrent_trials=1,
    reuse_actors=True,
)
tuner = tune.Tuner(
    train, param_space={"x": tune.uniform(-1, 1)}, tune_config=search, run_config=probe.run_config()
)
probe.finish(tuner.fit())
