"""Runs a trial for each case of a module: launch.py MODULE CASE... It is plain Ray if PLAIN is set."""

import importlib
import os
import sys

from ray import tune

from tune_resume import RegistryCallback

from driver import RESULTS, start

module, *cases = sys.argv[1:]
is_plain = "PLAIN" in os.environ
start(num_cpus=2 if is_plain else 32)
tune.Tuner(
    importlib.import_module(module).fit,
    param_space={"case": tune.grid_search(cases), "storage": str(RESULTS / "train")},
    tune_config=tune.TuneConfig(
        metric="loss", mode="min", reuse_actors=is_plain, trial_dirname_creator=lambda t: t.config["case"]
    ),
    run_config=tune.RunConfig(
        name="plain" if is_plain else "exp",
        storage_path=str(RESULTS),
        callbacks=[] if is_plain else [RegistryCallback()],
    ),
).fit()
