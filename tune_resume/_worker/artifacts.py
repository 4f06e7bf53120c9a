"""The artifacts that this process knows of, and the experiments that can supply them."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from tune_resume._record import artifacts
from tune_resume._record.blobs import Blobs
from tune_resume._worker.cache import cached

handles: dict[str, os.PathLike[str]] = {}
indexes: dict[str, bytes] = {}
places: dict[str, str] = {}  # "module:file name" -> hash, for handles that a module makes as it is imported
_suppliers: dict[str, Callable[[], Blobs]] = {}
_recorded_places: list[Mapping[str, str]] = []


@contextlib.contextmanager
def supplied(stored: Mapping[str, str], blobs: Callable[[], Blobs]) -> Iterator[None]:
    _suppliers.update(dict.fromkeys(stored, blobs))  # these stay, as handles outlive a run in its results
    by_place = {place: digest for digest, place in stored.items() if place}
    _recorded_places.append(by_place)
    try:
        yield
    finally:
        _recorded_places.remove(by_place)


def stored_for(place: str) -> str | None:
    return _recorded_places[-1].get(place) if _recorded_places else None


def local_copy(digest: str) -> Path | None:
    if digest not in _suppliers:
        return None
    return cached("artifacts", digest, functools.partial(artifacts.fetch, digest, _suppliers[digest]()))


def used_by(pickles: Iterable[bytes]) -> dict[str, str]:
    """Hash -> place, for the handles that are in these pickles or belong to a module."""
    contents = list(pickles)
    found = {digest: "" for digest in handles if any(digest.encode() in data for data in contents)}
    return found | {digest: place for place, digest in places.items()}


def store(digest: str, blobs: Blobs) -> None:
    path = Path(handles[digest])
    artifacts.store(path, indexes.get(digest) or artifacts.index_of(path), blobs)
