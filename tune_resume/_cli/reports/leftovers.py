"""What repairs have set aside, and the pieces that no checkpoint needs. No resume reads either."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from tune_resume._checkpoints.names import PIECES, index_of, writer_of
from tune_resume._checkpoints.retention import TrialPieces
from tune_resume._checkpoints.set_aside import MARK
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.launches import other_experiments
from tune_resume._experiment.trial import TrialState
from tune_resume._record.folder import Folder
from tune_resume._record.paths import check_stays_inside


@dataclass(frozen=True)
class Leftover:
    """A folder of `replaced/`, a checkpoint that is set aside in its place, or some pieces of a trial."""

    path: str  # relative to the experiment
    bytes: int
    files: tuple[str, ...] = ()  # unless it is a folder. A checkpoint's mark stays, to keep its number taken.

    def delete(self, experiment: Folder) -> None:
        for name in self.files:
            experiment.delete(name)
        if not self.files:
            folder = experiment / self.path
            shutil.rmtree(folder.root) if folder.is_local else folder.delete_tree()


def leftovers_of(experiment: Experiment, is_running: bool = True) -> list[Leftover]:
    record, folder = experiment.record, experiment.folder
    found = [
        Leftover(replaced.path(name).removeprefix(f"{folder.root}/"), _size_of(replaced / name))
        for replaced in record.all_replaced()
        for name in sorted(filter(str.isdecimal, replaced.names()), key=int)
        if _is_inside(replaced / name, folder)
    ]
    if experiment.latest and not folder.is_local:
        has_had_others = record.other_launches or record.attempts[0].superseded
        trials = [trial for trial in experiment.in_order() if trial.was_rewound or has_had_others]
        theirs = [trial for other in other_experiments(record) for trial in other.in_order()]
        used = {point.checkpoint for trial in (*trials, *theirs) for point in trial.points}
        found += (leftover for trial in trials for leftover in _marked(folder, trial, used))
    listed = {name for leftover in found for name in leftover.files}
    with_pieces = {name.partition("/")[0] for name in experiment.files if f"/{PIECES}/" in name}
    for trial in experiment.in_order():
        if trial.folder in with_pieces:
            found += _unneeded_pieces(folder, trial, is_running, listed)
    return found


def _unneeded_pieces(
    experiment: Folder, trial: TrialState, is_running: bool, listed: set[str]
) -> Iterator[Leftover]:
    path = f"{trial.folder}/{PIECES}"
    if _is_inside(experiment / path, experiment):
        pieces = TrialPieces(experiment / trial.folder)
        names = [name for name in pieces.unneeded(is_running) if f"{path}/{name}" not in listed]
        if names:
            size = sum(pieces.sizes[name] for name in names)
            yield Leftover(path, size, tuple(f"{path}/{name}" for name in names))


def _is_inside(folder: Folder, experiment: Folder) -> bool:
    """Tell whether this is a folder that no link leads to, since a link's target is not ours to delete."""
    if not folder.is_local:
        return True
    inside = os.path.relpath(folder.root, experiment.root)
    real = os.path.join(os.path.realpath(experiment.root), inside)
    return os.path.isdir(folder.root) and os.path.realpath(folder.root) == real


def _size_of(folder: Folder) -> int:
    if not folder.is_local:
        return sum(folder.sizes().values())
    files = (os.path.join(parent, name) for parent, _, names in os.walk(folder.root) for name in names)
    return sum(os.lstat(file).st_size for file in files)  # `sizes` would follow links


def _marked(experiment: Folder, trial: TrialState, used: set[str | None]) -> Iterator[Leftover]:
    check_stays_inside(trial.folder)
    stored = experiment / trial.folder
    unused = [name for name in stored.names() if index_of(name) >= 0 and f"{trial.folder}/{name}" not in used]
    pieces = (stored / PIECES).sizes() if unused else {}
    for name in unused:
        if MARK in (own := (stored / name).sizes()):
            files = {f"{name}/{file}": size for file, size in own.items() if file != MARK}
            files |= {f"{PIECES}/{p}": size for p, size in pieces.items() if writer_of(p) == index_of(name)}
            if files:
                paths = tuple(f"{trial.folder}/{file}" for file in files)
                yield Leftover(f"{trial.folder}/{name}", sum(files.values()), paths)
