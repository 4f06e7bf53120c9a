"""Trains the case in its argument for eight iterations. Nothing is searched, so a resume may change all."""

import sys

from cases import config_of
from ray import tune
from runs import fit

from driver import start

start(num_cpus=64)
name = sys.argv[1]
search = tune.TuneConfig(trial_dirname_creator=lambda _: name)
fit(name.split()[0], config_of(name).to_dict(), stop=8, tune_config=search)
