"""Save and load a replay buffer.

Every save looks at the whole buffer, and storing by content finds what is new. For that, the episodes or
batches are pickled in groups that stay the same from save to save. Long sequences of numbers become arrays.
In the pickle of the buffer's attributes, a `Layout` takes the place of each value that is stored apart.
"""

import collections
import contextlib
import functools
import io
import pickle
import random
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy
from ray import cloudpickle

from tune_resume._common import generators
from tune_resume._common.containment import ignored
from tune_resume._rllib.hints import ReplayBuffer
from tune_resume._rllib.state import buffer_internals, sequences
from tune_resume._rllib.state.sequences import Layout
from tune_resume._state import chunks
from tune_resume._state.chunks import ChunkWriter, LostPiece, Stored
from tune_resume._state.kinds import all_attributes, assign

_LONG = 256  # values, from which on a container is stored apart
_STEPS_IN_A_GROUP = 1024  # on average


class StoredBuffer(NamedTuple):
    """A buffer as a checkpoint holds it. Stored pickles name this class and its fields."""

    attributes: Stored  # their pickle, with layouts in the place of all that is long
    settings: dict[str, object]  # the buffer's class and numbers, as it was built


class BufferReader(Protocol):
    """Reads the parts of a saved buffer. Each method may raise `LostPiece`."""

    settings: dict[str, object]

    def attributes(self) -> bytes: ...

    def array(self, reference: Any) -> numpy.ndarray: ...

    def items(self, layout: Layout) -> list[object]: ...

    def intact_items(self, layout: Layout) -> list[object]: ...


class StoredBufferReader:
    """The `BufferReader` of a `StoredBuffer`."""

    def __init__(self, saved: StoredBuffer, stored: chunks.Chunks) -> None:
        self.settings = saved.settings
        self._saved = saved
        self._stored = stored

    def attributes(self) -> bytes:
        return bytes(*chunks.read(self._saved.attributes, self._stored))

    def array(self, reference: tuple[str, Stored]) -> numpy.ndarray:
        dtype, stored = reference
        return numpy.frombuffer(*chunks.read(stored, self._stored), dtype)

    def items(self, layout: Layout) -> list[object]:
        return [item for group in layout[2] for item in self._group(group)]

    def intact_items(self, layout: Layout) -> list[object]:
        items = []
        for group in layout[2]:
            with contextlib.suppress(LostPiece):
                items += self._group(group)
        return items

    def _group(self, group: Stored) -> list[object]:
        data, *buffers = chunks.read(group, self._stored)
        return list(pickle.loads(data, buffers=buffers))


class BufferStore:
    """Saves and loads one buffer."""

    def __init__(self, buffer: ReplayBuffer) -> None:
        self.buffer = buffer
        self._settings: dict[str, object] = {
            name: value for name, value in all_attributes(buffer).items() if isinstance(value, int | float)
        }
        self._settings["class"] = type(buffer).__name__

    def save(self, writer: ChunkWriter) -> StoredBuffer:
        """Give the buffer's contents to `writer`, and return what refers to them."""
        # By id. Each value is kept alive with its pickled layout, so that no other value gets its id.
        layouts: dict[int, tuple[object, bytes]] = {id(self.buffer): (self.buffer, pickle.dumps(("buffer",)))}

        class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
            def persistent_id(self, value: object) -> bytes | None:
                if id(value) not in layouts:
                    layout = _put(value, writer)
                    if not layout:
                        return None
                    layouts[id(value)] = value, cloudpickle.dumps((*layout, len(layouts)))
                return layouts[id(value)][1]

        file = io.BytesIO()
        Pickler(file).dump(all_attributes(self.buffer))
        return StoredBuffer(writer.put([chunks.part_of(file.getvalue())]), self._settings)

    def load(self, reader: BufferReader) -> bool:
        """Fill the buffer. Returns whether the saved one fits it as it is.

        A buffer that was built otherwise, say with another capacity, gets the items without their priorities.
        """
        fits = reader.settings == self._settings
        target = self.buffer if fits else _Attributes()
        _fill(target, reader.attributes(), lambda layout: _get(layout, reader))
        if not fits:
            buffer_internals.move_items(target, self.buffer)
        return fits

    def salvage(self, reader: BufferReader) -> bool:
        """Add the items of the intact pieces, after `load` has met a lost piece. Returns whether any were."""
        found: list[object] = []

        def get(layout: Layout) -> object:
            if layout[0] != "items":
                return None
            items = reader.intact_items(layout)
            for item in items:
                buffer_internals.close_episode(item)
            found.extend(items)
            return _filled(layout[1], items)

        remains = _Attributes()
        _fill(remains, reader.attributes(), get)
        buffer_internals.move_items(remains, self.buffer)
        return bool(found)

    def reseed(self, seed: str) -> None:
        generators.reseed(all_attributes(self.buffer).values(), random.Random(seed))


class _Attributes:
    """Holds the attributes of a saved buffer while its items move into another."""


def _put(value: Any, writer: ChunkWriter) -> Layout | None:
    """Store a long value apart from the buffer's pickle and return its layout. Other values have none."""

    def put(array: numpy.ndarray) -> tuple[str, Stored]:
        return array.dtype.str, writer.put([chunks.part_of(array.view("u1").data)], is_large=bool(array.size))

    cls = type(value)
    if buffer_internals.is_segment_tree(value):
        nodes, first_leaf, rest = buffer_internals.split_tree(value)  # the inner nodes follow from the leaves
        return "tree", cls, rest, sequences.pack(nodes, put, first_leaf)
    if cls in (list, collections.deque) and value:
        container = cls, getattr(value, "maxlen", None)
        if buffer_internals.is_experience(value[0]):
            return (
                "items",
                container,
                [writer.put(_parts_of(group), is_large=True) for group in _groups(value)],
            )
        if len(value) >= _LONG:
            return "sequence", container, sequences.pack(value, put)
    if cls is dict and len(value) >= _LONG:
        return "dict", sequences.pack(value.keys(), put), sequences.pack(value.values(), put)
    if cls is numpy.ndarray and value.size >= _LONG and value.dtype.kind in "fiub":
        return "array", put(numpy.ascontiguousarray(value).reshape(-1)), value.shape
    return None


def _get(layout: Layout, reader: BufferReader) -> object:
    """Return the value that `_put` has stored."""
    unpack = functools.partial(sequences.unpack, get=reader.array)
    match layout:
        case "tree", cls, rest, leaves:
            return buffer_internals.join_tree(cls, rest, unpack(leaves))
        case "items", container, *_:
            return _filled(container, reader.items(layout))
        case "sequence", container, values:
            return _filled(container, unpack(values))
        case "dict", keys, values:
            return dict(zip(unpack(keys), unpack(values), strict=True))
    return reader.array(layout[1]).reshape(layout[2]).copy()


def _groups(items: Iterable[object]) -> Iterator[list[object]]:
    """Split a buffer's items into groups.

    Each item decides by itself whether it ends a group, so adding and evicting change only two groups.
    """
    group = []
    for item in items:
        group.append(item)
        if zlib.crc32(b"%d" % id(item)) % _STEPS_IN_A_GROUP < buffer_internals.steps_in(item):
            yield group
            group = []
    if group:
        yield group


def _parts_of(group: list[object]) -> list[chunks.Part]:
    """Pickle a group. Plain pickle is nearly twice as fast, and is enough unless an item holds code."""
    with ignored():
        data, buffers = _pickled(group, pickle.dumps)
        if b"__main__" not in data:
            return [chunks.part_of(data), *buffers]
    data, buffers = _pickled(group, cloudpickle.dumps)
    return [chunks.part_of(data), *buffers]


def _pickled(group: list[object], dumps: Callable[..., bytes]) -> tuple[bytes, list[chunks.Part]]:
    buffers = []

    def set_apart(buffer: pickle.PickleBuffer) -> bool:
        if chunks.stays_in_pickle(buffer):
            return True
        buffers.append(chunks.part_of(buffer.raw()))
        return False

    return dumps(group, protocol=5, buffer_callback=set_apart), buffers


def _fill(target: object, attributes: bytes, get: Callable[[Layout], object]) -> None:
    """Give `target` the attributes of a saved buffer, all or none. `get` makes the value of a layout."""
    made: dict[int, object] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, pickled: bytes) -> object:
            layout = pickle.loads(pickled)
            if layout == ("buffer",):
                return target
            number = layout[-1]
            if number not in made:
                made[number] = get(layout[:-1])
            return made[number]

    for name, value in Unpickler(io.BytesIO(attributes)).load().items():
        assign(target, name, value)


def _filled(container: tuple[type, int | None], values: list[object]) -> object:
    cls, maxlen = container
    return values if cls is list else collections.deque(values, maxlen)
