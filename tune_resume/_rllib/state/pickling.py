"""Pickles of single attributes, in which nodes and fixtures stand as their paths."""

import contextlib
import io
import pickle
import threading
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy
from ray import cloudpickle

from tune_resume import handles
from tune_resume._rllib.state import tensors
from tune_resume._rllib.state.kinds import Kind, kind_of

Path = tuple[str, ...]
"""The name of a root, and the attributes and keys that led from it to an object when it was built."""

LARGE = 1 << 20  # from here on, a value is stored once for all the checkpoints that have it unchanged
HUGE = 16 << 20  # from here on, one that is as it was built is left to the constructor
UNCHECKED = 256 << 20  # from here on, we take it for unchanged if it is still the same object

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}


class TooLarge(Exception):
    """A value has more bytes than it is worth looking at."""


@dataclass
class Pickled:
    """The outcome of pickling one value. It is also the file that the pickler writes to."""

    keep: float  # how many bytes to keep at most
    look: float  # and to look at
    size: int = 0
    digest: int = 0
    chunks: list[bytes] = field(default_factory=list)
    handles: list[str] = field(default_factory=list)  # the types of those that it refers to
    objects: dict[int, tuple[int, object]] = field(default_factory=dict)  # by id, with their number in it

    def write(self, data: Any) -> None:
        data = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self.size += len(data)
        if self.size > self.look:
            raise TooLarge
        self.digest = zlib.crc32(data, self.digest)
        if self.size <= self.keep:
            self.chunks.append(bytes(data))


def built_object(path: Path) -> object:
    """Stand in a pickle for the object at a path. `load` puts its own function in this one's place."""
    raise pickle.UnpicklingError(f"Only tune_resume can find {path}.")


def new_lock(name: str) -> object:
    return getattr(threading, name)()


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    paths: Mapping[int, Path]
    outcome: Pickled

    def reducer_override(self, value: Any) -> object:
        cls = type(value)
        kind = kind_of(cls)
        if path := self.paths.get(id(value)):
            self.outcome.handles += [cls.__name__] if kind is Kind.HANDLE else []
            return built_object, (path,)
        if kind is Kind.TENSOR:
            return tensors.reduce(value)
        if cls in _LOCKS:
            return new_lock, (_LOCKS[cls],)
        # An EzPickle loads without an error, as a new object.
        if kind is Kind.HANDLE or (
            not isinstance(value, type) and hasattr(cls, "__setstate__") and is_ez_pickle(cls)
        ):
            raise pickle.PicklingError(f"it holds a {cls.__name__}")
        if isinstance(value, numpy.ndarray) and value.nbytes > self.outcome.look:
            raise TooLarge  # before numpy copies it
        return super().reducer_override(value)


def is_ez_pickle(cls: type) -> bool:
    return any(base.__name__ == "EzPickle" for base in cls.__mro__)


class _LinkingPickler(_Pickler):
    """A slower pickler, which can also stand in for lists and dicts."""

    elsewhere: Mapping[int, object]

    def persistent_id(self, value: object) -> object:
        return handles.lazy_values().get(id(value)) or self.elsewhere.get(id(value))


def dump(
    value: object,
    paths: Mapping[int, Path],
    *,
    keep: float = float("inf"),
    look: float = float("inf"),
    elsewhere: Mapping[int, object] | None = None,
) -> Pickled:
    """Pickle a value. `elsewhere` has, by id, the places of objects that other pickles hold already."""
    outcome = Pickled(keep, look)
    pickler = (_LinkingPickler if elsewhere or handles.lazy_values() else _Pickler)(outcome, protocol=5)
    pickler.paths, pickler.outcome, pickler.elsewhere = paths, outcome, elsewhere or {}
    with contextlib.suppress(TooLarge):
        pickler.dump(value)
        outcome.objects = pickler.memo.copy() if outcome.size < LARGE else {}
        return outcome
    return Pickled(keep, look, size=int(look) + 1)


def load(
    data: bytes, find: Callable[[Path], object], follow: Callable[[Any], object], move: Callable[[str], str]
) -> tuple[object, dict[int, object]]:
    """Return a value and its objects by number.

    `follow` resolves the places that `dump` was given, and `move` gives a tensor's device for its saved one.
    """

    def unpack(packed: tensors.Packed, device: str, *flags: bool) -> object:
        return tensors.unpack(packed, move(device), *flags)

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> object:
            found = super().find_class(module, name)
            return find if found is built_object else unpack if found is tensors.unpack else found

        def persistent_load(self, place: object) -> object:
            return place.get() if isinstance(place, handles.Lazy) else follow(place)

    unpickler = Unpickler(io.BytesIO(data))
    return unpickler.load(), dict(unpickler.memo.copy())
