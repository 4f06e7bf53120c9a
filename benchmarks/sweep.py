"""The wall time of a sweep of short trials. Actors are reused, so that their start does not hide our cost."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import compared, row, turns
from tests import s3
from tests.counting import launch
from tests.lab import Lab
from tune_resume._record.entries import JournalReader
from tune_resume._record.folder import Folder
from tune_resume._record.record import RECORD, Record

SWEEP = """
start()
began = time.perf_counter()
space = {{"x": tune.uniform(0, 1), "steps": 5, "pause": 0.1}}
results = tuner(count, space, callbacks={callbacks}, num_samples=200, reuse_actors=True).fit()
seconds = time.perf_counter() - began
assert [result.metrics["step"] for result in results] == [5] * 200
answer(seconds)
"""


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
            code = SWEEP.format(callbacks="[RegistryCallback()]" if is_ours else "[]")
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
