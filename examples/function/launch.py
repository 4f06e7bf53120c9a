"""Tune a plain function: python launch.py [RESULTS_DIR]"""

import sys
from pathlib import Path

from descent import descend
from ray import tune

from tune_resume import RegistryCallback

results = Path(sys.argv[1] if len(sys.argv) > 1 else "~/ray_results").expanduser().resolve()
tune.Tuner(
    descend,
    param_space={"lr": tune.grid_search([0.05, 0.1])},
    tune_config=tune.TuneConfig(metric="loss", mode="min"),
    run_config=tune.RunConfig(
        name="function",
        storage_path=str(results),
        callbacks=[RegistryCallback()],  # the one added line
    ),
).fit()
