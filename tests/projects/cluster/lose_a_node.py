"""Launches from source that only the driver has, and replaces the worker node at step 4."""

import os
import sys
from pathlib import Path

from ray import tune

from tune_resume import RegistryCallback, artifact

from driver import LAB
from nodes import start_cluster

cluster, doomed = start_cluster("first")
sys.path.insert(0, str(LAB / "driver only"))  # Ray does not give its workers this folder
from counting import count, tuner  # noqa: E402


def train(config):
    count({**config, "scale": int(Path(config["file"]).read_text())})


class ReplaceTheNode(tune.Callback):
    def on_step_end(self, **info):
        main, log = sys.modules["__main__"], LAB / "steps.jsonl"
        if hasattr(main, "doomed") and log.exists() and '"step": 4' in log.read_text():
            main.cluster.remove_node(vars(main).pop("doomed"), allow_graceful=False)
            os.environ["TUNE_RESUME_CACHE"] = str(LAB / "first-replacement")
            main.cluster.add_node(num_cpus=1)


space = {"x": tune.grid_search([1, 2]), "file": artifact(LAB / "scale.txt"), "steps": 6}
tuner(train, space, callbacks=[RegistryCallback(), ReplaceTheNode()], max_concurrent_trials=1).fit()
