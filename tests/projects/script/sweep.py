"""An experiment without a name, and code after it. Arguments: the steps, and those between checkpoints."""

import os
import sys

import ray
from ray import tune
from walk import api, note, walk


class Counter(tune.Callback):
    results = 0

    def on_trial_result(self, **info):
        self.results += 1

    def get_state(self):
        return {"results": self.results}

    def set_state(self, state):
        self.results = state["results"]


note("drivers", os.getpid())
if "RAY_ADDRESS" not in os.environ:
    ray.init(num_cpus=2, include_dashboard=False)
counter = Counter()
space = {"seed": tune.grid_search([1, 2]), "steps": int(sys.argv[1]), "every": int(sys.argv[2])}
run_config = api.RunConfig(storage_path=os.environ["RESULTS"], callbacks=[counter], verbose=0)
tuner = tune.Tuner(walk, param_space=space, run_config=run_config)
tuner.fit()
values = [None if result.error else result.metrics["value"] for result in tuner.get_results()]
note("after", {"values": values, "results": counter.results})
if None in values:
    raise RuntimeError("a trial has failed")
