"""Two trials of Optuna's under a callback with state."""

from listeners import Tally
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from tune_resume import RegistryCallback

from counting import Counter, tuner
from driver import start

start()
tuner(
    Counter,
    {"x": tune.randint(1, 10**6)},
    callbacks=[RegistryCallback(), Tally()],
    stop=9,
    checkpoints={"checkpoint_frequency": 3},
    search_alg=OptunaSearch(seed=0),
    num_samples=2,
    max_concurrent_trials=2,
).fit()
