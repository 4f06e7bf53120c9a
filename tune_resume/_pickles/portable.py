"""Pickles that outlive the cluster: data in Ray's object store is saved with them."""

from __future__ import annotations

import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import ray
from ray import cloudpickle
from ray.tune.registry import _ParameterRegistry

from tune_resume._record.blobs import Blobs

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
    """Its text completes "it holds ..."."""


def may_hold_references(data: bytes) -> bool:
    return any(mark in data for mark in _REFERENCE_MARKS)


def dumps(value: object, blobs: Blobs, identify: Callable[[Any], Any] = lambda _: None) -> bytes:
    """`identify` may give an id to stand for an object, which `loads` then has looked up."""
    buffer = io.BytesIO()
    _dump(value, buffer, lambda item: identify(item) or _id_of(item, blobs))
    return buffer.getvalue()


def dumps_alone(value: object, limit: int | None = None) -> bytes:
    """A plain pickle. Raises `Unrecordable` if it would need the cluster, or more than `limit` bytes."""

    def refuse(item: Any) -> None:
        if isinstance(item, ray.ObjectRef) or _dies_with_cluster(item):
            raise Unrecordable("a reference into the cluster")

    buffer = _LimitedBuffer(limit)
    _dump(value, buffer, refuse)
    return buffer.getvalue()


def loads(
    data: bytes, blobs: Blobs, look_up: Callable[[Any], Any] | None = None, *, dry: bool = False
) -> Any:
    """A dry load checks that everything can be loaded, and needs no cluster."""

    def stored(digest: str) -> Any:
        value = loads(blobs.get(digest, "data from Ray's object store"), blobs, dry=dry)
        return object() if dry else ray.put(value)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            if key[0] == "object":
                return stored(key[1])
            if key[0] == "parameters":
                registry = _ParameterRegistry()
                registry.references = {name: stored(digest) for name, digest in key[1]}
                return registry
            assert look_up
            return look_up(key)

    return Unpickler(io.BytesIO(data)).load()


def definitions_in(value: object) -> list[Any]:
    """The functions and classes that a pickle of `value` would hold or refer to."""
    found: list[Any] = []

    def note(item: Any) -> str | None:
        if isinstance(item, type | types.FunctionType):
            found.append(item)
        return (
            "skipped"
            if isinstance(item, ray.ObjectRef | _ParameterRegistry) or _dies_with_cluster(item)
            else None
        )

    _dump(value, io.BytesIO(), note)
    return found


class _LimitedBuffer(io.BytesIO):
    def __init__(self, limit: int | None) -> None:
        self._limit = limit

    def write(self, data: Any) -> int:
        if self._limit and self.tell() + memoryview(data).nbytes > self._limit:
            raise Unrecordable(f"over {self._limit} bytes")
        return super().write(data)


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    identify: Callable[[Any], Any]

    def persistent_id(self, item: Any) -> Any:
        return None if type(item) in _PLAIN else self.identify(item)


def _dump(value: object, file: io.BytesIO, persistent_id: Callable[[Any], Any]) -> None:
    pickler = _Pickler(file)
    pickler.identify = persistent_id
    pickler.dump(value)


def _id_of(item: Any, blobs: Blobs) -> Any:
    if isinstance(item, ray.ObjectRef):
        return "object", _store(item, blobs, "an object reference")
    if isinstance(item, _ParameterRegistry):  # its keys are f"{trainable}_{argument}"
        values = (item.to_flush | item.references).items()
        return "parameters", [
            (k, _store(v, blobs, f"the with_parameters argument {k.rpartition('>_')[2]!r}"))
            for k, v in values
        ]
    if kind := _dies_with_cluster(item):
        raise Unrecordable(kind)
    return None


def _dies_with_cluster(item: Any) -> str | None:
    if isinstance(item, ray.actor.ActorHandle):
        return f"an actor handle ({item._ray_actor_creation_function_descriptor.class_name})"
    dataset = getattr(sys.modules.get("ray.data"), "Dataset", None)
    return "a Ray dataset" if dataset and isinstance(item, dataset) else None


def _store(value: Any, blobs: Blobs, what: str) -> str:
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
