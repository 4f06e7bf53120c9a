"""Four trials on storage whose writes take so long that the journal is written in the background."""

from ray import tune
from slow_storage import slow_disk

from tune_resume import RegistryCallback

from counting import count, tuner
from driver import start

start()
space = {"x": tune.grid_search([1, 2, 3, 4]), "steps": 8}
trainable, run = tune.with_resources(count, {"cpu": 0.5}), {"storage_filesystem": slow_disk()}
tuner(trainable, space, callbacks=[RegistryCallback()], checkpoints={"num_to_keep": 1}, run=run).fit()
