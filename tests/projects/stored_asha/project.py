"""A counter that ASHA tunes. The stored archives refer to the names in this file, so keep them."""

import json
import os
import time
from pathlib import Path

from ray import tune

import tune_resume

LAB = Path(os.environ["LAB"])


def note(log, **facts):
    with open(LAB / f"{log}.jsonl", "a") as file:
        file.write(json.dumps(facts) + "\n")


note("imports", pid=os.getpid(), code=tune_resume.__file__)


class Trainable(tune.Trainable):
    """Each step adds `x` to a value that only the checkpoint holds."""

    def setup(self, config):
        self.value = 0

    def step(self):
        x, step = self.config["x"], self.iteration + 1
        note("steps", x=x, step=step)
        if os.environ.get("WAIT_AT") == f"{x}:{step}":
            (LAB / "waiting").touch()
            time.sleep(3600)
        self.value += x
        return {"x": x, "value": self.value}

    def save_checkpoint(self, folder):
        Path(folder, "value.txt").write_text(str(self.value))

    def load_checkpoint(self, folder):
        self.value = int(Path(folder, "value.txt").read_text())


def register():
    tune.register_env("unused", lambda config: None)


def param_space():
    """ASHA stops the last two trials at step 4 only if it remembers the first."""
    return {"x": tune.grid_search([3, 1, 2])}
