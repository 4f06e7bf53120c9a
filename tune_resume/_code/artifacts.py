"""The artifacts that this process knows of, and the experiments that store them.

A module calls `artifact()` again at each import, perhaps on a machine that lacks the file. So the record
notes the *place* of each such call, as "module:path", and a resume supplies the artifact stored for it.
"""

import contextlib
import itertools
import operator
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

from tune_resume._code.cache import cached
from tune_resume._common.wording import option
from tune_resume._record.blobs import Blobs
from tune_resume.errors import ResumeError

# These belong to the process, as a module makes its handles on import and every experiment may use them.
handles: dict[str, os.PathLike[str]] = {}  # by hash
indexes: dict[str, bytes] = {}  # by hash
places: dict[str, str] = {}  # place -> hash, of the handles that this process has made from files
_suppliers: dict[str, Callable[[], Blobs]] = {}  # hash -> the record that stores the artifact
_recorded: list["_RecordedPlaces"] = []


class _RecordedPlaces:
    """Matches `artifact()` calls to places by module and path ending, as paths differ between machines."""

    def __init__(self, digests: Mapping[str, str], is_same_code: bool) -> None:
        self._digests = digests
        self._is_same_code = is_same_code
        self._taken_for: dict[str, Path] = {}

    def digest_for(self, module: str, path: Path) -> str | None:
        prefix = f"{module}:"
        own = {place: Path(place.removeprefix(prefix)) for place in self._digests if place.startswith(prefix)}
        if not self._is_same_code and path.exists():  # an edited module may well mean another file
            own = {place: recorded for place, recorded in own.items() if recorded == path}

        scores = {place: _common_ending(recorded, path) for place, recorded in own.items()}
        best = [place for place, score in scores.items() if score and score == max(scores.values())]
        for place in best:  # equally good ones go in the order of the calls
            if self._taken_for.setdefault(place, path) == path:
                return self._digests[place]
        if best and not own[best[0]].is_absolute():  # a record that has only the file's name
            raise ResumeError(
                f"The module {module} has several artifacts named {path.name}, and the record holds "
                f"only one. Put the files back where they were, and resume with {option('code', 'current')}."
            )
        return None


def _common_ending(recorded: Path, path: Path) -> int:
    """Return how many parts two paths share at their ends."""
    matches = map(operator.eq, reversed(recorded.parts), reversed(path.parts))
    return sum(itertools.takewhile(bool, matches))


@contextlib.contextmanager
def supplied(
    stored: Collection[str],
    blobs: Callable[[], Blobs],
    recorded_places: Mapping[str, str] | None = None,
    is_same_code: bool = True,
) -> Iterator[None]:
    """Let handles resolve to an experiment's stored artifacts, and match its places during the block."""
    _suppliers.update(dict.fromkeys(stored, blobs))  # these stay, as handles outlive a run in its results
    own = _RecordedPlaces(recorded_places or {}, is_same_code)
    _recorded.append(own)
    try:
        yield
    finally:
        _recorded.remove(own)


def stored_for(module: str, path: Path) -> str | None:
    """Return the hash that the running experiment recorded for this module's `artifact(path)`, if any."""
    return _recorded[-1].digest_for(module, path) if _recorded else None


def local_copy(digest: str) -> Path | None:
    """Return the cache's folder with a stored artifact, or None if no known experiment stores it."""
    from tune_resume._record.artifacts import fetch  # only now, as most workers use no artifact

    if digest not in _suppliers:
        return None
    return cached("artifacts", digest, lambda new: fetch(digest, _suppliers[digest](), new))


def used_by(pickles: Iterable[bytes]) -> set[str]:
    """Return the hashes of the artifacts that are in these pickles or that an imported module made."""
    contents = list(pickles)
    pickled = {digest for digest in handles if any(digest.encode() in data for data in contents)}
    return pickled | set(places.values())


def store(digest: str, blobs: Blobs) -> None:
    """Copy the artifact of one of this process's handles into a record."""
    from tune_resume._record import artifacts

    path = Path(handles[digest])
    artifacts.store(path, indexes.get(digest) or artifacts.index_of(path), blobs)
