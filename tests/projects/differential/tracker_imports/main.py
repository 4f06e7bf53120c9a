"""Imports MLflow and W&B, whose modules are lazy or not modules at all."""

import sys

import probe
from ray import tune
from training import train

# Tune itself imports parts of W&B as soon as there is any callback.
results = tune.Tuner(train, run_config=probe.run_config(callbacks=[tune.Callback()])).fit()
probe.observe("driver", woken=sorted(name for name in sys.modules if name.startswith(("mlflow", "wandb"))))
probe.finish(results)
