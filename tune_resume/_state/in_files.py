"""Find the arrays whose bytes are in a checkpoint's own files, so that a snapshot only has to say where.

No format is parsed. Each file is sampled at a fixed stride, and an array is looked up by the words at its
start, one of which must fall on a sample. A place counts once its bytes have the array's digest.
"""

import collections
import contextlib
import functools
import mmap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import xxhash

from tune_resume._record.folder import Folder
from tune_resume._record.outages import with_retries
from tune_resume._state.chunks import LARGE, Chunks, ChunkWriter, LostPiece, Part, Stored, digests_in, size_of
from tune_resume._state.snapshot import Snapshot

_STRIDE = 2048  # half of the smallest array that is a part of its own
_WORD = numpy.dtype("<u8")
_HEAD = 64  # bytes that must be equal before a place is hashed
_MOST_TRIES = 8  # for one block of an array; many would mean a repeated pattern, which compresses well


class Place(NamedTuple):
    """A range of bytes in a checkpoint. It is stored by name."""

    file: str
    start: int
    size: int


@dataclass
class InFiles:
    """The parts of the values that lie in a checkpoint's files, by their digests. It is stored by name."""

    places: dict[bytes, Place] = field(default_factory=dict)
    rests: dict[bytes, bytes] = field(default_factory=dict)  # the small parts of those values


class SampledFile:
    """One file, mapped into memory.

    Args:
        earlier: Where the checkpoint before had its arrays. Those places are tried first.
    """

    def __init__(self, name: str, data: mmap.mmap, earlier: Iterable[Place]) -> None:
        self.size = len(data)
        self._name = name
        self._data = data
        starts = (place.start for place in earlier if place.file == name)
        self._earlier = {data[start : start + _HEAD]: start for start in starts}

    def usual_place_of(self, part: Part) -> Place | None:
        """Return an array's place if the checkpoint before had an array there. This samples nothing."""
        start = self._earlier.get(bytes(part.data[:_HEAD]))
        return None if start is None else self._verified_place(part, start)

    def place_of(self, part: Part) -> Place | None:
        """Search the whole file for an array."""
        if self.size >= part.data.nbytes:
            for start in self._likely_starts(part.data):
                if place := self._verified_place(part, start):
                    return place
        return None

    def _verified_place(self, part: Part, start: int) -> Place | None:
        size = part.data.nbytes
        with memoryview(self._data) as data:
            digest = xxhash.xxh3_128_digest(data[start : start + size])
        return Place(self._name, start, size) if digest == part.digest else None

    @functools.cached_property
    def _samples(self) -> Any:
        """The sampled words in order, and the number of each one's sample."""
        count = (self.size - _WORD.itemsize) // _STRIDE + 1
        words = numpy.ndarray(count, _WORD, self._data, strides=_STRIDE).copy()
        return numpy.unique(words, return_index=True)

    def _likely_starts(self, data: memoryview) -> Iterator[int]:
        sampled_words, numbers = self._samples
        last_block = data.nbytes - _STRIDE - _WORD.itemsize
        for block in (0, last_block // 2, last_block):  # a block of zeros says nothing
            words = numpy.ndarray(_STRIDE, _WORD, data, block, strides=1).copy()
            nearest = sampled_words.searchsorted(words).clip(max=len(sampled_words) - 1)
            shifts = numpy.flatnonzero(sampled_words[nearest] == words)
            _, firsts = numpy.unique(words[shifts], return_index=True)
            for shift in shifts[firsts][:_MOST_TRIES]:
                start = int(numbers[nearest[shift]] * _STRIDE - shift - block)
                if start >= 0 and self._data[start : start + _HEAD] == data[:_HEAD]:
                    yield start


@contextlib.contextmanager
def sampled(folder: Path | None, earlier: Collection[Place] = ()) -> Iterator[list[SampledFile]]:
    """Map the files under a local folder, if there is one, into memory for a block."""
    with contextlib.ExitStack() as exits:
        files = []
        if folder:
            for name, size in Folder.at(folder).sizes().items():
                if size >= 2 * _STRIDE:
                    with (folder / name).open("rb") as file:
                        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                    files.append(SampledFile(name, exits.enter_context(data), earlier))
        yield files


class DeduplicatingWriter:
    """Hands to a `ChunkWriter` only the arrays that the checkpoint's files lack, and notes where the rest is.

    Args:
        known: Places in the same checkpoint that an earlier save, or another process, has found.
    """

    def __init__(
        self, writer: ChunkWriter, files: Sequence[SampledFile], known: Mapping[bytes, Place]
    ) -> None:
        self.in_files = InFiles()
        self._writer = writer
        self._files = files
        self._known = dict[bytes, Place | None](known)
        self._total_size = sum(file.size for file in files)

    def places_of(self, parts: Sequence[Part]) -> dict[bytes, Place]:
        """Return where the files have a value's arrays."""
        arrays = parts[1:]
        # One search for each of a replay buffer's frames would take long, and find nothing.
        if size_of(arrays) <= 2 * self._total_size:
            for part in arrays:
                if part.digest not in self._known:
                    self._known[part.digest] = self._search(part)
        return {part.digest: place for part in arrays if (place := self._known.get(part.digest))}

    def _search(self, part: Part) -> Place | None:
        for search in (SampledFile.usual_place_of, SampledFile.place_of):
            for file in self._files:
                if place := search(file, part):
                    return place
        return None

    def put(self, parts: Sequence[Part]) -> Stored:
        """Store a value. A part that needs no chunks counts as one chunk, which `ChunksWithFiles` reads."""
        places = self.places_of(parts)
        if not places:
            return self._writer.put(parts)

        self.in_files.places |= places
        rest = [part for part in parts if part.digest not in places]
        cuts = {}
        if size_of(rest) < LARGE:
            self.in_files.rests |= {part.digest: bytes(part.data) for part in rest}
        else:
            digests = [part.digest for part in rest]
            cuts = dict(zip(digests, self._writer.put(rest).parts, strict=True))
        return Stored([cuts.get(part.digest, part.digest) for part in parts], is_large=True)


def in_pieces(snapshot: Snapshot, in_files: InFiles) -> Iterator[tuple[str, ...]]:
    """Yield the paths of the values that need more than the checkpoint's files."""
    at_hand = {*in_files.places, *in_files.rests}
    for path, stored in snapshot.large_values():
        if not at_hand.issuperset(digests_in(stored)):
            yield path


class ChunksWithFiles(collections.ChainMap[bytes, Any]):
    """A snapshot's chunks, with the parts that lie in its checkpoint's files."""

    def __init__(self, chunks: Chunks, in_files: InFiles, checkpoint: Folder) -> None:
        super().__init__(in_files.places, in_files.rests, chunks)  # type: ignore[arg-type]  # never written
        self._checkpoint = checkpoint

    def __getitem__(self, digest: bytes) -> Any:
        found = super().__getitem__(digest)
        if not isinstance(found, Place):
            return found
        file = self._checkpoint / found.file
        data = with_retries(file, lambda: self._read(found))
        if xxhash.xxh3_128_digest(data) != digest:
            raise LostPiece(f"{file} has changed since it was saved")
        return data

    def _read(self, place: Place) -> bytes:
        try:
            with self._checkpoint.open_to_seek(place.file) as file:
                file.seek(min(place.start, file.size()))
                return bytes(file.read(place.size))
        except FileNotFoundError:
            return b""
