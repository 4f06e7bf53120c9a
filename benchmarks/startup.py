"""What a project of 1,000 files and 20 MB costs the driver at launch, and each worker as it starts."""

import contextlib
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import ours_alone, row
from tests.counting import launch
from tests.lab import Lab

RECORD = """
class Timed(RegistryCallback):
    def setup(self, **info):
        began = time.perf_counter()
        super().setup(**info)
        answer(time.perf_counter() - began)

start()
tuner(count, {"steps": 1}, callbacks=[Timed()], reuse_actors=True).fit()
"""
# A worker's start varies by more than the hook takes, so the hook is timed itself. Plain Ray has none.
WORKERS = """
from ray._private.runtime_env import setup_hook

def upload_timed(runtime_env, worker, upload=setup_hook.upload_worker_process_setup_hook_if_needed):
    hook = runtime_env["worker_process_setup_hook"]

    def timed(step):
        began = time.perf_counter()
        step()
        os.environ["HOOK_MS"] = str(float(os.getenv("HOOK_MS", 0)) + 1000 * (time.perf_counter() - began))

    def hook_with_second_half_timed():
        from tune_resume._ray import hook as ours

        defer = ours.before_first_task
        ours.before_first_task = lambda step: defer(lambda: timed(step))
        hook()

    return upload({{"worker_process_setup_hook": lambda: timed(hook_with_second_half_timed)}}, worker)

def report(config):
    return {{"value": float(os.environ["HOOK_MS"])}}

start()
setup_hook.upload_worker_process_setup_hook_if_needed = upload_timed
options = {{"num_samples": 1 + {workers}, "max_concurrent_trials": 1, "reuse_actors": False}}
results = tuner(report, {{}}, callbacks=[RegistryCallback()], **options).fit()
answer([result.metrics["value"] for result in results][1:])  # the first reads our modules from disk
"""


def _large_project(folder: Path) -> Lab:
    lab, rng = Lab(folder), random.Random(0)
    for number in range(1000):
        name = "__init__" if number < 20 else f"module{number}"
        lab.write(f"package{number % 20}/{name}.py", f"DATA = {rng.randbytes(10_000).hex()!r}\n")
    return lab


def _archives(lab: Lab) -> int:
    return sum(blob.stat().st_size > 20e6 for blob in lab.experiment.glob("tune_resume/blobs/*"))


def recording(folder: Path, rounds: int) -> Iterator[str]:
    seconds = []
    for number in range(rounds):
        with contextlib.closing(_large_project(folder / str(number))) as lab:
            seconds.append(launch(lab, RECORD).finish().answer)
    yield ours_alone("Recording 1,000 files, 20 MB", seconds, "s")
    with contextlib.closing(lab):
        launch(lab, RECORD).finish()
    copies = _archives(lab)
    yield row("Launching the same source twice", "", "", f"{copies} stored copy")


def worker(folder: Path, rounds: int) -> Iterator[str]:
    with contextlib.closing(_large_project(folder)) as lab:
        added = launch(lab, WORKERS.format(workers=4 * rounds)).finish().answer
    yield ours_alone("Added to a worker's start", added, "ms")
