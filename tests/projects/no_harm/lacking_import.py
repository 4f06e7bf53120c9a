"""Launches on a Ray that lacks a class which tune_resume imports."""

import os

import ray
from ray import tune
from ray.tune import registry

from driver import answer

del registry._ParameterRegistry
from tune_resume import RegistryCallback, UnsupportedRay, safe_restore  # noqa: E402

ray.init(num_cpus=1, include_dashboard=False)
analysis = tune.run(
    lambda config: {"value": 1}, storage_path=os.environ["RESULTS"], callbacks=[RegistryCallback()]
)
try:
    safe_restore(os.environ["EXP"])
except UnsupportedRay as error:
    answer([analysis.trials[0].last_result["value"], str(error)])
