"""The arrays and tensors inside `lazy` values. They count as constant, so a pickle only names them."""

import functools
import gc
from collections.abc import Container, Iterator
from typing import Any

import numpy

from tune_resume import handles
from tune_resume._state import arrays, tensors
from tune_resume._state.fingerprints import fingerprint
from tune_resume._state.kinds import CODE, SCALARS


class Constants:
    """The arrays and tensors of the `lazy` values that this process has built."""

    def __init__(self) -> None:
        self.built_handles: dict[str, handles.Lazy[object]] = {}  # the handles that have a path, by key
        self._searched: set[int] = set()  # the ids of `lazy` values
        self._handles: dict[int, tuple[handles.Lazy[object], object]] = {}  # with the part, by its id
        self._digests: dict[int, int] = {}

    def __contains__(self, value: object) -> bool:
        return id(value) in self._handles

    def update(self, built: Container[int]) -> None:
        """Search the `lazy` values that are new, without entering the objects whose ids are in `built`."""
        for key, handle in list(handles.lazy_values().items()):
            if key not in self._searched:
                self._searched.add(key)
                self._handles |= {id(part): (handle, part) for part in _parts_of(handle.get(), built)}

    def reduce(self, part: Any) -> tuple[Any, ...]:
        """Return the `__reduce__` value that names an array or a tensor by its handle and its digest."""
        if id(part) not in self._digests:
            self._digests[id(part)] = fingerprint(part)
        return part_of_lazy, (self._handles[id(part)][0], self._digests[id(part)])


def part_of_lazy(handle: handles.Lazy[object], digest: int) -> object:
    """Find an array or a tensor again as a pickle loads."""
    parts = _by_digest(id(handle.get()))
    if digest not in parts:
        raise LookupError(f"it is a part of {handle!r}, which was built otherwise this time")
    return parts[digest]


@functools.cache
def _by_digest(key: int) -> dict[int, object]:
    return {fingerprint(part): part for part in _parts_of(handles.lazy_values()[key].get(), ())}


def _parts_of(lazy: object, built: Container[int]) -> Iterator[object]:
    waiting = [lazy]
    seen = {id(lazy)}
    while waiting:
        value = waiting.pop()
        if isinstance(value, numpy.ndarray):
            yield arrays.owner_of(value)
        elif tensors.is_tensor(value):
            yield tensors.base_of(value)
        elif id(value) not in built and not isinstance(value, CODE):
            for item in gc.get_referents(value):
                if type(item) not in SCALARS and id(item) not in seen:
                    seen.add(id(item))
                    waiting.append(item)
