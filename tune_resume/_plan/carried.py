"""The files in which a trial carries the state that its own checkpoints leave out.

A checkpoint holds the state and a manifest. What is large lies in pieces beside the checkpoints, which share
them. A piece's name begins with the number of the checkpoint that wrote it.
"""

import hashlib
import json
import pickletools
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tune_resume._common.nested import from_known_fields
from tune_resume._plan.checkpoint_names import PIECES, generators_piece, index_of, writer_of
from tune_resume._plan.experiment import Experiment
from tune_resume._record.folder import Folder, malformed_as_damage
from tune_resume._record.outages import patiently

STATE, MANIFEST = "tune_resume_state.pkl", "tune_resume_state.json"


@dataclass(frozen=True)
class Manifest:
    """What a checkpoint says of its carried state to readers that unpickle nothing."""

    not_carried: list[str] = field(default_factory=list)  # sentences
    weights: str = ""  # a digest
    pieces: list[str] = field(default_factory=list)
    is_partial: bool = False  # an error that may pass, as of the storage, cost this save a part of the state


def read_manifest(checkpoint: Folder) -> Manifest | None:
    """Return a checkpoint's manifest, or None if it carries no state."""
    data = checkpoint.read(MANIFEST)
    with malformed_as_damage(checkpoint / MANIFEST):
        return None if data is None else from_known_fields(Manifest, json.loads(data))


def write_manifest(checkpoint: Path, manifest: Manifest) -> None:
    (checkpoint / MANIFEST).write_text(json.dumps(asdict(manifest)))


def is_last_before_partial(checkpoint: Folder) -> bool:
    """Tell whether a checkpoint was saved whole, and each of the trial's later ones only in part."""
    trial = checkpoint.parent
    later = [trial / name for name in trial.names() if index_of(name) > index_of(checkpoint.name)]
    return bool(later) and all(map(_is_partial, later)) and not _is_partial(checkpoint)


def _is_partial(checkpoint: Folder) -> bool:
    return (read_manifest(checkpoint) or Manifest()).is_partial


def piece_digest(data: bytes) -> str:
    """Return the end of the name of a piece with these bytes."""
    return hashlib.sha256(data).hexdigest()[:12]


def read_piece(trial: Folder, name: str) -> bytes | None:
    """Return a piece's bytes, or None if it is proved missing or damaged. Raises `StorageOutage`."""
    pieces = trial / PIECES

    def read() -> bytes | None:
        data = pieces.read(name)
        if data is not None and _is_intact(name, data):
            return data
        # A mount that is gone has no files at all, and a broken connection can end a file early.
        size = None if data is None else len(data)
        if not trial.names() or pieces.sizes().get(name) != size:
            raise OSError("its listing does not confirm what it gave")
        return None

    return patiently(pieces / name, read)


def _is_intact(name: str, data: bytes) -> bool:
    if name != generators_piece(writer_of(name)):
        return name.endswith(piece_digest(data))
    try:  # it has no digest in its name, but a torn pickle lacks its end
        return bool(list(pickletools.genops(data)))
    except ValueError:
        return False


def is_whole(experiment: Experiment) -> bool:
    """Tell whether the last checkpoint of each trial that has one carries the whole state."""
    points = (trial.points[-1] for trial in experiment.in_order())
    is_off = experiment.latest and experiment.latest.options["state"] == "off"
    return not is_off and all(STATE in point.files for point in points if point.checkpoint)


def free_pieces(trial: Folder) -> None:
    """Delete the pieces that none of a trial's checkpoints needs. In doubt, leave them to the next call."""
    if not (pieces := (trial / PIECES).names()):
        return
    kept = {index_of(name): trial / name for name in trial.names() if index_of(name) >= 0}
    newest = max(kept, default=0)
    # A later one belongs to a save that is under way.
    orphans = {name for name in pieces if 0 <= writer_of(name) < newest and writer_of(name) not in kept}
    unshared = {name for name in orphans if name == generators_piece(writer_of(name))}
    shared = orphans - unshared
    for index, checkpoint in kept.items():
        if not shared:
            break
        if manifest := read_manifest(checkpoint):
            shared -= set(manifest.pieces)
        elif index == newest or MANIFEST in checkpoint.names():  # it is on its way, or the read was wrong
            shared.clear()
    for name in unshared | shared:
        (trial / PIECES).delete(name)
