"""A recorded source has two locations on a machine: the original project, and a copy in the cache."""

import contextlib
import functools
import os
import posixpath
from collections.abc import Callable
from importlib import machinery
from pathlib import Path

from tune_resume._code.cache import cached, foreign_files
from tune_resume._code.source import Source
from tune_resume._record.blobs import Blobs

_COPY = "parent/project"  # with a folder above it, for links to what lies beside the project
_SUFFIXES = (*machinery.EXTENSION_SUFFIXES, *machinery.SOURCE_SUFFIXES)  # in the order that Python tries


class Tree:
    """Locates the files of one recorded source, by names relative to its origin. The copy is made on demand.

    With `at_origin`, recorded modules carry the paths of the originals if the project is on this machine.
    """

    def __init__(self, digest: str, source: Source, blobs: Callable[[], Blobs], at_origin: bool) -> None:
        self.digest, self.source, self._blobs, self._may_use_origin = digest, source, blobs, at_origin
        self._copy: Path | None = None
        self._prefixes = {os.path.join(path, "") for path in (source.origin, os.path.realpath(source.origin))}

    @functools.cached_property
    def at_origin(self) -> bool:
        return self._may_use_origin and self.source.is_at_origin()

    @functools.cached_property
    def folders(self) -> set[str]:
        found = {"."}
        for name in self.source.files:
            while (name := posixpath.dirname(name)) and name not in found:
                found.add(name)
        return found

    @functools.cached_property
    def stems(self) -> set[str]:
        """Return the last parts of all the module names that can be imported from it."""
        paths = (*self.source.files, *self.folders)
        stems = {path.rpartition("/")[2].partition(".")[0] for path in paths}
        return stems | {name.rpartition(".")[2] for name in self.source.placed}

    def copy(self) -> Path:
        """Return the folder in the cache that holds the recorded files."""
        if self._copy is None:
            home = cached("source", self.digest, lambda new: self.source.unpack(self._blobs(), new / _COPY))
            self._copy = home / _COPY
            self._prefixes |= {os.path.join(path, "") for path in (self._copy, self._copy.resolve())}
            if not self._may_use_origin and os.path.isdir(self.source.origin):
                self._link_unrecorded(self._copy)
        return self._copy

    def output_in_copy(self) -> list[Path]:
        return foreign_files(self._copy.parents[1]) if self._copy else []

    def original(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.source.origin, name))

    def shown(self, folder: str) -> str:
        """Return the path under which recorded code sees one of the folders."""
        original = self.original(folder)
        return original if self.at_origin and os.path.isdir(original) else str(self.copy() / folder)

    def name_of(self, path: str) -> str | None:
        """Return the name of a path in the origin or in the copy, or None if it is in neither."""
        full = os.path.join(os.path.abspath(path), "")
        prefix = max((prefix for prefix in self._prefixes if full.startswith(prefix)), key=len, default=None)
        return None if prefix is None else full[len(prefix) : -1].replace(os.sep, "/") or "."

    def is_in_copy(self, path: str) -> bool:
        return self._copy is not None and Path(os.path.realpath(path)).is_relative_to(self._copy.resolve())

    def is_intact(self, name: str) -> bool:
        return self.source.matches(name, Path(self.original(name)))

    def places_of(self, module: str) -> list[str]:
        """Return where the launch imported a module from, as names without a suffix."""
        parts = module.split(".")
        for length in range(len(parts), 0, -1):
            if placed := self.source.placed.get(".".join(parts[:length])):
                return [posixpath.join(placed, *parts[length:])]
        roots = self.source.modules.get(parts[0], ())
        return [posixpath.normpath(posixpath.join(root, *parts)) for root in roots]

    def module_file(self, place: str) -> str | None:
        names = (place + middle + suffix for middle in ("/__init__", "") for suffix in _SUFFIXES)
        is_module = place.endswith(_SUFFIXES) and place in self.source.files  # one that is `placed`
        return place if is_module else next((name for name in names if name in self.source.files), None)

    def _link_unrecorded(self, copy: Path) -> None:
        """Link unrecorded files into the copy, because code finds its data through `__file__`."""
        origin = Path(self.source.origin)
        for theirs, ours in [*((origin / f, copy / f) for f in self.folders), (origin.parent, copy.parent)]:
            with contextlib.suppress(OSError):  # Windows may forbid links, and workers race to make them
                for name in set(os.listdir(theirs)) - set(os.listdir(ours)) - {"__pycache__"}:
                    with contextlib.suppress(FileExistsError):
                        (ours / name).symlink_to(theirs / name)
