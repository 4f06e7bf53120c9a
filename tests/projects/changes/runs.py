"""Launches and resumes experiments by name."""

from ray import tune

from tune_resume import RegistryCallback, safe_restore

from counting import tuner
from driver import RESULTS, summary


def grid(*xs):
    return {"x": tune.grid_search(list(xs))}


def run(name, trainable, space, callbacks=(), run=None, **options):
    options = {"max_concurrent_trials": 1, "reuse_actors": True, **options}
    callbacks = [RegistryCallback(), *callbacks]
    return summary(
        tuner(trainable, space, callbacks=callbacks, run={"name": name, **(run or {})}, **options).fit()
    )


def again(name, **changes):
    return summary(safe_restore(RESULTS / name, **changes).fit())
