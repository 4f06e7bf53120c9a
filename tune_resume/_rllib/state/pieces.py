"""The files beside a trial's checkpoints, which hold what is too large to write into each of them."""

import functools
import hashlib
from collections.abc import Collection

import pyarrow

from tune_resume._plan.checkpoint_names import PIECES, piece_name
from tune_resume._record.folder import Folder


def compressed(data: object) -> bytes:
    sink = pyarrow.BufferOutputStream()
    with pyarrow.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(data)
    return bytes(sink.getvalue())


def decompressed(data: bytes) -> bytes:
    return bytes(pyarrow.CompressedInputStream(pyarrow.BufferReader(data), "zstd").read())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def read_piece(trial: Folder, name: str) -> bytes:
    """Return a piece's content, or raise if it is not what was written."""
    data = (trial / PIECES).read(name)
    if data is None or not name.endswith(_digest(data)):
        raise FileNotFoundError(f"{trial / PIECES / name} is {'missing' if data is None else 'damaged'}")
    return decompressed(data)


class PieceWriter:
    """Writes the pieces of one checkpoint, and collects the names of all that it needs."""

    def __init__(self, trial: Folder, index: int) -> None:
        self._folder, self._index = trial / PIECES, index
        self.used: set[str] = set()

    @functools.cached_property
    def present(self) -> Collection[str]:
        """The pieces that were there before this save."""
        return set(self._folder.names())

    def add(self, content: bytes) -> str:
        """Store a piece, and return its name."""
        data = compressed(content)
        name = piece_name(self._index, _digest(data))
        self._folder.write(name, data)
        self.used.add(name)
        return name
