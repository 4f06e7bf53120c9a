"""Four trials, one at a time, each with a value that is drawn at random."""

import random

from ray import tune

from tune_resume import RegistryCallback

from counting import count, tuner
from driver import start

start()
space = {
    "x": tune.grid_search([1, 2, 3, 4]),
    "steps": 8,
    "drawn": tune.sample_from(lambda _: random.random()),
}
tuner(count, space, callbacks=[RegistryCallback()], max_concurrent_trials=1).fit()
