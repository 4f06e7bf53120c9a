"""What carrying the whole state costs: in the time of a PPO run, and for a large replay buffer."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.figures import compared, ours_alone, row, turns
from tests.lab import Lab

PROGRAMS = Path(__file__).parent / "programs"
MB = 1e6


def ppo(folder: Path, rounds: int) -> Iterator[str]:
    cycles: dict[bool, list[float]] = {False: [], True: []}
    saves: dict[bool, list[float]] = {False: [], True: []}
    for number, is_ours in enumerate(turns(rounds)):
        with contextlib.closing(Lab(folder / str(number))) as lab:
            times = lab.run(PROGRAMS / "default_ppo.py", *["--recorded"] * is_ours).answer
        cycles[is_ours] += times["cycles"]
        saves[is_ours] += times["between"]
    yield compared("PPO's default iteration with its checkpoint", cycles, "s")
    share = 1 + (median(saves[True]) - median(saves[False])) / median(cycles[False])
    yield (
        compared("Of that, between two iterations", saves, "s").rsplit("|", 2)[0]
        + f"| {share:.3f} x of the whole |"
    )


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
