"""What carrying the whole state costs: in the time of a PPO run, and for a large replay buffer."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.figures import around_median, ours_alone, row, spread
from tests.lab import Lab, SharedRay

PROGRAMS = Path(__file__).parent / "programs"
MB = 1e6


def ppo(folder: Path, rounds: int) -> Iterator[str]:
    """Two moments differ by more than we cost, so both sides run at once, each on one core."""
    cycles: dict[bool, list[float]] = {False: [], True: []}
    saves: dict[bool, list[float]] = {False: [], True: []}
    with contextlib.ExitStack() as labs:
        shared = SharedRay(labs.enter_context(contextlib.closing(Lab(folder / "ray"))))
        for number in range(rounds):
            jobs = {}
            for is_ours in sorted(cycles, reverse=bool(number % 2)):
                lab = labs.enter_context(contextlib.closing(Lab(folder / f"{number}-{is_ours}", shared)))
                jobs[is_ours] = lab.start(PROGRAMS / "default_ppo.py", *["--recorded"] * is_ours)
            for is_ours, job in jobs.items():
                times = job.finish().answer
                cycles[is_ours] += times["cycles"]
                saves[is_ours] += times["between"]
    ratios = [ours / plain for ours, plain in zip(cycles[True], cycles[False], strict=True)]
    low, high = around_median(ratios)
    result = f"{median(ratios):.3f} x ({low:.3f} to {high:.3f})"
    yield row(
        "PPO's default iteration with its checkpoint", *(spread(s, "s") for s in cycles.values()), result
    )
    yield row("Of that, between two iterations", *(spread(s, "s") for s in saves.values()), "")


def buffer(folder: Path, rounds: int) -> Iterator[str]:
    with contextlib.closing(Lab(folder)) as lab:
        found = lab.run(PROGRAMS / "large_buffer.py").answer
    raw, memory = found["raw"], found["memory"]
    yield row(
        "A buffer of 1,000,000 transitions",
        "",
        f"{raw / MB:.1f} MB of arrays",
        f"{memory / MB:.0f} MB in memory",
    )
    yield row("Its first save", "", f"{found['first'][0] / MB:.1f} MB", f"{found['first'][1]:.1f} s")
    sizes, seconds = zip(*found["later"], strict=True)
    yield ours_alone(
        f"A save after 10,000 more ({raw / 100 / MB:.2f} MB)", [size / MB for size in sizes], "MB"
    )
    yield ours_alone("Its time", seconds, "s")
    yield row(
        "Three kept checkpoints, at most",
        "",
        f"{found['kept'] / MB:.1f} MB",
        f"{found['kept'] / raw:.2f} x the arrays",
    )
    yield row(
        "Peak memory added by a save",
        "",
        f"{found['peak'] / MB:.0f} MB",
        f"{found['peak'] / memory:.2f} x the buffer",
    )
    yield row("Loading it", "", f"{found['load']:.1f} s", "")
