"""Resume the experiment from its path alone, and print each trial's last result."""

import json
import os

import ray

from tune_resume import safe_restore

ray.init(num_cpus=2, include_dashboard=False)
results = safe_restore(os.environ["EXP"]).fit()
assert not results.errors, results.errors
print("\nANSWER", json.dumps([[r.metrics["training_iteration"], r.metrics["value"]] for r in results]))
