"""What a training function pays for `resumable`, and for the state beside its own checkpoints."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import compared, turns
from tests.lab import Lab

PROGRAM = Path(__file__).parent / "programs/functions.py"

Answers = dict[bool, list[list[float]]]


def passes(folder: Path, rounds: int) -> Iterator[str]:
    answers = _answers(folder, rounds, "passes", 1e6)
    yield compared("An empty pass of `resumable` that does not save", _column(answers, 0, 1e6), "µs")


def saves(folder: Path, rounds: int) -> Iterator[str]:
    for name, size in (("10 MB", 1e7), ("1 GB", 1e9)):
        answers = _answers(folder, rounds, "saves", size)
        gaps = _column(answers, 0, 1e3)
        yield compared(f"A report and a save of {name}, against `torch.save` and its report", gaps, "ms")
        bare = {False: _column(answers, 1, 1e3)[False], True: gaps[True]}
        yield compared("The same, against `torch.save` alone", bare, "ms")
        yield compared("Its bytes", _column(answers, -1, 1e-6), "MB")


def own_checkpoints(folder: Path, rounds: int) -> Iterator[str]:
    for batches in (50, 500, 2500):
        answers = _answers(folder, rounds, "epochs", batches)
        yield compared(
            f"Epochs of {batches} batches with checkpoints of their own", _column(answers, 0), "/s"
        )
        yield compared("The time between two of them", _column(answers, 1, 1e3), "ms")


def _answers(folder: Path, rounds: int, what: str, size: float) -> Answers:
    answers: Answers = {True: [], False: []}
    for is_ours in turns(rounds):
        with contextlib.closing(Lab(folder / "lab")) as lab:
            answers[is_ours].append(lab.run(PROGRAM, what, size, "ours" if is_ours else "plain").answer)
        shutil.rmtree(lab.root)
    return answers


def _column(answers: Answers, place: int, scale: float = 1) -> dict[bool, list[float]]:
    return {side: [scale * answer[place] for answer in found] for side, found in answers.items()}
