"""The files that hold a trainable's state, in its checkpoint or beside it, and its set-up's generators."""

import functools
import pickle
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ray import cloudpickle

from tune_resume._checkpoints.names import index_of, pass_end_piece, variables_piece
from tune_resume._checkpoints.state_files import VARIABLES, read_piece
from tune_resume._record.folder import Folder
from tune_resume._record.outages import patiently
from tune_resume._secrets import references
from tune_resume._state import pickling
from tune_resume._state.chunks import LostPiece
from tune_resume._state.in_files import InFiles
from tune_resume._state.pieces import PieceReader
from tune_resume._state.snapshot import Snapshot
from tune_resume._trainables.randomness import States


@dataclass
class SavedState:
    """What we keep of a function or a class for one checkpoint. It is stored by name."""

    trial: str  # its folder
    settings: int  # a digest of the config and the code
    start: States  # from which its set-up drew
    generators: States
    position: Any = None  # in its loop
    snapshot: Snapshot = field(default_factory=Snapshot)
    imported: list[str] = field(default_factory=list)  # the project's modules that training has imported
    in_files: InFiles = field(default_factory=InFiles)
    index: str = ""  # the piece that says where its other large parts are
    secrets: str = ""  # references to those that its pieces may hold, for readers that open no piece
    checkpoint: str = ""  # its name, where the number does not tell it
    seed: str = ""  # of the new randomness that the user had asked for, and that it has

    def dumps(self) -> bytes:
        secrets = references.current()
        self.secrets = secrets.references_used
        return secrets.hide(cloudpickle.dumps(self))


class Home(NamedTuple):
    """Where the pieces of one checkpoint lie."""

    folder: Folder
    number: int


@dataclass
class Given:
    """The checkpoint that a trainable goes on from, with its state."""

    state: SavedState
    checkpoint: Folder
    home: Home

    @classmethod
    def read(cls, checkpoint: Folder, home: Home | None = None) -> "Given | None":
        """Return None if the checkpoint has no state. Without a `home`, it is one of Tune's."""
        home = home or Home(checkpoint.parent, index_of(checkpoint.name))
        data = patiently(checkpoint, lambda: checkpoint.read(VARIABLES))
        if not data and home.number >= 0:
            data = read_piece(home.folder, variables_piece(home.number))
        return cls(_loads(data), checkpoint, home) if data else None

    @functools.cached_property
    def at_pass_end(self) -> SavedState | None:
        """The state after the rest of the pass, if the function came so far."""
        data = read_piece(self.home.folder, pass_end_piece(self.home.number))
        return _loads(data) if data else None

    def pieces_of(self, state: SavedState) -> PieceReader:
        try:
            return PieceReader(self.home.folder, state.index)
        except LostPiece:  # each value that needs it is named
            return PieceReader(self.home.folder, "")


def write_start(starts: Folder, trial: str, start: States) -> None:
    data = pickle.dumps(start)
    starts.write(trial, data + _checksum(data))


def read_start(starts: Folder, trial: str) -> States | None:
    """Return None if the file is missing, or if a kill has cut it short."""
    data = patiently(starts, lambda: starts.read(trial)) or b""
    return dict(pickle.loads(data)) if data[-4:] == _checksum(data[:-4]) else None


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "big")


def _loads(data: bytes) -> SavedState:
    state: SavedState = pickling.loads(references.current().fill(data))
    return state
