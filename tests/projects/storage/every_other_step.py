"""Two trials of eight steps with a checkpoint at every other."""

from ray import tune

from tune_resume import RegistryCallback

from counting import count, tuner
from driver import start

start()
space = {"x": tune.grid_search([1, 2]), "steps": 8, "every": 2}
tuner(count, space, callbacks=[RegistryCallback()], checkpoints={"num_to_keep": 1}).fit()
