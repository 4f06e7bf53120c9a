"""The files in which a trial carries the state that its own checkpoints leave out.

A checkpoint holds the state and a manifest. What is large lies in pieces beside the checkpoints, which share
them. A piece's name begins with the number of the checkpoint that wrote it.
"""

import contextlib
import hashlib
import json
import pickletools
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tune_resume._checkpoints.names import (
    PIECES,
    given_up_mark,
    index_of,
    is_shared,
    manifest_piece,
)
from tune_resume._common.nested import from_known_fields
from tune_resume._record.folder import Folder, malformed_as_damage
from tune_resume._record.outages import with_retries

STATE = "tune_resume_state.pkl"
MANIFEST = "tune_resume_state.json"
SAMPLES = "tune_resume_samples.pkl"  # a few inputs and outputs of each policy, which is no part of the state
VARIABLES = "tune_resume_variables.pkl"  # the state of a function or a class, in a checkpoint that we write


@dataclass(frozen=True)
class Manifest:
    """What a checkpoint says of its carried state to readers that unpickle nothing."""

    not_carried: list[str] = field(default_factory=list)  # a sentence on each thing that is left out
    weights: str = ""  # a digest
    pieces: list[str] = field(default_factory=list)
    is_partial: bool = False  # an error that may pass, as of the storage, cost this save a part of the state
    large: list[str] = field(default_factory=list)  # the names of what lies in the pieces

    @classmethod
    def joined(cls, parts: Sequence["Manifest"]) -> "Manifest":
        """Return the manifest of a checkpoint that holds several states."""
        return cls(
            not_carried=sorted({line for part in parts for line in part.not_carried}),
            weights="".join(sorted(part.weights for part in parts)),
            pieces=sorted({name for part in parts for name in part.pieces}),
            is_partial=any(part.is_partial for part in parts),
            large=sorted({name for part in parts for name in part.large}),
        )


def read_manifest(checkpoint: Folder) -> Manifest | None:
    """Return a checkpoint's manifest, or None if it carries no state."""
    data = checkpoint.read(MANIFEST)
    if data is None:
        data = (checkpoint.parent / PIECES).read(manifest_piece(index_of(checkpoint.name)))
    with malformed_as_damage(checkpoint / MANIFEST):
        return None if data is None else from_known_fields(Manifest, json.loads(data))


def manifest_of(checkpoint: Folder) -> Manifest:
    """Return a checkpoint's manifest, which is empty if it carries no state."""
    return read_manifest(checkpoint) or Manifest()


def carries_state(files: Iterable[str]) -> bool:
    """Tell whether a checkpoint's files include carried state, which a function may put at any depth."""
    return any(name.rpartition("/")[2] in (STATE, MANIFEST) for name in files)


def has_given_up(checkpoint: Folder) -> bool:
    """Tell whether a checkpoint has given up its large parts, to save room."""
    return (checkpoint.parent / PIECES).exists(given_up_mark(index_of(checkpoint.name)))


def manifest_beside(trial: Folder, index: int) -> Manifest:
    """Return the manifest that another part of the same save has written, such as a function's algorithm.

    Unlike `read_manifest`, this waits for a failing storage, and takes a torn manifest for an empty one.
    """
    data = with_retries(trial / PIECES, lambda: (trial / PIECES).read(manifest_piece(index)))
    with contextlib.suppress(ValueError, TypeError):
        return from_known_fields(Manifest, json.loads(data or ""))
    return Manifest()


def write_manifest_beside(trial: Folder, index: int, manifest: Manifest) -> None:
    """Write the manifest of a checkpoint whose folder is the user's own, among the trial's pieces."""
    data = json.dumps(asdict(manifest)).encode()
    with_retries(trial / PIECES, lambda: (trial / PIECES).write(manifest_piece(index), data))


def write_manifest(checkpoint: Path, manifest: Manifest) -> None:
    """Write the manifest into a checkpoint that is still in a local folder."""
    (checkpoint / MANIFEST).write_text(json.dumps(asdict(manifest)))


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

    return with_retries(pieces / name, read)


def _is_intact(name: str, data: bytes) -> bool:
    if is_shared(name):
        return name.endswith(piece_digest(data))
    try:  # it has no digest in its name, but a torn pickle lacks its end
        return bool(list(pickletools.genops(data)))
    except ValueError:
        return False
