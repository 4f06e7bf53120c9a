"""Pickle and load single attributes. In such a pickle, nodes and fixtures stand as their paths."""

import functools
import io
import math
import pickle
import threading
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy
import xxhash
from ray import cloudpickle

from tune_resume import handles
from tune_resume._state import arrays, chunks, tensors
from tune_resume._state.constants import Constants
from tune_resume._state.fingerprints import fingerprint
from tune_resume._state.kinds import Kind, Path, Rules
from tune_resume._state.variables import is_importable

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}
# What pickles of earlier releases name, as a module or as "module:name", and the module that has it now.
RENAMED = {
    "tune_resume._rllib.state.buffers:SavedBuffer": "tune_resume._rllib.state.format_2",
    "tune_resume._rllib.state.pickling": "tune_resume._state.pickling",
    "tune_resume._rllib.state.snapshot": "tune_resume._state.snapshot",
    "tune_resume._rllib.state.tape": "tune_resume._rllib.state.episode_replay",
    "tune_resume._rllib.state.tensors": "tune_resume._state.tensors",
}


class TooLarge(Exception):
    """A value has more bytes than the pickler's limit."""


@dataclass
class Pickled:
    """The outcome of pickling one value."""

    parts: list[chunks.Part] = field(default_factory=list)  # the pickle, and the memory of its large arrays
    handles: list[str] = field(default_factory=list)  # the types of the handles that it refers to
    memo: Any = None

    @property
    def size(self) -> int:
        return chunks.size_of(self.parts)

    @property
    def digest(self) -> int:
        return xxhash.xxh3_128_intdigest(b"".join(part.digest for part in self.parts))

    @functools.cached_property
    def objects(self) -> dict[int, tuple[int, object]]:
        """The objects in the pickle by their ids, each with the number that it has when it is loaded."""
        return self.memo.copy()  # type: ignore[no-any-return]


def built_object(path: Path, code: int | None = None) -> object:
    """Stand in a pickle for the object at a path. `load` puts its own function in this one's place."""
    raise pickle.UnpicklingError(f"Only tune_resume can find {path}.")


def new_lock(name: str) -> object:
    """Stand in a pickle for a lock that training has made."""
    return getattr(threading, name)()


def code_of(value: object) -> int | None:
    """Return a digest of a function, a method or a handle, as a constructor may choose another next time."""
    if isinstance(value, handles.Lazy | handles.Artifact):
        return _digest_of_handle(value)
    function = value.__func__ if isinstance(value, types.MethodType) else value
    return _digest_of_code(function.__code__) if isinstance(function, types.FunctionType) else None


_digest_of_handle = functools.lru_cache(maxsize=1024)(fingerprint)


@functools.cache
def _digest_of_code(code: types.CodeType) -> int:
    return fingerprint((code.co_name, code))


def is_ez_pickle(cls: type) -> bool:
    """Tell whether Gymnasium pickles a class's instances as only the arguments of their constructor."""
    return any(base.__name__ == "EzPickle" for base in cls.__mro__)


@dataclass
class ValuePickler:
    """Pickles values at one moment, during which they do not change.

    Attributes:
        paths: By id, the paths of the objects that a new process builds too.
        built_tensors: The tensors among those objects.
        limit: The number of bytes above which a value raises `TooLarge`. With a limit, views are copied.
    """

    rules: Rules
    constants: Constants
    paths: Mapping[int, Path]
    built_tensors: Iterable[tensors.Tensor]
    limit: float
    # By address, the arrays that views refer to, so that each is hashed once for all of its views.
    _viewed: dict[int, tuple[object, chunks.Part | None]] = field(default_factory=dict)

    def dump(self, value: object, links: Mapping[int, object] | None = None) -> Pickled:
        """Pickle a value. `links` has, by id, the places of objects that other pickles hold already."""
        outcome = Pickled()
        file = io.BytesIO() if self.limit == math.inf else LimitedFile(self.limit)
        cls = _LinkingPickler if links or handles.lazy_values() else _Pickler
        pickler = cls(file, protocol=5, buffer_callback=functools.partial(self._set_apart, outcome.parts))
        pickler.reduce = functools.partial(self._reduce, outcome)
        pickler.links = links or {}

        try:
            pickler.dump(value)
        finally:
            del pickler.reduce  # so that no cycle keeps the pickle in memory

        outcome.parts.insert(0, chunks.part_of(file.getvalue()))
        outcome.memo = pickler.memo
        if outcome.size > self.limit:
            raise TooLarge
        return outcome

    def _set_apart(self, parts: list[chunks.Part], buffer: pickle.PickleBuffer) -> bool:
        """Make a part of a large array's memory. Returns whether the memory stays in the pickle."""
        if chunks.stays_in_pickle(buffer):
            return True
        data = buffer.raw()
        address = numpy.frombuffer(data, numpy.uint8).ctypes.data
        owner, part = self._viewed.get(address, (None, None))
        if part is None or part.data.nbytes != data.nbytes:
            part = chunks.part_of(data)
        if owner is not None:
            self._viewed[address] = owner, part
        parts.append(part)
        return False

    def _reduce(self, outcome: Pickled, value: Any) -> object:
        """Return the `__reduce__` value of an object that we pickle in our own way, or else None."""
        cls = type(value)
        kind = self.rules.kind_of(cls)
        if cls is handles.Lazy:  # a new process may give it another key, and would build a copy's value again
            value = self.constants.built_handles.get(value.key, value)
        path = self.paths.get(id(value))
        if path and not is_importable(value):
            if kind is Kind.HANDLE:
                outcome.handles.append(cls.__name__)
            return built_object, (path, code_of(value))
        if value in self.constants:
            return self.constants.reduce(value)
        if kind is Kind.TENSOR:
            return self._reduce_tensor(value)
        if arrays.is_plain(value):
            return self._reduce_array(value)
        if cls in _LOCKS:
            return new_lock, (_LOCKS[cls],)
        # An EzPickle loads without an error, as a new object.
        if kind is Kind.HANDLE or is_ez_pickle(cls):
            raise pickle.PicklingError(f"it holds a {cls.__name__}")
        return None

    def _reduce_array(self, array: Any) -> object:
        if array.nbytes > self.limit:
            raise TooLarge
        owner = arrays.owner_of(array)
        if owner is array or self.limit < math.inf:
            return arrays.reduce_whole(array)
        self._viewed.setdefault(owner.ctypes.data, (owner, None))
        return arrays.reduce_view(array, owner)

    def _reduce_tensor(self, tensor: tensors.Tensor) -> object:
        if not tensors.is_dense(tensor):
            raise pickle.PicklingError("it holds a tensor that is not dense")
        base = tensors.base_of(tensor)
        if tensors.fills_memory(base):
            self._tensor_owners.setdefault(tensors.memory_of(base), base)
        owner = self._tensor_owners.get(tensors.memory_of(tensor), tensor)
        if owner is tensor or tensor.requires_grad or self.limit < math.inf:
            return tensors.reduce(tensor)
        return tensors.reduce_view(tensor, owner)

    @functools.cached_property
    def _tensor_owners(self) -> dict[object, tensors.Tensor]:
        """By their memory, the tensors that others may be pickled as views of."""
        return {tensors.memory_of(owner): owner for owner in filter(tensors.fills_memory, self.built_tensors)}


class LimitedFile(io.BytesIO):
    """Stops a pickler as soon as it has written too much."""

    def __init__(self, limit: float) -> None:
        self._limit = limit

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._limit:
            raise TooLarge
        return super().write(data)


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    """Asks `reduce` about each object before cloudpickle does."""

    reduce: Callable[[object], object]
    links: Mapping[int, object]

    def reducer_override(self, value: object) -> object:
        return self.reduce(value) or super().reducer_override(value)


class _LinkingPickler(_Pickler):
    """A slower pickler, which can also stand in for lists and dicts."""

    def persistent_id(self, value: object) -> object:
        return handles.lazy_values().get(id(value)) or self.links.get(id(value))


class Unpickler(pickle.Unpickler):
    """Loads the state that any release has stored."""

    def find_class(self, module: str, name: str) -> Any:
        renamed = RENAMED.get(f"{module}:{name}") or RENAMED.get(module, module)
        return super().find_class(renamed, name)


def loads(data: bytes) -> Any:
    """Load a plain pickle that any release has stored."""
    return Unpickler(io.BytesIO(data)).load()


def load(
    parts: Sequence[bytearray],
    find: Callable[..., object],
    follow: Callable[[Any], object],
    move: Callable[[str], str],
) -> tuple[object, dict[int, object]]:
    """Load what `ValuePickler.dump` made. Returns the value, and the objects in it by their numbers.

    Args:
        find: Takes the place of `built_object`.
        follow: Resolves the links that `dump` was given.
        move: Gives the device that takes a saved one's place, for a tensor and for a `torch.device`.
    """

    def unpack(packed: tensors.Packed, device: str, *flags: bool) -> object:
        return tensors.unpack(packed, move(device), *flags)

    def moved_device(*type_and_index: object) -> object:
        return tensors.device_or_cpu(move(":".join(map(str, type_and_index))))

    class ValueUnpickler(Unpickler):
        def find_class(self, module: str, name: str) -> object:
            if (module, name) == ("torch", "device"):
                return moved_device
            found = super().find_class(module, name)
            if found is built_object:
                return find
            return unpack if found is tensors.unpack else found

        def persistent_load(self, place: object) -> object:
            return place.get() if isinstance(place, handles.Lazy) else follow(place)

    unpickler = ValueUnpickler(io.BytesIO(parts[0]), buffers=parts[1:])
    return unpickler.load(), dict(unpickler.memo.copy())
