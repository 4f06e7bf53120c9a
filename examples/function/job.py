"""One script for a job and for each of its retries: tune-resume run job.py STORAGE_URI"""

import sys

from descent import descend
from ray import tune

run_config = tune.RunConfig(name="descent", storage_path=sys.argv[1])
tune.Tuner(descend, param_space={"lr": tune.grid_search([0.05, 0.1])}, run_config=run_config).fit()
