"""What carrying the whole state costs: for PPO, for a full replay buffer and for a large model."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmarks.figures import around_median, compared, ours_alone, row, spread
from tests.lab import Lab, SharedRay

PROGRAMS = Path(__file__).parent / "programs"
MB = 1e6

Runs = dict[bool, list[Any]]  # each round's answer: plain Ray's under False, and ours under True
Cycles = list[dict[str, float]]  # the answer of large_state.py


def side_by_side(folder: Path, rounds: int, program: str, *arguments: str) -> Runs:
    """Two moments differ by more than we cost, so both sides run at once, each on one core."""
    runs: Runs = {False: [], True: []}
    with contextlib.ExitStack() as labs:
        shared = SharedRay(labs.enter_context(contextlib.closing(Lab(folder / "ray"))))
        for number in range(rounds):
            started = {}
            for is_ours in sorted(runs, reverse=bool(number % 2)):
                lab = labs.enter_context(contextlib.closing(Lab(folder / f"{number}-{is_ours}", shared)))
                lab.start(PROGRAMS / program, *arguments, *["--recorded"] * is_ours)
                started[is_ours] = lab
            for is_ours, lab in started.items():
                [job] = lab.jobs
                runs[is_ours].append(job.finish().answer)
            for lab in started.values():
                shutil.rmtree(lab.results)  # a round can leave gigabytes
    return runs


def samples(runs: Runs, read: Callable[[Any], list[float]]) -> dict[bool, list[float]]:
    """Collect for each side what `read` finds in its rounds."""
    found: dict[bool, list[float]] = {False: [], True: []}
    for is_ours, answers in runs.items():
        for answer in answers:
            found[is_ours] += read(answer)
    return found


def paired(measure: str, sides: dict[bool, list[float]], unit: str) -> str:
    """Return a row with the median ratio of the samples that were taken at the same time."""
    ratios = [ours / plain for ours, plain in zip(sides[True], sides[False], strict=True)]
    result = f"{median(ratios):.3f} x"
    if len(ratios) > 1:
        low, high = around_median(ratios)
        result += f" ({low:.3f} to {high:.3f})"
    return row(measure, spread(sides[False], unit), spread(sides[True], unit), result)


def beside(measure: str, sides: dict[bool, list[float]], unit: str) -> str:
    return row(measure, spread(sides[False], unit), spread(sides[True], unit), "")


def later(cycles: Cycles, name: str) -> list[float]:
    """One figure of each cycle but the first, which stores everything."""
    return [cycle[name] for cycle in cycles[1:]]


def step_rate(cycles: Cycles) -> list[float]:
    return [sum(later(cycles, "steps")) / sum(later(cycles, "seconds"))]


def ppo(folder: Path, rounds: int) -> Iterator[str]:
    runs = side_by_side(folder, rounds, "default_ppo.py")
    cycles = samples(runs, lambda times: times["cycles"])
    saves = samples(runs, lambda times: times["between"])
    yield paired("PPO's default iteration with its checkpoint", cycles, "s")
    yield beside("Of that, between two iterations", saves, "s")


def buffer(folder: Path, rounds: int, *, config: str, capacity: int, iterations: int) -> Iterator[str]:
    arguments = (config, f"--capacity={capacity}", f"--iterations={iterations}")
    runs = side_by_side(folder, rounds, "large_state.py", *arguments)
    name = {"dqn": "DQN", "sac": "SAC", "images": "DQN on images"}[config]
    yield paired(f"Env steps of {name}, {capacity:,} transitions", samples(runs, step_rate), "/s")
    yield beside("An iteration", samples(runs, lambda run: later(run, "iteration")), "s")
    yield beside("The first save", samples(runs, lambda run: [run[0]["save"]]), "s")
    yield beside("A later save", samples(runs, lambda run: later(run, "save")), "s")
    added = samples(runs, lambda run: later(run, "added"))
    yield ours_alone("It adds to our files", [size / MB for size in added[True]], "MB")
    totals = [run[-1]["our_disk"] / MB for run in runs[True]]
    yield ours_alone(f"Our files after {iterations} saves", totals, "MB")


def large_model(folder: Path, rounds: int) -> Iterator[str]:
    runs = side_by_side(folder, rounds, "large_state.py", "ppo", "--iterations=4")
    seconds = samples(runs, lambda run: [mean(later(run, "seconds"))])
    yield paired("PPO's iteration with its checkpoint, 300 MB of weights", seconds, "s")
    yield beside("Of that, the save", samples(runs, lambda run: later(run, "save")), "s")
    yield compared("All files after 4 saves", samples(runs, lambda run: [run[-1]["disk"] / MB]), "MB")
    yield compared("The trial's peak memory", samples(runs, lambda run: [run[-1]["memory"] / MB]), "MB")
