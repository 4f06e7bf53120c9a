"""A replay buffer, stored by increments. Each episode or batch is written once, into a shared piece."""

import collections
import contextlib
import io
import pickle
import random
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any, NamedTuple

import numpy
from ray import cloudpickle

from tune_resume._common import generators
from tune_resume._record.folder import Folder
from tune_resume._rllib.hints import ReplayBuffer
from tune_resume._rllib.state import buffer_internals
from tune_resume._rllib.state.columns import Columns, Layout
from tune_resume._rllib.state.kinds import all_attributes, assign
from tune_resume._rllib.state.pieces import LostPiece, PieceWriter, read_piece

PIECE_SIZE = 4 << 20  # before compression; it bounds the memory that a save takes
_LONG = 256

_Place = tuple[str, int]  # a piece, and a position in it


class SavedBuffer(NamedTuple):
    """A buffer as a checkpoint holds it."""

    pickled: bytes  # with layouts in the place of all that is long
    chain: list[str]
    settings: dict[str, object]  # as it was built


class BufferStore:
    """Saves and loads one buffer, and remembers which of its items are in storage."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        self.buffer = buffer
        numbers = {
            name: value for name, value in all_attributes(buffer).items() if isinstance(value, int | float)
        }
        self._settings: dict[str, object] = {**numbers, "class": type(buffer).__name__}
        self._columns = Columns()
        self._places: dict[Hashable, _Place] = {}

    def save(self, pieces: PieceWriter) -> SavedBuffer:
        known, layouts, file = self._places, dict[int, Layout](), io.BytesIO()
        columns, self._columns, self._places = self._columns, Columns(), {}  # a failed save starts over
        columns.begin(pieces)

        def layout_of(value: Any) -> Layout | None:
            if value is self.buffer:
                return ("buffer",)
            if id(value) not in layouts and (layout := self._put(value, columns, pieces, known)):
                layouts[id(value)] = (*layout, len(layouts))
            return layouts.get(id(value))

        class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
            def persistent_id(self, value: object) -> object:
                layout = layout_of(value)
                return layout and cloudpickle.dumps(layout)

        Pickler(file).dump(all_attributes(self.buffer))
        saved = SavedBuffer(file.getvalue(), list(columns.finish(pieces)), self._settings)
        self._columns = columns
        return saved

    def _put(
        self, value: Any, columns: Columns, pieces: PieceWriter, known: dict[Hashable, _Place]
    ) -> Layout | None:
        cls = type(value)
        if buffer_internals.is_segment_tree(value):
            leaves, blank, rest = buffer_internals.split_tree(value)
            return "tree", cls, rest, columns.put_sequence(leaves, blank)
        if cls in (list, collections.deque) and value:
            container = cls, getattr(value, "maxlen", None)
            if buffer_internals.is_experience(value[0]):
                places = self._put_items(value, pieces, known)
                names = sorted({name for name, _ in places})
                pieces.used.update(names)
                numbers = {name: number for number, name in enumerate(names)}
                return "items", container, names, columns.put_sequence([(numbers[n], at) for n, at in places])
            return ("sequence", container, columns.put_sequence(value)) if len(value) >= _LONG else None
        if cls is dict and len(value) >= _LONG:
            return "dict", columns.put_sequence(value.keys()), columns.put_sequence(value.values())
        if cls is numpy.ndarray and value.size >= _LONG and value.dtype.kind in "fiub":
            return "array", columns.put(numpy.ascontiguousarray(value).reshape(-1)), value.shape
        return None

    def _put_items(
        self, items: Collection[object], pieces: PieceWriter, known: dict[Hashable, _Place]
    ) -> list[_Place]:
        keys = [_key(item) for item in items]
        new = {}
        for key, item in zip(keys, items, strict=True):
            if (place := known.get(key)) and place[0] in pieces.present:
                self._places[key] = place
            else:
                new[key] = item
        # Those that still grow get pieces of their own, which are freed when they have been written again.
        for grows in (False, True):
            for batch in _batches(
                {key: item for key, item in new.items() if buffer_internals.may_grow(item) == grows}
            ):
                name = pieces.add(pickle.dumps(list(batch.values())))
                self._places.update({key: (name, position) for position, key in enumerate(batch)})
        return [self._places[key] for key in keys]

    def load(self, saved: SavedBuffer, trial: Folder, is_own: bool) -> bool:
        """Fill the buffer from the pieces of `trial`, which may be another. Returns whether it fits as it is.

        One that was built otherwise, say with another capacity, is given the items, but not their priorities.
        """
        columns = Columns(saved.chain, (read_piece(trial, name) for name in saved.chain))
        fits = saved.settings == self._settings
        target = self.buffer if fits else Stub()
        _fill(target, saved, lambda layout: self._get(layout, columns, trial))
        if not fits:
            buffer_internals.pour(target, self.buffer)
        self._columns, self._places = (columns, self._places) if fits and is_own else (Columns(), {})
        return fits

    def salvage(self, saved: SavedBuffer, trial: Folder) -> None:
        """Give the buffer the items in those pieces that are intact, after `load` has met a lost one."""

        def get(layout: Layout) -> object:
            if layout[0] != "items":
                return None
            _, container, names, _ = layout
            return _filled(container, _intact_items(names, trial))

        remains = Stub()
        _fill(remains, saved, get)
        buffer_internals.pour(remains, self.buffer)
        self._columns = Columns()
        self._places = {}

    def reseed(self, seed: str) -> None:
        generators.reseed(all_attributes(self.buffer).values(), random.Random(seed))

    def _get(self, layout: Layout, columns: Columns, trial: Folder) -> object:
        match layout:
            case "tree", cls, rest, leaves:
                return buffer_internals.join_tree(cls, rest, columns.get_sequence(leaves))
            case "items", container, names, places:
                return _filled(container, self._get_items(names, columns.get_sequence(places), trial))
            case "sequence", container, values:
                return _filled(container, columns.get_sequence(values))
            case "dict", keys, values:
                return dict(zip(columns.get_sequence(keys), columns.get_sequence(values), strict=True))
        return columns.get(layout[1]).reshape(layout[2]).copy()

    def _get_items(self, names: list[str], places: list[tuple[int, int]], trial: Folder) -> list[object]:
        items: list[object] = [None] * len(places)
        wanted = collections.defaultdict(list)
        for index, (number, position) in enumerate(places):
            wanted[names[number]].append((index, position))
        for name, pairs in wanted.items():
            pickles = pickle.loads(read_piece(trial, name))
            for index, position in pairs:
                items[index] = pickle.loads(pickles[position])
                self._places[_key(items[index])] = name, position
        return items


class Stub:
    """Holds the attributes of a saved buffer while its items move into another."""


class _Identity(weakref.ref[object]):
    """Stands for a batch, which has no id, without keeping it alive once it is evicted."""

    __slots__ = ("_id",)

    def __init__(self, item: object) -> None:
        self._id = id(item)

    def __hash__(self) -> int:
        return self._id

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Identity) and self() is other() is not None)


def _fill(target: object, saved: SavedBuffer, get: Callable[[Layout], object]) -> None:
    """Give `target` the attributes of a saved buffer, or none. `get` makes the value of a layout."""
    made: dict[int, object] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, pickled: bytes) -> object:
            layout = pickle.loads(pickled)
            if layout == ("buffer",):
                return target
            if layout[-1] not in made:
                made[layout[-1]] = get(layout[:-1])
            return made[layout[-1]]

    for name, value in Unpickler(io.BytesIO(saved.pickled)).load().items():
        assign(target, name, value)


def _intact_items(names: list[str], trial: Folder) -> list[object]:
    """Return what these pieces hold, the oldest first. Of an episode that grew, the last version counts."""
    items = {}
    for name in names:
        with contextlib.suppress(LostPiece):
            for pickled in pickle.loads(read_piece(trial, name)):
                item = pickle.loads(pickled)
                items[buffer_internals.id_of(item)] = item
    for item in items.values():
        buffer_internals.end_growth(item)
    return list(items.values())


def _key(item: object) -> Hashable:
    return buffer_internals.version_of(item) or _Identity(item)


def _batches(items: dict[Hashable, object]) -> Iterator[dict[Hashable, bytes]]:
    batch, size = {}, 0
    for key, item in items.items():
        batch[key] = cloudpickle.dumps(item)
        size += len(batch[key])
        if size >= PIECE_SIZE:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _filled(container: tuple[type, int | None], values: list[object]) -> object:
    return values if container[0] is list else collections.deque(values, container[1])
