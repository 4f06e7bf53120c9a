"""The files in which a trial carries the state that its own checkpoints leave out.

A checkpoint holds the state and a manifest. What is large lies in pieces beside the checkpoints, which share
them. A piece's name begins with the number of the checkpoint that wrote it.
"""

import json
from dataclasses import dataclass, field

from tune_resume._common.nested import from_known_fields
from tune_resume._plan.checkpoint_names import PIECES, index_of, writer_of
from tune_resume._plan.experiment import Experiment
from tune_resume._record.folder import Folder, malformed_as_damage

STATE, MANIFEST = "tune_resume_state.pkl", "tune_resume_state.json"


@dataclass(frozen=True)
class Manifest:
    """What a checkpoint says of its carried state to readers that unpickle nothing."""

    not_carried: list[str] = field(default_factory=list)  # sentences
    weights: str = ""  # a digest
    pieces: list[str] = field(default_factory=list)


def read_manifest(checkpoint: Folder) -> Manifest | None:
    """Return a checkpoint's manifest, or None if it carries no state."""
    data = checkpoint.read(MANIFEST)
    with malformed_as_damage(checkpoint / MANIFEST):
        return None if data is None else from_known_fields(Manifest, json.loads(data))


def is_whole(experiment: Experiment) -> bool:
    """Tell whether the last checkpoint of each trial that has one carries the whole state."""
    points = (trial.points[-1] for trial in experiment.in_order())
    is_off = experiment.latest and experiment.latest.options["state"] == "off"
    return not is_off and all(STATE in point.files for point in points if point.checkpoint)


def free_pieces(trial: Folder) -> None:
    """Delete the pieces that none of a trial's checkpoints needs."""
    if not (pieces := (trial / PIECES).names()):
        return
    kept = {index_of(name): name for name in trial.names() if index_of(name) >= 0}
    writers = {name: writer_of(name) for name in pieces}
    # A later one belongs to a save that is under way.
    orphans = {name for name, at in writers.items() if 0 <= at < max(kept, default=0) and at not in kept}
    for name in kept.values() if orphans else ():
        orphans -= set((read_manifest(trial / name) or Manifest()).pieces)
    for name in orphans:
        (trial / PIECES).delete(name)
