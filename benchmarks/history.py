"""Resuming one trial with a long history. Both sides resume copies of one real run."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.figures import compared, row, turns
from tests.counting import script
from tests.lab import Lab

PROGRAM = Path(__file__).parent / "programs/long_runs.py"
LAUNCH = """
import long_runs
start()
saving = tune.CheckpointConfig({checkpoints})
callbacks = [RegistryCallback(save_within_s=0), long_runs.InterruptAt({results})]
run = tune.RunConfig("exp", str(RESULTS), callbacks=callbacks, checkpoint_config=saving, verbose=0)
tune.Tuner({trainable}, param_space={space}, run_config=run).fit()
"""
WITHOUT_CALLBACKS = """
import sys
from tune_resume._ray.tuner import TunerFile
file = LAB / "plain/tuner.pkl"
file.write_bytes(TunerFile(file.read_bytes()).with_callbacks([]))
"""
PLAIN_RESUME = """
import long_runs
from driver import EXP, start
from ray import tune
start()
tune.Tuner.restore(EXP, {trainable}, param_space={space}).fit()
"""
OUR_RESUME = """
from driver import EXP, start
from tune_resume import safe_restore
start()
safe_restore(EXP).fit()
"""


def results(folder: Path, rounds: int) -> Iterator[str]:
    for count in (1_000, 20_000):
        space = {"results": count, "width": 150, "every": count}
        yield from _resumes(folder / str(count), rounds, f"{count:,} results of 150 numbers", count, space)


def checkpoints(folder: Path, rounds: int) -> Iterator[str]:
    for count in (300, 3_000):
        space, scored = {"results": count, "width": 1, "every": 1}, "checkpoint_score_attribute='m0'"
        yield from _resumes(
            folder / str(count), rounds, f"{count:,} scored checkpoints", count, space, scored
        )


def ppo(folder: Path, rounds: int) -> Iterator[str]:
    saving = "checkpoint_frequency=10, num_to_keep=3"
    yield from _resumes(folder, rounds, "2,000 iterations of PPO", 2_000, "long_runs.small_ppo()", saving)


def _resumes(
    folder: Path, rounds: int, what: str, count: int, space: object, saving: str = ""
) -> Iterator[str]:
    given = {"trainable": "long_runs.wide" if isinstance(space, dict) else "'PPO'", "space": space}
    with contextlib.closing(Lab(folder)) as lab:
        shutil.copy(PROGRAM, lab.project)
        launch = lab.start(script(LAUNCH.format(results=count, checkpoints=saving, **given)))
        launch.process.wait()
        launch.finish()
        ours = lab.experiment.rename(lab.root / "ours")
        shutil.copytree(ours, lab.root / "plain", ignore=shutil.ignore_patterns("tune_resume"))
        lab.run(script(WITHOUT_CALLBACKS))
        (lab.root / "resuming").touch()
        seconds: dict[bool, list[float]] = {False: [], True: []}
        for is_ours in turns(rounds):
            shutil.copytree(ours if is_ours else lab.root / "plain", lab.experiment)
            seconds[is_ours].append(
                _cpu_to_step(lab, OUR_RESUME if is_ours else PLAIN_RESUME.format(**given))
            )
            shutil.rmtree(lab.experiment)
        yield compared(f"CPU time of a resume, {what}", seconds, "s")
        if not isinstance(space, dict):
            log = sum(file.stat().st_size for file in ours.glob("*/result.json"))
            record = sum(file.stat().st_size for file in ours.glob("tune_resume/**/*") if file.is_file())
            sizes = f"{log / 1e6:.1f} MB", f"{record / 1e6:.1f} MB", f"{record / log:.3f} x"
            yield row("Its `result.json`, and its record", *sizes)


def _cpu_to_step(lab: Lab, program: str) -> float:
    """The CPU time of all processes, until a new step runs."""
    stepped, seconds = lab.root / "stepped", 0.0
    stepped.unlink(missing_ok=True)
    job = lab.start(program)
    job.wait_until(stepped.exists)
    for pid in job.members():
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(psutil.Process(pid).cpu_times()[:4])
    job.kill()
    return seconds
