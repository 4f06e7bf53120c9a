"""Two trials of 80 steps that keep only their newest checkpoint."""

from ray import tune

from tune_resume import RegistryCallback

from counting import count, tuner
from driver import start

start()
space = {"x": tune.grid_search([1, 2]), "steps": 80}
tuner(count, space, callbacks=[RegistryCallback()], checkpoints={"num_to_keep": 1}).fit()
