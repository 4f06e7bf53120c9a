"""The speed of sweeps of short trials."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import compared, row, turns
from tests import s3
from tests.counting import launch
from tests.lab import Lab
from tune_resume._record.entries import JournalReader
from tune_resume._record.folder import Folder
from tune_resume._record.record import RECORD, Record

# Actors are reused, so that their start does not hide our cost.
SWEEP = """
start()
began = time.perf_counter()
space = {{"x": tune.uniform(0, 1), "steps": 5, "pause": 0.1}}
results = tuner(count, space, callbacks={callbacks}, num_samples=200, reuse_actors=True).fit()
seconds = time.perf_counter() - began
assert [result.metrics["step"] for result in results] == [5] * 200
answer(seconds)
"""
SHORT_SWEEP = """
{imports}
from counting import count, tuner
from driver import start
from ray import tune

start()
results = tuner(count, {{"x": tune.uniform(0, 1), "steps": 5}}, callbacks={callbacks}, num_samples=40).fit()
assert [result.metrics["step"] for result in results] == [5] * 40
"""
SLOW_STORAGE = """
from slow_storage import slow_disk

class Clock(tune.Callback):
    times = []

    def on_trial_result(self, trials, **info):
        if sum(trial.last_result.get("step", 0) > 2 for trial in trials) == {trials}:
            self.times.append(time.perf_counter())
            if self.times[-1] - self.times[0] > 20:
                answer((len(self.times) - 1) / (self.times[-1] - self.times[0]))
                os._exit(0)

start(num_cpus={trials})
run = {{"storage_filesystem": slow_disk()}}
tuner(count, {{"pause": {pause}}}, callbacks=[Clock(), *{callbacks}], num_samples={trials}, run=run).fit()
"""


def short(folder: Path, rounds: int) -> Iterator[str]:
    seconds: dict[bool, list[float]] = {True: [], False: []}
    for number, is_ours in enumerate(turns(rounds)):
        with contextlib.closing(Lab(folder / str(number))) as lab:
            lab.copy("counting.py")
            imports, began = "from tune_resume import RegistryCallback" * is_ours, time.perf_counter()
            job = lab.start(SHORT_SWEEP.format(imports=imports, callbacks=_callbacks(is_ours)))
            job.process.wait()
            seconds[is_ours].append(time.perf_counter() - began)
            job.finish()
    yield compared("40-trial sweep, the whole process", seconds, "s")


def on_slow_storage(folder: Path, rounds: int) -> Iterator[str]:
    for trials, pause in ((2, 0.02), (2, 2), (16, 0.5), (16, 2)):
        speeds: dict[bool, list[float]] = {True: [], False: []}
        for number, is_ours in enumerate(turns(rounds)):
            with contextlib.closing(Lab(folder / f"{trials}-{pause}-{number}")) as lab:
                lab.copy("long_runs/slow_storage.py")
                code = SLOW_STORAGE.format(trials=trials, pause=pause, callbacks=_callbacks(is_ours))
                speeds[is_ours].append(launch(lab, code).finish().answer)
        yield compared(f"Steps of {pause:g} s on slow storage, {trials} trials at once", speeds, "/s")


def _callbacks(is_ours: bool) -> str:
    return "[RegistryCallback()]" if is_ours else "[]"


def on_disk(folder: Path, rounds: int) -> Iterator[str]:
    return _sweeps(folder, rounds, "on disk", None)


def on_s3(folder: Path, rounds: int) -> Iterator[str]:
    with s3.bucket() as bucket:
        yield from _sweeps(folder, rounds, "on S3", bucket)


def _sweeps(folder: Path, rounds: int, where: str, bucket: s3.Bucket | None) -> Iterator[str]:
    seconds: dict[bool, list[float]] = {True: [], False: []}
    requests: dict[bool, list[str]] = {}
    for number, is_ours in enumerate(turns(rounds)):
        with contextlib.closing(Lab(folder / str(number))) as lab:
            experiment = Folder.at(lab.experiment)
            if bucket:
                lab.env |= {**bucket.env, "RESULTS": bucket.uri("runs")}
                experiment = Folder.at("bucket/runs/exp", bucket.filesystem)
                bucket.requests.clear()
            code = SWEEP.format(callbacks=_callbacks(is_ours))
            seconds[is_ours].append(launch(lab, code).finish().answer)
        requests[is_ours] = list(bucket.requests) if bucket else []
        if record := Record.read(experiment):
            entries, files = JournalReader(record).last, len(record.journal.sizes())
        experiment.delete_tree()  # the S3 server lists more slowly the more it holds
    yield compared(f"200-trial sweep {where}", seconds, "s")
    if bucket:
        own = sum(f"/{RECORD}" in request for request in requests[True])
        plain, ours = (f"{len(requests[side]):,}" for side in (False, True))
        yield row("Its requests", plain, ours, f"{own:,} for the record")
    yield row(f"Its journal {where}", "", f"{entries:,} entries", f"{files} files")
