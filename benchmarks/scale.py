"""Resuming and inspecting large experiments, in which all trials but one have finished."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

from benchmarks.figures import compared, ours_alone, row, spread, turns
from benchmarks.grow import grow
from tests.counting import launch, script, steps
from tests.lab import Lab

SIZES = (100, 1_000, 10_000)
STATUS_SIZES = (1_000, 10_000)

SEED = """
import signal

class Interrupt(tune.Callback):
    def on_checkpoint(self, trial, **info):
        if trial.trial_id.endswith("1") and trial.last_result["step"] == 2 and "SEEDING" in os.environ:
            Path(os.environ["LAB"], "hold-4").touch()
            os.kill(os.getpid(), signal.SIGINT)

start()
space = {{"x": tune.uniform(0, 1), "steps": 5, "pause": 0.1}}
tuner(count, space, callbacks=[Interrupt(), {callback}], num_samples={size}, max_concurrent_trials=1).fit()
"""
PLAIN_RESUME = """
from counting import count
import ray
from ray import tune
ray.init(num_cpus=2, include_dashboard=False)
tune.Tuner.restore(__import__("os").environ["EXP"], count).fit()
"""
OUR_RESUME = """
from driver import EXP, start
from tune_resume import safe_restore
start()
safe_restore(EXP).fit()
"""
EVENTS = """
import time
from tune_resume._run.recorder import Recorder

costs = [0.0]

def timed(method):
    def call(*args, **kwargs):
        began = time.perf_counter()
        method(*args, **kwargs)
        costs[-1] += 1000 * (time.perf_counter() - began)
        if method.__name__ == "commit":
            costs.append(0.0)
            if len(costs) > 60:
                answer(costs[2:-1])
                os._exit(0)
    return call

for name in ("reported", "saved", "commit"):
    setattr(Recorder, name, timed(getattr(Recorder, name)))
start()
safe_restore(EXP, config={"steps": 1000}).fit()
"""


def resumes(folder: Path, rounds: int) -> Iterator[str]:
    times, event_costs = {}, {}
    for size in SIZES:
        with contextlib.ExitStack() as exits:
            labs = {side: _grown(folder / f"{size}-{side}", size, side, exits) for side in (False, True)}
            seconds: dict[bool, list[float]] = {False: [], True: []}
            memory: dict[bool, list[float]] = {False: [], True: []}
            # In a small experiment nearly all the time is Ray's start, which varies by more than we add.
            for is_ours in turns(3 * rounds if size == SIZES[0] else rounds):
                taken, peak = _resume(labs[is_ours], is_ours)
                seconds[is_ours].append(taken)
                memory[is_ours].append(peak)
            yield compared(f"Resume to the first step, {size:,} trials", seconds, "s")
            times[size] = median(seconds[True])
            if size == SIZES[-1]:
                yield compared(f"The driver's peak memory, {size:,} trials", memory, "MB")
            if size in (SIZES[0], SIZES[-1]):
                (labs[True].root / "hold-4").unlink()
                event_costs[size] = labs[True].run_elsewhere(script(EVENTS)).answer
    yield _linearity(times)
    few, many = event_costs.values()
    ratio, costs = median(many) / median(few), f"{spread(few, 'ms')}, {spread(many, 'ms')}"
    yield row("Journaling a step, at 100 and 10,000 trials", "", costs, f"{ratio:.2f} x")


def status(folder: Path, rounds: int) -> Iterator[str]:
    for size in STATUS_SIZES:
        with contextlib.ExitStack() as exits:
            lab = _grown(folder / str(size), size, True, exits)
            yield ours_alone(f"`status`, {size:,} trials", [_status_time(lab) for _ in range(rounds)], "s")


def _grown(folder: Path, size: int, is_ours: bool, exits: contextlib.ExitStack) -> Lab:
    lab = exits.enter_context(contextlib.closing(Lab(folder)))
    code = SEED.format(size=size, callback="RegistryCallback(save_within_s=0)" if is_ours else "")
    launch(lab, code, env={"SEEDING": "1"}).finish()
    grow(lab.experiment, size)
    shutil.copytree(
        lab.experiment, lab.root / "state", ignore=shutil.ignore_patterns("count_*", "tune_resume")
    )
    return lab


def _resume(lab: Lab, is_ours: bool) -> tuple[float, float]:
    """The seconds until a step runs, and the driver's peak memory in MB by then."""
    if not is_ours:  # the last kill may have torn Tune's state
        for file in lab.experiment.glob("*.json"):
            file.unlink()
        shutil.copytree(lab.root / "state", lab.experiment, dirs_exist_ok=True)
    before, peak, began = len(steps(lab)), 0, time.perf_counter()
    job = lab.start(OUR_RESUME, cwd=lab.empty) if is_ours else lab.start(PLAIN_RESUME)
    driver = psutil.Process(job.process.pid)

    def has_stepped() -> bool:
        nonlocal peak
        peak = max(peak, driver.memory_info().rss)
        return len(steps(lab)) > before

    job.wait_until(has_stepped)
    seconds = time.perf_counter() - began
    job.kill()
    assert steps(lab)[before] > 1, f"it started over:\n{job.output}"
    return seconds, peak / 1e6


def _status_time(lab: Lab) -> float:
    began = time.perf_counter()
    job = lab.spawn("-m", "tune_resume", "status", lab.experiment)
    job.process.wait()
    seconds = time.perf_counter() - began
    job.finish()
    return seconds


def _linearity(times: dict[int, float]) -> str:
    small, middle, large = SIZES
    early, late = (1000 * (times[b] - times[a]) / (b - a) for a, b in ((small, middle), (middle, large)))
    costs = f"{early:.2f} ms, {late:.2f} ms"
    return row("Resume time per added trial, to 1,000 and to 10,000", "", costs, "")
