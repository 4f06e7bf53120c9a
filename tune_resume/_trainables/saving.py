"""The stored form of a trainable's state, and of the generators that its set-up starts from.

The state is one pickle, in the checkpoint if that is ours and beside it otherwise. Its large parts are in
pieces, which `state_store.py` writes.
"""

import functools
import pickle
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ray import cloudpickle

from tune_resume._checkpoints.names import index_of, pass_end_piece, variables_piece
from tune_resume._checkpoints.state_files import VARIABLES, read_piece
from tune_resume._record.folder import Folder
from tune_resume._record.outages import with_retries
from tune_resume._secrets import references
from tune_resume._trainables.randomness import States

if TYPE_CHECKING:
    from tune_resume._state.in_files import InFiles
    from tune_resume._state.snapshot import Leaf, Snapshot

OWN = "variables"  # the name of the root with a function's variables, or a class's attributes

Key = tuple[tuple[str, ...], bool]
"""A path, and whether it means the tensor there or the attribute that holds the tensor."""

IsLoaded = Callable[[Key, "Leaf", int | None], bool]
"""Tells by a saved leaf and the digest of the built value whether the user's own loading has set it."""


@dataclass
class SavedState:
    """What we keep of a function or a class for one checkpoint. It is stored by name."""

    trial: str  # the name of the trial's folder
    settings: int  # a digest of the config and the code
    start: States  # from which its set-up drew
    generators: States
    position: Any  # in its loop
    snapshot: "Snapshot"
    in_files: "InFiles"
    imported: list[str] = field(default_factory=list)  # the project's modules that training has imported
    index: str = ""  # the piece that says where its other large parts are
    secrets: str = ""  # references to those that its pieces may hold, for readers that open no piece
    checkpoint: str = ""  # its name, where the number does not tell it
    seed: str = ""  # of the reseeding that the user had asked for, if the generators have had it

    def dumps(self) -> bytes:
        secrets = references.current()
        self.secrets = secrets.references_used
        return secrets.hide(cloudpickle.dumps(self))


class PieceLocation(NamedTuple):
    """The folder that has a checkpoint's pieces, and the number that they go by."""

    folder: Folder
    number: int


@dataclass
class GivenCheckpoint:
    """The checkpoint that a trainable goes on from, with its state."""

    state: SavedState
    checkpoint: Folder
    home: PieceLocation

    @classmethod
    def read(cls, checkpoint: Folder, home: PieceLocation | None = None) -> "GivenCheckpoint | None":
        """Read a checkpoint's state, or return None if it has none. `home` defaults to its trial's folder."""
        home = home or PieceLocation(checkpoint.parent, index_of(checkpoint.name))
        data = with_retries(checkpoint, lambda: checkpoint.read(VARIABLES))
        if not data and home.number >= 0:
            data = read_piece(home.folder, variables_piece(home.number))
        return cls(_loads(data), checkpoint, home) if data else None

    @functools.cached_property
    def at_pass_end(self) -> SavedState | None:
        """The state after the rest of the pass, if the function came so far."""
        data = read_piece(self.home.folder, pass_end_piece(self.home.number))
        return _loads(data) if data else None


def leaves_of(snapshot: "Snapshot") -> Iterator[tuple[Key, "Leaf"]]:
    for path, node in snapshot.nodes.items():
        for name, leaf in node.leaves.items():
            yield ((*path, name), False), leaf
    for path, tensor in snapshot.tensors.items():
        yield (path, True), tensor.leaf


def digests_of(snapshot: "Snapshot") -> dict[Key, int | None]:
    return {key: leaf.digest for key, leaf in leaves_of(snapshot)}


def write_start(starts: Folder, trial: str, start: States) -> None:
    """Store the generators that a trial's set-up starts from."""
    data = pickle.dumps(start)
    starts.write(trial, data + _checksum(data))


def read_start(starts: Folder, trial: str) -> States | None:
    """Return what `write_start` stored, or None if the file is missing or a kill has cut it short."""
    data = with_retries(starts, lambda: starts.read(trial)) or b""
    return dict(pickle.loads(data)) if data[-4:] == _checksum(data[:-4]) else None


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "big")


def _loads(data: bytes) -> SavedState:
    from tune_resume._state import pickling

    return pickling.loads(references.current().fill(data))  # type: ignore[no-any-return]
