"""Trains a recurrent PPO for two iterations, for each kind of config in KINDS."""

import os

import project
from ray import tune

from tune_resume import RegistryCallback


class Report(project.Digests):
    def on_train_result(self, *, algorithm, result, **kwargs):
        super().on_train_result(algorithm=algorithm, result=result)
        agent = "right" if algorithm.config.env == "pair" else None
        result["mean"] = str(project.filter_mean(project.local_runner(algorithm), agent))


project.register()
for kind in os.environ["KINDS"].split():
    tune.run(
        project.OwnPPO,
        config=project.make_config(kind, recurrent=True).callbacks(Report),
        name=kind,
        storage_path=os.environ["RESULTS"],
        stop={"training_iteration": 2},
        checkpoint_freq=1,
        callbacks=[RegistryCallback()],
    )
