"""Pickles that outlive the cluster: data in Ray's object store is saved with them, and secrets are not."""

import io
import pickle
import pickletools
import sys
import types
from collections.abc import Callable
from typing import Any

import ray
from ray import cloudpickle

from tune_resume._common.containment import ignored
from tune_resume._ray.registry import ParameterRegistry, class_of_actor
from tune_resume._record.blobs import Blobs
from tune_resume._secrets import references

Id = tuple[str, str | None]  # stands for an object in a pickle: its kind and its name
DATA_LIMIT = 100 * 10**6
_REFERENCE_MARKS = (
    b"_ParameterRegistry",
    b"object_ref_deserializer",
    b"actor_handle_deserializer",
    b"ActorHandle",
    b"ray.data.",
)
_PLAIN = frozenset({str, int, float, bool, bytes, type(None), list, dict, tuple})


class Unrecordable(Exception):
    """A value cannot outlive the cluster. The text completes "it holds ..."."""


def may_hold_references(data: bytes) -> bool:
    """Tell, without loading a plain pickle, whether it may refer to anything in the cluster."""
    return any(mark in data for mark in _REFERENCE_MARKS)


def dumps(value: object, blobs: Blobs, identify: Callable[[object], Id | None] = lambda _: None) -> bytes:
    """Pickle a value, with its data from the object store in `blobs`. `identify` gives objects ids."""
    buffer = io.BytesIO()
    _dump(value, buffer, lambda item: identify(item) or _id_of(item, blobs))
    return references.current().hide(buffer.getvalue())


def dumps_alone(value: object, limit: int | None = None) -> bytes:
    """Return a plain pickle. Raises `Unrecordable` if it would need the cluster, or over `limit` bytes."""

    def refuse(item: object) -> None:
        if isinstance(item, ray.ObjectRef) or _dies_with_cluster(item):
            raise Unrecordable("a reference into the cluster")

    buffer = _LimitedBuffer(limit)
    _dump(value, buffer, refuse)
    return buffer.getvalue()


def loads(
    data: bytes,
    blobs: Blobs,
    look_up: Callable[[Id], object] | None = None,
    *,
    dry: bool = False,
    stand_in: Callable[[object], object] = lambda value: object(),
) -> Any:
    """Load what `dumps` gave, with `look_up` for its ids.

    Stored data goes back into Ray's object store. A dry load needs no cluster, and calls `stand_in` instead.
    """

    def stored(digest: str) -> object:
        value = loads(blobs.get(digest, "data from Ray's object store"), blobs, dry=dry, stand_in=stand_in)
        return stand_in(value) if dry else ray.put(value)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> object:
            if key[0] == "object":
                return stored(key[1])
            if key[0] == "parameters":
                registry = ParameterRegistry()
                registry.references = {name: stored(digest) for name, digest in key[1]}
                return registry
            assert look_up
            return look_up(key)

    return Unpickler(io.BytesIO(references.current().fill(data))).load()


def loads_here(data: bytes, blobs: Blobs) -> Any:
    """Load a value to look at, with the data themselves in place of references into Ray's object store."""
    return loads(data, blobs, dry=True, stand_in=lambda value: value)


def has_ids(data: bytes) -> bool:
    """Tell whether a pickle refers to anything outside itself, for which a dry load gives stand-ins."""
    return any(opcode.name == "BINPERSID" for opcode, _, _ in pickletools.genops(data))


def definitions_in(value: object) -> list[Any]:
    """Return the functions and classes that a pickle of `value` would hold or refer to."""
    with ignored():  # a value that does not pickle is reported where it is stored
        return objects_in(value, lambda item: isinstance(item, type | types.FunctionType))
    return []


def objects_in(value: object, is_wanted: Callable[[object], bool]) -> list[object]:
    """Return the wanted ones of the objects that a pickle of `value` would hold, apart from plain data."""
    found: list[object] = []

    def note(item: object) -> str | None:
        if is_wanted(item):
            found.append(item)
        is_reference = isinstance(item, ray.ObjectRef | ParameterRegistry) or _dies_with_cluster(item)
        return "skipped" if is_reference else None

    _dump(value, io.BytesIO(), note)
    return found


class _LimitedBuffer(io.BytesIO):
    """A buffer that ends the pickling as soon as it is over its limit."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit

    def write(self, data: Any) -> int:
        if self._limit and self.tell() + memoryview(data).nbytes > self._limit:
            raise Unrecordable(f"over {self._limit} bytes")
        return super().write(data)


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    identify: Callable[[object], object]

    def persistent_id(self, item: object) -> object:
        return None if type(item) in _PLAIN else self.identify(item)


def _dump(value: object, file: io.BytesIO, persistent_id: Callable[[object], object]) -> None:
    pickler = _Pickler(file)
    pickler.identify = persistent_id
    pickler.dump(value)


def _id_of(item: object, blobs: Blobs) -> object:
    """Return the persistent id of a reference into the object store, and store its data. Else None."""
    if isinstance(item, ray.ObjectRef):
        return "object", _store(item, blobs, "an object reference")
    if isinstance(item, ParameterRegistry):  # its keys are f"{trainable}_{argument}"
        digests = []
        for key, value in (item.to_flush | item.references).items():
            argument = key.rpartition(">_")[2]
            digests.append((key, _store(value, blobs, f"the with_parameters argument {argument!r}")))
        return "parameters", digests
    if kind := _dies_with_cluster(item):
        raise Unrecordable(kind)
    return None


def _dies_with_cluster(item: object) -> str | None:
    """Describe an object that nothing can store, for a message. Return None for any other."""
    if isinstance(item, ray.actor.ActorHandle):
        return f"an actor handle ({class_of_actor(item)})"
    dataset = getattr(sys.modules.get("ray.data"), "Dataset", None)
    return "a Ray dataset" if dataset and isinstance(item, dataset) else None


def _store(value: object, blobs: Blobs, what: str) -> str:
    """Add a value, or the one behind a reference, to the blobs, and return its digest."""
    too_large = Unrecordable(f"{what}, which is over {DATA_LIMIT // 10**6} MB")
    if isinstance(value, ray.ObjectRef):
        location = ray.experimental.get_object_locations([value]).get(value, {})
        if (location.get("object_size") or 0) > DATA_LIMIT:  # known without fetching it
            raise too_large
        try:
            value = ray.get(value, timeout=30)
        except ray.exceptions.RayError as error:
            raise Unrecordable(f"{what}, whose value is not available ({type(error).__name__})") from None
    try:
        data = dumps(value, blobs)
    except Unrecordable as error:
        raise Unrecordable(f"{error} in {what}") from None
    if len(data) > DATA_LIMIT:
        raise too_large
    return blobs.add(data)
