"""Trials that log to the trackers which are named as arguments. The key is written right here."""

import os
import sys

from ray import tune

from tune_resume import RegistryCallback, resume_or_start

from counting import Counter, tuner
from driver import LAB, start

KEY = "0123456789abcdef0123456789abcdef01234567"

callbacks = [RegistryCallback()]
if "mlflow" in sys.argv:
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    uri = "sqlite:///mlflow.db" if "relative" in sys.argv else f"sqlite:///{LAB}/mlflow.db"
    callbacks.append(MLflowLoggerCallback(uri, experiment_name="sweep", tracking_token=KEY[::-1]))
if "wandb" in sys.argv:
    from ray.air.integrations.wandb import WandbLoggerCallback

    callbacks.append(WandbLoggerCallback(project="sweep", api_key=KEY, dir=str(LAB)))

start()
space = {"x": tune.grid_search([int(x) for x in os.environ["XS"]]), "label": "old", "thing": object()}
new = tuner(Counter, space, callbacks=callbacks, stop=9, checkpoints={"checkpoint_frequency": 3})
resume_or_start(new).fit()
