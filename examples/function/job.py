"""One script for a job and for each of its retries: python job.py STORAGE_URI"""

import sys

from descent import descend
from ray import tune

from tune_resume import resume_or_start

tuner = tune.Tuner(
    descend,
    param_space={"lr": tune.grid_search([0.05, 0.1])},
    run_config=tune.RunConfig(name="descent", storage_path=sys.argv[1]),
)
results = resume_or_start(tuner, resume_errored=True).fit()
# A lost node fails its trials but not the script, and only a job that fails is retried.
sys.exit(1 if results.errors else 0)
