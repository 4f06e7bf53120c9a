"""A trial of five steps with a checkpoint at each."""

from tune_resume import RegistryCallback

from counting import Counter, tuner
from driver import start

start()
tuner(
    Counter, {"x": 1}, stop=5, checkpoints={"checkpoint_frequency": 1}, callbacks=[RegistryCallback()]
).fit()
