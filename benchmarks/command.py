"""What `tune-resume run` adds to a script, and how fast `history` reads."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.figures import compared, ours_alone, row, spread, turns
from tests.lab import Lab

SCRIPT = """
import time
print(time.time(), flush=True)
time.sleep(600)
"""
LAUNCH = """
import numpy
from ray import tune
from driver import RESULTS, start
from tune_resume import RegistryCallback

class Wide(tune.Trainable):
    def step(self):
        return {{f"metric_{{n}}": value for n, value in enumerate(numpy.random.rand(100).tolist())}}

start()
stop = {{"training_iteration": {rows}}}
run = tune.RunConfig("exp", str(RESULTS), stop=stop, callbacks=[RegistryCallback()], verbose=0)
tune.Tuner(Wide, param_space={{"lr": tune.grid_search([1, 2, 3, 4])}}, run_config=run).fit()
"""
READ = """
import time
from driver import EXP
from {module} import {name}
began = time.perf_counter()
rows = {rows}
answer([time.perf_counter() - began, rows])
"""
READERS = {
    False: (
        "ray.tune",
        "ExperimentAnalysis",
        "sum(map(len, ExperimentAnalysis(EXP).trial_dataframes.values()))",
    ),
    True: ("tune_resume", "history", "len(history(EXP))"),
}
ROWS = 100_000
_BUSY_FOR_S = 3.0


def overhead(folder: Path, rounds: int) -> Iterator[str]:
    seconds: dict[bool, list[float]] = {False: [], True: []}
    memory, load = [], []
    with contextlib.closing(Lab(folder)) as lab:
        lab.write("script.py", SCRIPT)
        for is_ours in turns(3 * rounds):
            began = time.time()
            job = lab.spawn(*["-m", "tune_resume", "run"] * is_ours, "script.py")
            job.wait_until(lambda job=job: job.output.endswith("\n"))
            seconds[is_ours].append(float(job.output) - began)
            if is_ours:
                command = psutil.Process(job.process.pid)
                load.append(command.cpu_percent(_BUSY_FOR_S))
                memory.append(command.memory_info().rss / 1e6)
            job.kill()
    added = [ours - plain for plain, ours in zip(seconds[False], seconds[True], strict=True)]
    times = spread(seconds[False], "s"), spread(seconds[True], "s")
    yield row("`run`, until a script's first line", *times, f"{spread(added, 's')} more")
    yield ours_alone("Its memory while it waits", memory, "MB")
    yield ours_alone("Its share of a core while it waits", load, "%")


def history(folder: Path, rounds: int) -> Iterator[str]:
    seconds: dict[bool, list[float]] = {False: [], True: []}
    with contextlib.closing(Lab(folder)) as lab:
        # Only to write the run sooner: neither reader looks at TensorBoard's files or minds the batches.
        env = {"TUNE_RESULT_BUFFER_LENGTH": "1000", "PYTHONPATH": str(_without_tensorboard(lab))}
        launch = lab.start(LAUNCH.format(rows=ROWS // 4), env=env)
        launch.process.wait()
        launch.finish()
        for is_ours in turns(rounds):
            module, name, rows = READERS[is_ours]
            taken, count = lab.run(READ.format(module=module, name=name, rows=rows)).answer
            assert count == ROWS
            seconds[is_ours].append(taken)
    yield compared("`history` against `ExperimentAnalysis`, 100,000 results of 100 numbers", seconds, "s")


def _without_tensorboard(lab: Lab) -> Path:
    (lab.empty / "tensorboardX.py").write_text("raise ImportError")
    return lab.empty
