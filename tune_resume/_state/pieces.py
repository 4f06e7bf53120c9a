"""Write and read pieces, which are the files beside a trial's checkpoints that chunks are packed into.

A save packs its new chunks into pieces, and ends with one more piece that says where all of its chunks are.
"""

import contextlib
import functools
import pickle
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import pyarrow

from tune_resume._checkpoints import state_files
from tune_resume._checkpoints.names import PIECES, piece_name
from tune_resume._common.containment import ignored
from tune_resume._record.folder import Folder
from tune_resume._record.outages import PASSING, StorageOutage, with_retries
from tune_resume._state.chunks import ChunkWriter, LostPiece

PIECE_SIZE = 4 << 20  # before compression; it bounds the memory that a save takes
_MOST_SMALL_PIECES = 64
_CACHED_PIECES = 4


class Packing(NamedTuple):
    """What one piece holds."""

    size: int  # of all its chunks
    used: dict[bytes, int]  # the sizes of those that the checkpoint needs, by digest


Index = dict[str, Packing]
"""Where a checkpoint's chunks are, by the names of the pieces."""


def compressed(data: object) -> bytes:
    sink = pyarrow.BufferOutputStream()
    with pyarrow.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(data)
    return bytes(sink.getvalue())


def decompressed(data: bytes) -> bytes:
    return bytes(pyarrow.CompressedInputStream(pyarrow.BufferReader(data), "zstd").read())


def read_piece(trial: Folder, name: str) -> bytes:
    """Return a piece's content. Raises `LostPiece` or `StorageOutage`."""
    data = state_files.read_piece(trial, name)
    if data is None:
        raise LostPiece(f"{trial / PIECES / name} is missing or damaged")
    return decompressed(data)


def write_piece(trial: Folder, name: str, data: bytes) -> None:
    """Store a piece, with retries, since a checkpoint without it could displace the last whole one."""
    with_retries(trial / PIECES / name, lambda: (trial / PIECES).write(name, data))


class PieceWriter:
    """Packs the new chunks of one checkpoint. A thread compresses and writes them while the capture goes on.

    After a failure of the storage it writes no more, and `failure` says why.

    Args:
        earlier: The index of the trial's save before.
        make_room: Takes a number of bytes and the pieces to spare, and tells whether those bytes now fit.
        cuts: As for `ChunkWriter`.
    """

    def __init__(
        self,
        trial: Folder,
        number: int,
        earlier: Index,
        make_room: Callable[[int, Collection[str]], bool] = lambda *_: True,
        cuts: Mapping[bytes, bytes] | None = None,
    ) -> None:
        self.index: Index = {}
        self.failure: BaseException | None = None
        self._trial = trial
        self._number = number
        self._make_room = make_room
        self._waiting: dict[bytes, bytes] = {}
        self._waiting_size = 0
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._written: list[str] = []
        with self._noting_failure():
            self.index = _reusable_part_of(earlier, trial)
        self._unused = set(self.index)  # the earlier pieces that this save has not needed so far
        self._stored = {digest for packing in self.index.values() for digest in packing.used}
        self.chunks = ChunkWriter(self._stored, self._add, cuts)

    def finish(self) -> str:
        """Wait for all pieces. Returns the name of the one with the index, or "" if there is none."""
        self._flush()
        self._wait()
        self._thread.shutdown()

        used = self.chunks.used
        for name, (size, chunks) in list(self.index.items()):
            if needed := chunks.keys() & used:
                self.index[name] = Packing(size, {digest: chunks[digest] for digest in needed})
            else:
                del self.index[name]

        if not used:
            self.failure = None  # the failure has cost nothing
        elif not self.failure:
            with self._noting_failure():
                # Pieces that another actor counted on may have been freed to make room.
                if sum(len(packing.used) for packing in self.index.values()) < len(used):
                    raise StorageOutage(f"The disk of {self._trial} is nearly full.")
                return self._write({name: tuple(packing) for name, packing in self.index.items()})
        self._delete_written()
        return ""

    def abandon(self) -> None:
        """End a save that has failed, and delete its pieces."""
        self._thread.shutdown()
        self._delete_written()

    def _add(self, digest: bytes, data: bytes) -> None:
        self._waiting[digest] = data
        self._waiting_size += len(data)
        if self._waiting_size >= PIECE_SIZE:
            self._flush()

    def _flush(self) -> None:
        self._wait()
        if self._waiting and not self.failure:
            with self._noting_failure():
                self._find_room(self._waiting_size)
                self._writing = self._thread.submit(self._pack, self._waiting)
        self._waiting = {}
        self._waiting_size = 0

    def _find_room(self, size: int) -> None:
        """Make room for a piece. That may delete earlier pieces which this save has not needed so far."""
        self._unused = {name for name in self._unused if self.chunks.used.isdisjoint(self.index[name].used)}
        has_room = self._make_room(size, self.index.keys() - self._unused)
        if self._unused and self._trial.is_local:
            for name in self._unused.difference((self._trial / PIECES).names()):
                self._stored.difference_update(self.index.pop(name).used)
                self._unused.remove(name)
        if not has_room:
            raise StorageOutage(f"The disk of {self._trial} is nearly full.")

    def _wait(self) -> None:
        with self._noting_failure():
            if self._writing:
                self._writing.result()
        self._writing = None

    def _pack(self, chunks: dict[bytes, bytes]) -> None:
        sizes = {digest: len(data) for digest, data in chunks.items()}
        self.index[self._write(chunks)] = Packing(sum(sizes.values()), sizes)

    def _write(self, content: object) -> str:
        data = compressed(pickle.dumps(content, protocol=5))
        name = piece_name(self._number, state_files.piece_digest(data))
        self._written.append(name)
        write_piece(self._trial, name, data)
        return name

    def _delete_written(self) -> None:
        for name in self._written:
            self.index.pop(name, None)
            with ignored():  # a piece that stays is freed with its checkpoint
                (self._trial / PIECES).delete(name)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except PASSING as error:
            self.failure = error


def _reusable_part_of(earlier: Index, trial: Folder) -> Index:
    """Return an index without the pieces that are gone, mostly outdated, or small and many.

    The chunks of those are written anew.
    """
    if not earlier:
        return {}
    present = set(with_retries(trial / PIECES, (trial / PIECES).names))
    index = {
        name: packing
        for name, packing in earlier.items()
        if name in present and 2 * sum(packing.used.values()) >= packing.size
    }
    small = {name for name, packing in index.items() if packing.size < PIECE_SIZE // 8}
    if len(small) > _MOST_SMALL_PIECES:
        return {name: packing for name, packing in index.items() if name not in small}
    return index


class PieceReader(Mapping[bytes, bytes]):
    """A checkpoint's chunks, which are read as they are asked for. Raises `LostPiece` without the index."""

    def __init__(self, trial: Folder, index: str) -> None:
        stored = pickle.loads(read_piece(trial, index)) if index else {}
        self._index = {name: Packing(*packing) for name, packing in stored.items()}
        self._trial = trial
        self._pieces = {digest: name for name, packing in self._index.items() for digest in packing.used}
        self._unread = set(self._index)
        self._ahead: dict[bytes, bytes] = {}  # read with another chunk, and not yet asked for
        self._read = functools.lru_cache(_CACHED_PIECES)(self._read_piece)

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._pieces)

    def __len__(self) -> int:
        return len(self._pieces)

    def __contains__(self, digest: object) -> bool:
        return digest in self._pieces

    def __getitem__(self, digest: bytes) -> bytes:
        name = self._pieces[digest]
        if name in self._unread:
            chunks = self._read(name)
            self._unread.remove(name)
            self._ahead |= {used: chunks[used] for used in self._index[name].used}
        return self._ahead.pop(digest, None) or self._read(name)[digest]

    def intact_index(self) -> Index:
        """Return the index without the pieces that are lost, for the next save to count on."""
        for name in self._unread:
            with contextlib.suppress(LostPiece):
                self._read(name)
        return self._index

    def _read_piece(self, name: str) -> dict[bytes, bytes]:
        try:
            return pickle.loads(read_piece(self._trial, name))  # type: ignore[no-any-return]
        except LostPiece:
            self._index.pop(name, None)
            raise
