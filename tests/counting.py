"""Launching and resuming tests/projects/counting.py, and what tests read from its experiments."""

import csv
import json
import textwrap
from pathlib import Path

from tests.lab import PROJECTS, json_lines

PROJECT = (PROJECTS / "counting.py").read_text()
HEADER = "import os, ray\nfrom ray import tune\nfrom tune_resume import *\nfrom driver import *\n"


def script(program, imports=""):
    """A few lines of code get the usual imports. A program's file has its own."""
    return program if isinstance(program, Path) else HEADER + imports + "\n" + textwrap.dedent(program)


def launch(lab, program, *arguments, **options):
    lab.copy("counting.py")
    return lab.start(script(program, "from counting import *"), *arguments, **options)


def start_resume(lab, arguments="", **options):
    code = f"tuner = safe_restore(EXP, {arguments})\nstart()\nanswer(summary(tuner.fit()))"
    return lab.start(script(code), cwd=lab.empty, **options)


def resume(lab, arguments="", **options):
    return start_resume(lab, arguments, **options).finish()


def elsewhere(lab, program, *arguments, **options):
    return lab.run_elsewhere(script(program), *arguments, **options)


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
        data = data if b"ray/tune/" in data else b""  # a trainable's own, or torn before its first scalar
        while data:  # a length, its checksum, the event, its checksum
            size = int.from_bytes(data[:8], "little")
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            points += [(event.step, v.simple_value) for v in event.summary.value if v.tag == tag]
    return points


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def attempts(experiment):
    return [json.loads(path.read_text()) for path in sorted(experiment.glob("tune_resume/*/attempts/*"))]
