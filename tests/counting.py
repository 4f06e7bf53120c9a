"""A small deterministic project, and what tests read from its experiments."""

import csv
import json
import textwrap

from tests.lab import json_lines

# Each step is logged before it is reported, so the log shows every step that was ever run.
# A trial waits at the step named in the file "hold", which lets a test stop it at a known place.
PROJECT = """
import json, os, subprocess, tempfile, time
from pathlib import Path

from ray import train, tune

api = tune if hasattr(tune, "RunConfig") else train  # Ray 2.8 has these in ray.train


def work(config, step, value):
    lab = Path(os.environ["LAB"])
    with open(lab / "steps.jsonl", "a") as log:
        log.write(json.dumps({"x": config.get("x"), "step": step}) + "\\n")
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
    '''Copies the folder in mid-run: what a kill then would leave, beside the run that was not killed.'''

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
"""

HEADER = """
import os
import ray
from ray import tune
from tune_resume import *

EXP = os.environ["EXP"]


def start(**options):
    ray.init(**{"num_cpus": 2, "include_dashboard": False, **options})


def summary(results):
    return [
        {
            "id": r.metrics.get("trial_id"),
            "config": r.config,
            "value": r.metrics.get("value"),
            "iteration": r.metrics.get("training_iteration"),
            "error": r.error and str(r.error),
            "checkpoint": r.checkpoint and r.checkpoint.path,
        }
        for r in results
    ]


def refusal(call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except ResumeError as error:
        return f"{type(error).__name__}: {error}"
    raise AssertionError("it was not refused")

"""


def script(code, imports=""):
    return HEADER + imports + "\n" + textwrap.dedent(code)


def launch(lab, code, **options):
    lab.write("counting.py", PROJECT)
    return lab.start(script(code, "from counting import *"), **options)


def start_resume(lab, arguments="", **options):
    code = f"tuner = safe_restore(EXP, {arguments})\nstart()\nanswer(summary(tuner.fit()))"
    return lab.start(script(code), cwd=lab.empty, **options)


def resume(lab, arguments="", **options):
    return start_resume(lab, arguments, **options).finish()


def elsewhere(lab, code, **options):
    return lab.run_elsewhere(script(code), **options)


def steps(lab, x=...):
    return [line["step"] for line in json_lines(lab.root / "steps.jsonl") if x in (..., line["x"])]


def hold(lab, *place):
    marker = lab.root / "-".join(map(str, ("hold", *place)))
    marker.touch()
    return marker


def kill_at(lab, job, marker, trials=1):
    """Kill everything once that many trials wait at the marker's step, and let later runs pass it."""
    *x, step = map(int, marker.name.split("-")[1:])
    job.wait_until(lambda: steps(lab, *x).count(step) >= trials)
    job.kill()
    marker.unlink()


def expected(x, steps):
    return x * steps * (steps + 1) // 2


def trial_folders(experiment):
    return sorted(path for path in experiment.iterdir() if path.is_dir() and path.name != "tune_resume")


def history(folder, key="training_iteration"):
    return [row[key] for row in json_lines(folder / "result.json")]


def csv_rows(folder):
    with open(folder / "progress.csv", newline="") as file:
        return list(csv.DictReader(file))


def tensorboard_points(folder, tag="ray/tune/value"):
    from tensorboardX.proto.event_pb2 import Event

    points = []
    for path in sorted(folder.glob("events.out.tfevents.*")):
        data = path.read_bytes()
        while data:  # a length, its checksum, the event, its checksum
            size = int.from_bytes(data[:8], "little")
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            points += [(event.step, v.simple_value) for v in event.summary.value if v.tag == tag]
    return points


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def attempts(experiment):
    return [json.loads(path.read_text()) for path in sorted(experiment.glob("tune_resume/*/attempts/*"))]
