"""Tune a function that has no checkpoint code: python launch.py [RESULTS_DIR]"""

import sys
from pathlib import Path

from classifier import train
from ray import tune

from tune_resume import RegistryCallback

results = Path(sys.argv[1] if len(sys.argv) > 1 else "~/ray_results").expanduser().resolve()
tune.Tuner(
    train,
    param_space={"lr": tune.grid_search([0.003, 0.01]), "epochs": 10},
    tune_config=tune.TuneConfig(metric="loss", mode="min"),
    run_config=tune.RunConfig(
        name="resumable",
        storage_path=str(results),
        callbacks=[RegistryCallback()],
    ),
).fit()
