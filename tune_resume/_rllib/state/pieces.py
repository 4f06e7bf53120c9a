"""The files beside a trial's checkpoints, which hold what is too large to write into each of them."""

import functools
from collections.abc import Collection

import pyarrow

from tune_resume._plan import carried
from tune_resume._plan.checkpoint_names import PIECES, piece_name
from tune_resume._record.folder import Folder
from tune_resume._record.outages import patiently
from tune_resume._secrets import references
from tune_resume.errors import DamagedRecord


def compressed(data: object) -> bytes:
    sink = pyarrow.BufferOutputStream()
    with pyarrow.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(data)
    return bytes(sink.getvalue())


def decompressed(data: bytes) -> bytes:
    return bytes(pyarrow.CompressedInputStream(pyarrow.BufferReader(data), "zstd").read())


class LostPiece(DamagedRecord):
    """A piece is proved missing or damaged, so what it held may be given up."""


def read_piece(trial: Folder, name: str) -> bytes:
    """Return a piece's content. Raises `LostPiece` or `StorageOutage`."""
    data = carried.read_piece(trial, name)
    if data is None:
        raise LostPiece(f"{trial / PIECES / name} is missing or damaged")
    return references.current().fill(decompressed(data))


def write_piece(trial: Folder, name: str, data: bytes) -> None:
    """Store a piece's bytes. A checkpoint without them could take the place of the last whole one."""
    patiently(trial / PIECES / name, lambda: (trial / PIECES).write(name, data))


class PieceWriter:
    """Writes the pieces of one checkpoint, and collects the names of all that it needs."""

    def __init__(self, trial: Folder, index: int) -> None:
        self._trial = trial
        self._index = index
        self.used: set[str] = set()

    @functools.cached_property
    def present(self) -> Collection[str]:
        """The pieces that were there before this save."""
        pieces = self._trial / PIECES
        return set(patiently(pieces, pieces.names))

    def add(self, content: bytes) -> str:
        """Store a piece, and return its name."""
        data = compressed(references.current().hide(content))
        name = piece_name(self._index, carried.piece_digest(data))
        write_piece(self._trial, name, data)
        self.used.add(name)
        return name
