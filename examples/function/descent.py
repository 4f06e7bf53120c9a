"""Gradient descent on a parabola, as a function that Tune can checkpoint."""

import json
import tempfile
import time
from pathlib import Path

from ray import tune


def descend(config):
    state = {"step": 0, "x": 10.0}
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            state = json.loads(Path(folder, "state.json").read_text())

    while state["step"] < 10:
        time.sleep(0.3)  # long enough to press Ctrl-C
        state = {"step": state["step"] + 1, "x": state["x"] - config["lr"] * 2 * state["x"]}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state.json").write_text(json.dumps(state))
            tune.report({"loss": state["x"] ** 2}, checkpoint=tune.Checkpoint.from_directory(folder))
