"""Store values by content. Bytes are cut where their content says, and each chunk is stored once.

So a list that grows, a table with a few changed cells and a ring of frames each cost only what is new in
them, with no code that knows their shape.
"""

import pickle
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyfastcdc
import xxhash

from tune_resume._secrets import references
from tune_resume.errors import DamagedRecord

LARGE = 64 << 10  # from here on a value is stored in chunks, which checkpoints share
_AVERAGE_CHUNK = 64 << 10
_LARGEST_CHUNK = 256 << 10
_SMALLEST_PART = 4 << 10
_DIGEST_SIZE = 16
_WINDOW = 8 << 20  # how much is copied at a time to look for secrets
_LONGEST_SECRET = 64 << 10

Chunks = Mapping[bytes, bytes]
"""Chunks by their digests. A lookup may also raise `LostPiece`."""


class LostPiece(DamagedRecord):
    """A piece is proved missing or damaged, so what it held may be given up."""


class Part(NamedTuple):
    """A pickle, or the memory of one array in it."""

    digest: bytes
    data: memoryview


class Stored(NamedTuple):
    """A value's parts, as a checkpoint holds them."""

    parts: list[bytes]  # the bytes of each, or if the value is large, the digests of its chunks
    is_large: bool


def part_of(data: bytes | memoryview) -> Part:
    return Part(xxhash.xxh3_128_digest(data), memoryview(data))


def size_of(parts: Sequence[Part]) -> int:
    return sum(part.data.nbytes for part in parts)


def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
    """Tell whether an array is too small to be a part of its own."""
    return buffer.raw().nbytes < _SMALLEST_PART


class ChunkWriter:
    """Cuts the values of one save, and hands over the chunks that the storage lacks.

    Args:
        stored: The digests of the chunks that the storage has.
        keep: Takes the digest and the bytes of a new chunk.
        cuts: The `cuts` of the save before, so that a part which has not changed is not cut again.
    """

    def __init__(
        self,
        stored: Container[bytes],
        keep: Callable[[bytes, bytes], None],
        cuts: Mapping[bytes, bytes] | None = None,
    ) -> None:
        self.stored = stored
        self.used: set[bytes] = set()
        self.cuts: dict[bytes, bytes] = {}  # by a part's digest, those of its chunks
        self._keep = keep
        self._earlier_cuts = cuts or {}
        self._cutter = pyfastcdc.FastCDC(_AVERAGE_CHUNK, max_size=_LARGEST_CHUNK)

    def put(self, parts: Sequence[Part], is_large: bool = False) -> Stored:
        """Store a value in chunks if it is large or `is_large` says so, and otherwise inline."""
        if not is_large and size_of(parts) < LARGE:
            return inline(parts)
        return Stored([self._put_part(part) for part in parts], is_large=True)

    def add(self, digest: bytes, data: bytes | memoryview) -> None:
        """Note that this save uses a chunk, and hand the chunk over if it is new."""
        is_new = not self._has(digest)
        self.used.add(digest)
        if is_new:
            self._keep(digest, bytes(data))

    def _has(self, digest: bytes) -> bool:
        return digest in self.used or digest in self.stored

    def _put_part(self, part: Part) -> bytes:
        """Return the joined digests of a part's chunks."""
        cut = self.cuts.get(part.digest) or self._earlier_cuts.get(part.digest, part.digest)
        digests = list(_split(cut))
        if all(map(self._has, digests)):
            self.used.update(digests)
        else:
            cut = b"".join(self._cut(_without_secrets(part.data)))
        if cut != part.digest:
            self.cuts[part.digest] = cut
        return cut

    def _cut(self, data: memoryview) -> Iterator[bytes]:
        views = [data]
        if data.nbytes > _AVERAGE_CHUNK:
            views = [found.data for found in self._cutter.cut_buf(data)]
        for chunk in views:
            digest = xxhash.xxh3_128_digest(chunk)
            self.add(digest, chunk)
            yield digest


def inline(parts: Sequence[Part]) -> Stored:
    """Return a value that holds its own bytes, and so needs no chunks."""
    return Stored([bytes(part.data) for part in parts], is_large=False)


def digests_in(stored: Stored) -> Iterator[bytes]:
    """Return the digests of the chunks that a value needs."""
    return _split(b"".join(stored.parts) if stored.is_large else b"")


def read(stored: Stored | bytes, chunks: Chunks) -> list[bytearray]:
    """Return a value's parts, each in memory of its own. Format 2 has a pickle as plain bytes."""
    if isinstance(stored, bytes):
        if not stored:
            raise LostPiece("the piece that holds it is missing")
        return [bytearray(stored)]
    if not stored.is_large:
        return list(map(bytearray, stored.parts))

    parts = []
    for cut in stored.parts:
        data = bytearray()
        for digest in _split(cut):
            if digest not in chunks:
                raise LostPiece("the checkpoint lacks its large parts")
            data += chunks[digest]
        if references.has_references(data):
            data = bytearray(references.current().fill(bytes(data)))
        parts.append(data)
    return parts


def _split(cut: bytes) -> Iterator[bytes]:
    return (cut[start : start + _DIGEST_SIZE] for start in range(0, len(cut), _DIGEST_SIZE))


def _without_secrets(data: memoryview) -> memoryview:
    """Hide secrets before the cutting, which could split one. Only a part with a secret is copied whole."""
    secrets = references.current()
    if secrets.hides_any:
        for start in range(0, data.nbytes, _WINDOW):
            if secrets.occur_in(bytes(data[start : start + _WINDOW + _LONGEST_SECRET])):
                return memoryview(secrets.hide(bytes(data)))
    return data
