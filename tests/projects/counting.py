"""A small deterministic project: one trainable as a class and one as a function.

Each step is logged before it is reported, so the log shows every step that was ever run.
A trial waits at a step for which the lab has a "hold" file, which lets a test stop it at a known place.
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from ray import train, tune

api = tune if hasattr(tune, "RunConfig") else train  # Ray 2.8 has these in ray.train


def this_lab():
    """Tests resume copies in other labs. A variable that is spelled out would come back from the record."""
    return Path(os.environ["lab".upper()])


def work(config, step, value):
    lab = this_lab()
    with open(lab / "steps.jsonl", "a") as log:
        log.write(json.dumps({"x": config.get("x"), "step": step}) + "\n")
    while (lab / f"hold-{step}").exists() or (lab / f"hold-{config.get('x')}-{step}").exists():
        time.sleep(0.01)
    if (lab / f"fail-{config.get('x')}-{step}").exists():
        raise ValueError(f"boom at {step}")
    time.sleep(config.get("pause", 0))
    value = value + config.get("x", 1) * step * config.get("scale", 1)
    return {"value": value, **({"late": step} if step > 1 else {}), "step": step}


class Counter(tune.Trainable):
    def setup(self, config):
        self.value = 0

    def step(self):
        result = work(self.config, self.iteration + 1, self.value)
        self.value = result["value"]
        return result

    def save_checkpoint(self, folder):
        Path(folder, "state.json").write_text(json.dumps({"value": self.value}))

    def load_checkpoint(self, folder):
        self.value = json.loads(Path(folder, "state.json").read_text())["value"]

    def reset_config(self, config):
        self.value = 0
        return True


def count(config):
    result = {"step": 0, "value": 0}
    if checkpoint := api.get_checkpoint():
        with checkpoint.as_directory() as folder:
            result = json.loads(Path(folder, "state.json").read_text())
    for step in range(result["step"] + 1, config.get("steps", 10**9) + 1):
        result = work(config, step, result["value"])
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state.json").write_text(json.dumps(result))
            is_due = step % config.get("every", 1) == 0
            api.report(dict(result), checkpoint=api.Checkpoint.from_directory(folder) if is_due else None)


class CopyAt(tune.Callback):
    """Copies the folder in mid-run: what a kill then would leave, beside the run that was not killed."""

    def __init__(self, results):
        self.left = results

    def on_trial_result(self, **info):
        self.left -= 1

    def on_step_end(self, trials, **info):
        source = Path(trials[0].path).parent
        copy = source.with_name(source.name + "-killed")
        if self.left <= 0 and not source.name.endswith("-killed") and not copy.exists():
            subprocess.run(["cp", "-r", source, copy], stderr=subprocess.DEVNULL)


def tuner(trainable, space, *, callbacks, stop=None, checkpoints=None, run=None, **tune_config):
    settings = {"name": "exp", "storage_path": os.environ["RESULTS"], "verbose": 0, **(run or {})}
    return tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(metric="value", mode="max", **tune_config),
        run_config=api.RunConfig(
            callbacks=callbacks,
            stop={"training_iteration": stop} if isinstance(stop, int) else stop,
            checkpoint_config=api.CheckpointConfig(**(checkpoints or {})),
            **settings,
        ),
    )
