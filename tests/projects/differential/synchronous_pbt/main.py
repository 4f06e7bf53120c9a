"""Synchronous PBT over a function with checkpoints."""

import random
import tempfile
from pathlib import Path

import probe
import ray
from ray import tune
from ray.tune.schedulers import PopulationBasedTraining


def train(config):
    value = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            value = float(Path(folder, "value").read_text())
    else:
        probe.observe(config["rate"])
    while True:
        value += config["rate"]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "value").write_text(str(value))
            tune.report({"value": value}, checkpoint=tune.Checkpoint.from_directory(folder))


ray.init(num_cpus=1)  # one trial at a time, or which is paused with a checkpoint depends on a race
random.seed(0)
scheduler = PopulationBasedTraining(
    "training_iteration",
    perturbation_interval=2,
    quantile_fraction=0.5,
    synch=True,
    custom_explore_fn=lambda config: {"rate": config["rate"] + 1},
)
tuner = tune.Tuner(
    train,
    param_space={"rate": tune.grid_search([1, 5])},
    tune_config=tune.TuneConfig(metric="value", mode="max", scheduler=scheduler),
    run_config=probe.run_config(stop={"training_iteration": 4}),
)
probe.finish(tuner.fit())
