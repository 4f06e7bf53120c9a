"""What repairs have set aside, and the pieces that no checkpoint needs. No resume reads either."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tune_resume._checkpoints.names import PIECES, index_of, writer_of
from tune_resume._checkpoints.retention import TrialPieces
from tune_resume._checkpoints.set_aside import MARK
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.launches import other_experiments
from tune_resume._record.folder import Folder
from tune_resume._record.paths import check_stays_inside


@dataclass(frozen=True)
class Leftover:
    """A folder of `replaced/`, a checkpoint that is set aside in its place, or some pieces of a trial."""

    path: str  # relative to the experiment
    bytes: int
    files: Sequence[str] = ()  # the files to delete, or none to delete the whole folder

    def delete(self, experiment: Folder) -> None:
        folder = experiment / self.path
        if self.files:
            for name in self.files:
                experiment.delete(name)
        elif folder.is_local:
            shutil.rmtree(folder.root)
        else:
            folder.delete_tree()


def leftovers_of(experiment: Experiment, is_running: bool = True) -> list[Leftover]:
    """Return all that `clean` would delete. `is_running` spares the pieces that a save may be writing."""
    record = experiment.record
    root = experiment.folder
    found = []
    for replaced in record.all_replaced():
        for name in sorted(filter(str.isdecimal, replaced.names()), key=int):
            folder = replaced / name
            if _is_inside(folder, root):
                found.append(Leftover(folder.root.removeprefix(f"{root.root}/"), _size_of(folder)))

    # An object store cannot move a checkpoint, so a repair marks the checkpoint where it is.
    if experiment.latest and not root.is_local:
        has_had_others = record.other_launches or record.attempts[0].superseded
        trials = [trial for trial in experiment.in_order() if trial.was_rewound or has_had_others]
        other_trials = [trial for other in other_experiments(record) for trial in other.in_order()]
        used = {point.checkpoint for trial in trials + other_trials for point in trial.points}
        for trial in trials:
            found += _marked_checkpoints(root, trial.folder, used)

    listed = {name for leftover in found for name in leftover.files}
    with_pieces = {name.partition("/")[0] for name in experiment.files if f"/{PIECES}/" in name}
    for trial in experiment.in_order():
        path = f"{trial.folder}/{PIECES}"
        if trial.folder in with_pieces and _is_inside(root / path, root):
            pieces = TrialPieces(root / trial.folder)
            names = [name for name in pieces.unneeded(is_running) if f"{path}/{name}" not in listed]
            if names:
                size = sum(pieces.sizes[name] for name in names)
                found.append(Leftover(path, size, [f"{path}/{name}" for name in names]))
    return found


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


def _marked_checkpoints(experiment: Folder, trial_folder: str, used: set[str | None]) -> Iterator[Leftover]:
    """Yield each of a trial's checkpoints that is marked as set aside, with the pieces that it wrote."""
    check_stays_inside(trial_folder)
    stored = experiment / trial_folder
    unused = [name for name in stored.names() if index_of(name) >= 0 and f"{trial_folder}/{name}" not in used]
    pieces = (stored / PIECES).sizes() if unused else {}
    for name in unused:
        path = f"{trial_folder}/{name}"
        sizes = (stored / name).sizes()
        if MARK not in sizes:
            continue
        # The mark itself stays, to keep the checkpoint's number taken.
        files = {f"{path}/{file}": size for file, size in sizes.items() if file != MARK}
        for piece, size in pieces.items():
            if writer_of(piece) == index_of(name):
                files[f"{trial_folder}/{PIECES}/{piece}"] = size
        if files:
            yield Leftover(path, sum(files.values()), list(files))
