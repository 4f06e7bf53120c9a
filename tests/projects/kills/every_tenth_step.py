"""A trial of 30 steps with a checkpoint at every tenth."""

import os

from tune_resume import RegistryCallback

from counting import Counter, tuner
from driver import start

os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = "0"
start()
every_ten = {"checkpoint_frequency": 10}
tuner(Counter, {"x": 1}, stop=30, callbacks=[RegistryCallback()], checkpoints=every_ten).fit()
