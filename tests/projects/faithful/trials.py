"""A trainable that keeps its state in another awkward way for each x."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
from ray import tune

from counting import api, count, work


def context():
    child = [sys.executable, "-c", "import version; print(version.NAME)"]
    return {
        "variables": [
            os.getenv(name) for name in ("SCALE", "MODE", "LATE", "FROM_JOB", "API_TOKEN", "DROPPED")
        ],
        "child": subprocess.check_output(child, text=True, cwd=Path(__file__).parent).strip(),
        "relative": Path(os.environ["TUNE_ORIG_WORKING_DIR"], "table.txt").read_text(),
    }


def train(config):
    x, own = config["x"], Path(__file__).with_name(f"state-{config['x']}.json")
    if x == 4:
        count(config)
        return
    result = json.loads(own.read_text()) if own.exists() else {"step": 0, "value": 0}
    for step in range(result["step"] + 1, 4 if x == 5 else 10**9):
        result = work(config, step, result["value"])
        odd = {"loss": numpy.float32("nan"), "by_class": {0: numpy.float16(step)}}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state").write_text("never loaded")
            checkpoint = api.Checkpoint.from_directory(folder) if x == 2 else None
            api.report(result | odd | (context() if x == 3 else {}), checkpoint=checkpoint)
        if x in (1, 5):
            own.write_text(json.dumps(result))
    work(config, 4, 0)


class Types(tune.Stopper):
    def __call__(self, trial_id, result):
        if "loss" in result:
            with open(Path(os.environ["LAB"], "types"), "a") as file:
                print(type(result["loss"]).__name__, type(result["by_class"][0]).__name__, file=file)
        return result["training_iteration"] >= 6

    def stop_all(self):
        return False


class SlowCopy(tune.Callback):
    """Copies the record at the second result, and everything else at the sixth."""

    def on_step_end(self, trials, **info):
        source, copy = Path(trials[0].path).parent, Path(os.environ["RESULTS"], "copied")
        iteration = trials[0].run_metadata.last_result.get("training_iteration", 0)
        if source != copy and iteration == 2 and not copy.exists():
            subprocess.run(["cp", "-r", source, copy], stderr=subprocess.DEVNULL)
            subprocess.run("rm -rf */checkpoint_*", shell=True, cwd=copy)
        elif source != copy and iteration == 6 and not list(copy.glob("*/checkpoint_*")):
            subprocess.run(["cp", "-r", trials[0].path, copy], stderr=subprocess.DEVNULL)
