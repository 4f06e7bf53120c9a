"""Rehearses the resume of the trainables that the arguments name, on a Ray that is running."""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

import ray
from ray import train, tune

from tune_resume import ResumeError, check

from driver import answer, start

api = tune if hasattr(tune, "RunConfig") else train  # Ray 2.8 has these in ray.train


def walk(config):
    step = 0
    if config.get("loads", True) and (checkpoint := api.get_checkpoint()):
        step = int(Path(checkpoint.path, "step").read_text())
    print("noise from the trial")
    while (step := step + 1) <= config.get("steps", 10**9):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "step").write_text(str(step))
            is_due = step % config.get("every", 1) == 0
            result = {"loss": 1 / step, "step": step} if config["x"] else {}
            if config.get("timed"):
                result["seconds"] = time.time()
            api.report(result, checkpoint=api.Checkpoint.from_directory(folder) if is_due else None)


class Unloaded(tune.Trainable):
    def setup(self, config):
        self.total = 0
        self.stream = (number for number in range(1, 100))  # which nobody can save

    def step(self):
        self.total += next(self.stream)
        return {"total": self.total}

    def save_checkpoint(self, folder):
        Path(folder, "total").write_text(json.dumps(self.total))


class Forgetful(Unloaded):
    def load_checkpoint(self, folder):
        self.total = json.loads(Path(folder, "total").read_text())


class Broken(Forgetful):
    def load_checkpoint(self, folder):
        raise KeyError("optimizer")


CASES = {
    "exact": (walk, {"x": tune.grid_search([1, 2]), "lr": tune.uniform(0, 1)}),
    "forgetful": (Forgetful, {}),
    "unloaded": (Unloaded, {}),
    "broken": (Broken, {}),
    "rarely": (walk, {"x": 1, "every": 7}),
    "never": (walk, {"x": 1, "every": 100, "steps": 3}),
    "ends early": (walk, {"x": 1, "steps": 2}),
    "saves last": (walk, {"x": 1, "every": 3, "steps": 3}),
    "ignores": (walk, {"x": 1, "loads": False}),
    "no metrics": (walk, {"x": 0}),
    "timed": (walk, {"x": 1, "timed": True}),
    "too large": (tune.with_resources(lambda config: walk(config), {"cpu": 64}), {"x": 1}),
}

start()
found, state = {}, random.getstate()
for name in sys.argv[1:]:
    try:
        report = check(*CASES[name], resume=True)
        found[name] = {"exact": report.exact, "text": str(report)}
    except ResumeError as error:
        found[name] = {"error": str(error)}
answer(found | {"untouched": ray.is_initialized() and random.getstate() == state})
