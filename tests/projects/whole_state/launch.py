"""Runs one trial for each of the cases in its arguments, which are of one algorithm."""

import sys

from cases import config_of
from ray import train, tune

from tune_resume import RegistryCallback

from driver import RESULTS, start


class EachCase(tune.search.Searcher):
    def __init__(self, names):
        super().__init__()
        self.configs = [config_of(name).to_dict() for name in names]

    def suggest(self, trial_id):
        return self.configs.pop(0)

    def on_trial_complete(self, *_, **__):
        pass


start(num_cpus=64)
names, air = sys.argv[1:], tune if hasattr(tune, "RunConfig") else train
run = air.RunConfig(
    name="exp",
    storage_path=str(RESULTS),
    stop={"training_iteration": 8},
    checkpoint_config=air.CheckpointConfig(checkpoint_frequency=3, num_to_keep=1),
    callbacks=[RegistryCallback()],
    verbose=0,
)
search = tune.TuneConfig(
    search_alg=EachCase(names), num_samples=len(names), trial_dirname_creator=lambda t: t.config["case"]
)
tune.Tuner(names[0].split()[0], run_config=run, tune_config=search).fit()
