"""Trains the case in its argument for eight iterations. Nothing is searched, so a resume may change all."""

import sys

from cases import config_of
from ray import tune

from tune_resume import RegistryCallback

from driver import RESULTS, start

start(num_cpus=64)
name = sys.argv[1]
run = tune.RunConfig(
    name="exp",
    storage_path=str(RESULTS),
    stop={"training_iteration": 8},
    callbacks=[RegistryCallback()],
    verbose=0,
)
search = tune.TuneConfig(trial_dirname_creator=lambda _: name)
tune.Tuner(name.split()[0], param_space=config_of(name).to_dict(), run_config=run, tune_config=search).fit()
