"""Launches a trial that keeps only its newest checkpoint, without the callback."""

import os

from counting import Counter, tuner
from driver import start

start()
newest_only = {"checkpoint_frequency": 1, "num_to_keep": 1}
os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = "0"
tuner(Counter, {"x": 1}, stop=9, checkpoints=newest_only, callbacks=None).fit()
