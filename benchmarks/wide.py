"""`status` and the record of a trial whose results are wide, and Optuna's state. These start no Ray."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean
from types import SimpleNamespace

import numpy as np
import optuna
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.logger.json import SafeFallbackEncoder
from ray.tune.search import SearchGenerator
from ray.tune.search.optuna import OptunaSearch

from benchmarks.figures import row, spread
from tune_resume._common.containment import Containment
from tune_resume._experiment.summary import summarize
from tune_resume._record.attempt import Attempt
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record
from tune_resume._results.metric_analysis import DUMP_EVERY
from tune_resume._run.recorder import Recorder
from tune_resume._search.state import SearchState

TUNES_PACE_S = 0.03  # less than Tune's loggers take for such a result
# A child's `ru_maxrss` would begin at its parent's.
STATUS = """
import atexit, pathlib, re, sys
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
from tune_resume._cli import main
main()
"""


def status(folder: Path, rounds: int) -> Iterator[str]:
    for count in (10_000, 100_000):
        log = write_wide_run(folder / str(count), count)
        seconds, memory = zip(*(timed_status(folder / str(count)) for _ in range(3 * rounds)), strict=True)
        measure = f"`status`, {count:,} results of 500 numbers"
        yield row(measure, "", spread(seconds, "s"), spread(memory, "MB"))
        size = sum(Folder.at(folder / str(count)).sizes().values())
        sizes = f"{log / 1e6:,.0f} MB", f"{size / 1e6:,.0f} MB", f"{size / log:.3f} x"
        yield row("Its `result.json`, and its record", *sizes)


def timed_status(experiment: Path) -> tuple[float, float]:
    """The command's seconds, and its peak memory in MB."""
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", STATUS, "status", experiment], capture_output=True, check=True
    )
    return time.perf_counter() - began, int(done.stderr) * 1024 / 1e6


def write_wide_run(experiment: Path, count: int) -> int:
    """Record a trial that is killed after `count` results. Returns the size of its result.json."""
    record, rng, size = _new_record(experiment), np.random.default_rng(0), 0
    journal = JournalWriter(record, 0, lambda: True, lambda up_to: summarize(record, up_to))
    recorder = Recorder(record, journal, lambda trial: "", None, Containment())
    trial = Trial("wide", stub=True, config={"lr": 0.1})
    trial.relative_logdir = "wide"
    recorder.created(trial)
    trial.set_status(Trial.RUNNING)
    for step in range(1, count + 1):
        numbers = rng.random(500)  # half are numpy's, as in RLlib's results
        result = {f"metric_{n}": numbers[n] if n % 2 else float(numbers[n]) for n in range(500)}
        result |= {"training_iteration": step, "config": trial.config}
        size += len(json.dumps(result, cls=SafeFallbackEncoder)) + 1
        if -step % DUMP_EVERY < 10:  # enough to fill Tune's averages, which are slow to keep
            trial.update_last_result(result)
        recorder.reported(trial, result, judged=True)
        time.sleep(TUNES_PACE_S if step > count - 500 else 0)  # which decides how old the summary is
        if recorder.is_due or step == count:
            recorder.commit([trial])
    journal._packer.shutdown()  # without `close`, which a killed driver never reaches
    return size


def optunas_state(folder: Path, rounds: int) -> Iterator[str]:
    few, many = ([_optuna_cost(folder / f"{size}-{n}", size) for n in range(rounds)] for size in (100, 5_000))
    costs, ratio = f"{spread(few, 'ms')}, {spread(many, 'ms')}", np.median(many) / np.median(few)
    yield row("Saving Optuna's state for a trial, at 100 and 5,000", "", costs, f"{ratio:.2f} x")


def _optuna_cost(experiment: Path, size: int) -> float:
    """The mean milliseconds of the hundred trials around this one."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = {name: optuna.distributions.FloatDistribution(0, 1) for name in "abcde"}
    searcher = OptunaSearch(space, "loss", "min", sampler=optuna.samplers.RandomSampler(0))
    search, costs = SearchGenerator(searcher), []
    tunes = SimpleNamespace(scheduler_alg=tune.schedulers.FIFOScheduler())
    controller = SimpleNamespace(search_alg=search, tunes=tunes, wrap_scheduler=lambda tap: None)
    state = SearchState(controller, _new_record(experiment))
    for number in range(size + 50):
        trial = SimpleNamespace(trial_id=str(number), evaluated_params=searcher.suggest(str(number)))
        search._counter += 1
        if number >= size - 51:
            began = time.perf_counter()
            state.note_suggestion(trial)
            assert [state.whole_searcher(), state.snapshot()][1]
            costs.append(1000 * (time.perf_counter() - began))
        for step in range(1, 6):
            search.on_trial_result(trial.trial_id, {"loss": 1 / step, "training_iteration": step})
        search.on_trial_complete(trial.trial_id, {"loss": 0.2, "training_iteration": 5})
    return mean(costs[1:])  # the first of an attempt is always whole


def _new_record(experiment: Path) -> Record:
    record = Record.new(Folder.at(experiment))
    record.add(Attempt.of(total_trials=1, trainable="wide"))
    return record
