"""`tune.run` with logs to files, synced artifacts, a failing trial and a misspelt second stopping key."""

import os
from pathlib import Path

import probe
from ray import tune


def train(config):
    probe.observe(config["x"])
    Path("plot.txt").write_text("a curve")
    for step in range(1, 9):
        print("step", step)
        yield {"ratio": step / config["x"]}


analysis = tune.run(
    train,
    config={"x": tune.grid_search([0, 2])},
    stop={"training_iteration": 3, "time_total": 60},
    name="exp",
    storage_path=os.environ["RESULTS"],
    log_to_file=True,
    sync_config=tune.SyncConfig(sync_artifacts=True),
    trial_dirname_creator=lambda trial: f"x{trial.config['x']}",
    raise_on_failed_trial=False,
    callbacks=probe.callbacks(),
)
probe.finish(tune.ResultGrid(analysis))
