"""Tune a Ray Train run with two workers: python launch.py [RESULTS_DIR]"""

import sys
from pathlib import Path

from ray import tune
from regression import fit

from tune_resume import RegistryCallback

results = Path(sys.argv[1] if len(sys.argv) > 1 else "~/ray_results").expanduser().resolve()
tune.Tuner(
    fit,
    param_space={"lr": tune.grid_search([0.01, 0.03])},
    tune_config=tune.TuneConfig(metric="loss", mode="min", max_concurrent_trials=1),
    run_config=tune.RunConfig(
        name="supervised",
        storage_path=str(results),
        callbacks=[RegistryCallback()],  # the one added line
    ),
).fit()
