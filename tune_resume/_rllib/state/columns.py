"""Long sequences of numbers, such as a buffer's indices and priorities, stored by what changed in them."""

import contextlib
import operator
import pickle
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy

from tune_resume._rllib.state.pieces import PieceWriter, compressed, decompressed

LONGEST_CHAIN = 200
_PROBE = 512

Layout = tuple[Any, ...]
"""How to make a sequence of its columns: a kind, and then the kind's own details."""
_Patch = tuple[str, int, int, bytes, bytes]  # dtype, length, shift, the mask of changes, and the new values


class Columns:
    """Numbered arrays. Each save adds one piece to a chain, with the entries that differ from the last."""

    def __init__(self, chain: Sequence[str] = (), contents: Iterable[bytes] = ()) -> None:
        self.chain = list(chain)
        self._arrays: dict[int, tuple[str, bytes]] = {}  # compressed, as they are mostly regular
        self._patches: list[_Patch] = []
        self._entries = self._patched = 0  # that are not zero, and that the chain holds
        links = list(map(pickle.loads, contents))
        for number in range(len(links[-1]) if links else 0):
            array = numpy.zeros(0)
            for patches in links:
                array = _apply(array, patches[number]) if number < len(patches) else numpy.zeros(0)
            self._arrays[number] = array.dtype.str, compressed(array)
            self._entries += numpy.count_nonzero(array)
        self._patched = sum(_count(patch) for patches in links for patch in patches)

    def begin(self, pieces: PieceWriter) -> None:
        """Start a save. It starts a new chain if the old one is mostly outdated, long or gone."""
        is_stale = self._patched > 1.5 * self._entries or len(self.chain) >= LONGEST_CHAIN
        if is_stale or not all(name in pieces.present for name in self.chain):
            self.chain, self._arrays, self._patched = [], {}, 0
        self._patches, self._entries = [], 0

    def finish(self, pieces: PieceWriter) -> list[str]:
        """End a save, and return its chain."""
        alike: dict[bytes, bytes] = {}  # the tree of sums and that of minima have the same leaves
        patches = [
            (*patch[:3], *(alike.setdefault(part, part) for part in patch[3:])) for patch in self._patches
        ]
        self._arrays = {number: self._arrays[number] for number in range(len(patches))}
        self.chain, self._patches = [*self.chain, pieces.add(pickle.dumps(patches))], []
        pieces.used.update(self.chain)
        return self.chain

    def put(self, array: numpy.ndarray) -> int:
        """Add a flat array to this save, and return its number."""
        number, bits = len(self._patches), array.view(f"u{array.itemsize}")
        before = self.get(number) if number in self._arrays else array[:0]
        before = before.view(bits.dtype) if before.dtype == array.dtype else bits[:0]
        shift = 0 if array.dtype.kind == "f" else _shift(before, bits)  # priorities change in place
        differs = _aligned(before, shift, len(bits)) != bits
        by_byte = bits[differs].view("u1").reshape(-1, bits.itemsize).T.tobytes()  # which compresses better
        self._patches.append(
            (array.dtype.str, len(bits), shift, compressed(numpy.packbits(differs)), compressed(by_byte))
        )
        self._arrays[number] = array.dtype.str, compressed(array)
        self._entries += numpy.count_nonzero(bits)
        self._patched += numpy.count_nonzero(differs)
        return number

    def get(self, number: int) -> numpy.ndarray:
        dtype, data = self._arrays[number]
        return numpy.frombuffer(decompressed(data), dtype)

    def put_sequence(self, values: Collection[Any], blank: object = None) -> Layout:
        """Add numbers, texts or equally long tuples of them. A `blank` number takes no room."""
        types = sorted(set(map(type, values)), key=str)
        if types == [tuple] and len(widths := set(map(len, values))) == 1 and 0 not in widths:
            return "tuples", [
                self.put_sequence(list(map(operator.itemgetter(at), values))) for at in range(*widths)
            ]
        if types == [str]:
            texts = numpy.array(list(values))
            return "texts", self.put(texts.view("u4")), texts.dtype.str
        # Types are kept, since a sum of float32 priorities differs from that of the same Python floats.
        if all(issubclass(cls, float | numpy.floating) for cls in types):
            numbers = _swapped(numpy.fromiter(values, "f8", len(values)), blank)
            return "numbers", self.put(numbers), types, self._put_types(values, types), blank
        if all(issubclass(cls, int | numpy.signedinteger) for cls in types):
            with contextlib.suppress(OverflowError):
                steps = numpy.diff(numpy.fromiter(values, "i8", len(values)), prepend=0)
                return "steps", self.put(steps), types, self._put_types(values, types)
        return "list", list(values)

    def _put_types(self, values: Collection[object], types: list[type]) -> int:
        codes = map({cls: code for code, cls in enumerate(types)}.__getitem__, map(type, values))
        return self.put(numpy.fromiter(codes, "u1", len(values)) if types[1:] else numpy.zeros(0, "u1"))

    def get_sequence(self, layout: Layout) -> list[Any]:
        match layout:
            case "tuples", parts:
                return list(zip(*map(self.get_sequence, parts), strict=True))
            case "texts", column, dtype:
                return list(self.get(column).view(dtype).tolist())
            case "steps", column, types, codes:
                return self._typed(numpy.cumsum(self.get(column)), types, codes)
            case "numbers", column, types, codes, blank:
                return self._typed(_swapped(self.get(column), blank), types, codes)
        return list(layout[1])

    def _typed(self, numbers: numpy.ndarray, types: list[type], codes: int) -> list[object]:
        if types[1:]:
            return [
                types[code](value)
                for code, value in zip(self.get(codes).tolist(), numbers.tolist(), strict=True)
            ]
        return list(map(types[0], numbers.tolist())) if types else []


def _swapped(numbers: numpy.ndarray, blank: object) -> numpy.ndarray:
    """Return the numbers with zeros in the place of `blank`, and the other way round."""
    return numpy.where(numbers == blank, 0, numpy.where(numbers == 0, blank, numbers)) if blank else numbers


def _shift(before: numpy.ndarray, now: numpy.ndarray) -> int:
    """Return how many entries have left the front, judged by a run from the middle."""
    middle = min(len(before), len(now)) // 2
    found = before.tobytes().find(now[middle : middle + _PROBE].tobytes(), middle * now.itemsize)
    return max(found // now.itemsize - middle, 0)


def _aligned(before: numpy.ndarray, shift: int, length: int) -> numpy.ndarray:
    aligned, kept = numpy.zeros(length, before.dtype), before[shift : shift + length]
    aligned[: len(kept)] = kept
    return aligned


def _count(patch: _Patch) -> int:
    return len(decompressed(patch[4])) // int(numpy.dtype(patch[0]).itemsize)


def _apply(before: numpy.ndarray, patch: _Patch) -> numpy.ndarray:
    dtype, length, shift, mask, by_byte = patch
    array = _aligned(before if before.dtype == dtype else numpy.zeros(0, dtype), shift, length)
    differs = numpy.unpackbits(numpy.frombuffer(decompressed(mask), "u1"), count=length).view(bool)
    values = numpy.frombuffer(decompressed(by_byte), "u1").reshape(array.itemsize, -1)
    array[differs] = numpy.frombuffer(values.T.tobytes(), dtype)
    return array
