"""Under each searcher and scheduler, one trial is forked and taken back, and both go on to the end."""

from ray import tune
from ray.tune import schedulers
from ray.tune.search.optuna import OptunaSearch

from tune_resume import RegistryCallback, fork, safe_restore

from counting import Counter, tuner
from driver import RESULTS, answer, start

PBT = {"perturbation_interval": 2, "hyperparam_mutations": {"x": [1, 2, 3]}, "synch": True}
SEARCHES = {
    "asha": {"scheduler": schedulers.ASHAScheduler(max_t=6), "search_alg": OptunaSearch(seed=0)},
    "hyperband": {"scheduler": schedulers.HyperBandScheduler(max_t=6)},
    "pbt": {"scheduler": schedulers.PopulationBasedTraining("training_iteration", **PBT)},
}

start()
seen = {}
for name, search in SEARCHES.items():
    path, options = RESULTS / name, {"checkpoints": {"checkpoint_frequency": 1}, "run": {"name": name}}
    space, callbacks = {"x": tune.uniform(1, 3)}, [RegistryCallback()]
    tuner(Counter, space, callbacks=callbacks, stop=6, num_samples=3, **options, **search).fit()
    forked = safe_restore(fork(path, RESULTS / f"{name}-fork", checkpoint=1)).fit()
    rewound = safe_restore(path, checkpoint=1).fit()
    ends = ([r.metrics["training_iteration"] for r in grid if not r.error] for grid in (forked, rewound))
    seen[name] = list(ends)
answer(seen)
