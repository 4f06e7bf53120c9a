"""Uses tune_resume through the Ray Client server whose address is in argv."""

import os
import sys

import ray
from ray import tune

from tune_resume import RegistryCallback, safe_restore

from driver import EXP, answer, refusal

made_before = RegistryCallback(strict=True)
ray.init(sys.argv[1])


def fit(callback):
    run = tune.RunConfig(storage_path=os.environ["RESULTS"], callbacks=[callback])
    return tune.Tuner(lambda config: {"value": 1}, run_config=run).fit()[0].metrics["value"]


refusals = [refusal(RegistryCallback, strict=True), refusal(safe_restore, EXP), refusal(fit, made_before)]
answer([fit(RegistryCallback()), refusals])
