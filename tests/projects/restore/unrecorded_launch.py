"""Launches three trials with drawn values, without the callback."""

import os
import random

from ray import tune

from counting import api, count, tuner
from driver import start

os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = "0"
start()
space = {"x": tune.grid_search([1, 2, 3]), "steps": 6, "drawn": tune.sample_from(lambda _: random.random())}
sync = {"sync_config": api.SyncConfig(sync_period=0)}
tuner(count, space, callbacks=None, max_concurrent_trials=1, run=sync).fit()
