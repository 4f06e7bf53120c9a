"""Run one case under Tune."""

import sys

import recipes
from ray import tune

from tune_resume import RegistryCallback

from driver import RESULTS, start

start(num_cpus=16)
config = recipes.config_of(sys.argv[1])
run = tune.RunConfig(
    name="exp",
    storage_path=str(RESULTS),
    stop={"training_iteration": recipes.LAST},
    checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=recipes.SAVED_AT),
    callbacks=[RegistryCallback()],
    verbose=0,
)
tune.Tuner(config.algo_class, param_space=config, run_config=run).fit()
