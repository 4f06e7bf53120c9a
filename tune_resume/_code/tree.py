"""A recorded source has up to three locations on a machine.

They are the original project, a copy in the cache that stays as it was recorded, and a working copy in the
cache. The working copy stands in for a project that is absent, so an experiment writes there.
"""

import contextlib
import functools
import os
import posixpath
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import machinery
from pathlib import Path

from tune_resume._code.cache import cached
from tune_resume._code.output.put_back import put_back_in_copy
from tune_resume._record.blobs import Blobs, digest_of
from tune_resume._record.output import StoredOutput
from tune_resume._record.source import CODE_SUFFIXES, Source, is_code

_COPY = "parent/project"  # with a folder above it, for links to what lies beside the project
_SUFFIXES = (*machinery.EXTENSION_SUFFIXES, *machinery.SOURCE_SUFFIXES)  # in the order that Python tries
UNPACKED_NS = 10**18  # the modification time of a working copy's file until the run writes to it

real_stat = os.stat  # taken before a resume redirects it


@dataclass(frozen=True)
class Output:
    """Says where an attempt's output is, and what earlier attempts have written."""

    experiment: str = ""  # its path, which keeps copies of an experiment apart in the cache
    recording: str = ""
    attempt: int = 0
    rewritten: dict[str, list[str]] = field(default_factory=dict)  # source with any output -> recorded files
    is_fetched: bool = True  # False in a trial's child process, which leaves the storage to its parent


class Tree:
    """Locates the files of one recorded source, by names relative to its origin. The copy is made on demand.

    With `at_origin`, recorded modules carry the paths of the originals if the project is on this machine.
    """

    def __init__(
        self,
        digest: str,
        source: Source,
        blobs: Callable[[], Blobs],
        at_origin: bool,
        output: Output | None = None,
    ) -> None:
        self.digest = digest
        self.source = source
        self._blobs = blobs
        self._may_use_origin = at_origin
        self._output = output or Output()
        self.has_output = digest in self._output.rewritten
        self.rewritten = set(self._output.rewritten.get(digest, ()))
        self._copy: Path | None = None
        self._working_copy: Path | None = None
        self._in_origin = _prefixes_of(source.origin)
        self._prefixes = set(self._in_origin)

    @functools.cached_property
    def at_origin(self) -> bool:
        return self._may_use_origin and self.source.is_at_origin()

    @functools.cached_property
    def folders(self) -> set[str]:
        """The folders that have recorded files at any depth. The origin itself is named by a dot."""
        found = {"."}
        for name in self.source.files:
            while (name := posixpath.dirname(name)) and name not in found:
                found.add(name)
        return found

    @functools.cached_property
    def stems(self) -> set[str]:
        """The last parts of all the module names that can be imported from the source."""
        paths = (*self.source.files, *self.folders)
        stems = {path.rpartition("/")[2].partition(".")[0] for path in paths}
        return stems | {name.rpartition(".")[2] for name in self.source.placed}

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        """The recorded names, by the form in which this system compares paths."""
        return {os.path.normcase(name): name for name in (*self.source.files, *self.folders)}

    @functools.cached_property
    def data_files(self) -> set[str]:
        return {name for name in self.source.files if not name.endswith(CODE_SUFFIXES)}

    @functools.cached_property
    def output(self) -> StoredOutput:
        """What the run has written into this source, as the record keeps it."""
        return StoredOutput(self._blobs(), self._output.recording, self.digest)

    @property
    def working_name(self) -> str:
        """The working copy's name. Code that is only loaded, and sees other data, has a copy of its own."""
        key = self._output.experiment, self._output.recording, self.digest, self._may_use_origin
        return digest_of(ascii(key).encode())[:16]

    @property
    def has_working_copy(self) -> bool:
        return self._working_copy is not None

    def copy(self) -> Path:
        """Return the folder in the cache that holds the recorded files."""
        if self._copy is None:
            home = cached("source", self.digest, lambda new: self.source.unpack(self._blobs(), new / _COPY))
            self._copy = home / _COPY
            self._prefixes |= _prefixes_of(self._copy)
        return self._copy

    def working_copy(self) -> Path:
        """Return the folder in the cache that holds the recorded files and what the run has written."""
        if self._working_copy is None:
            folder = cached("projects", self.working_name, self._fill_working_copy, is_fixed=is_code) / _COPY
            is_linked = not self._may_use_origin and os.path.isdir(self.source.origin)
            if self._output.recording and self._output.is_fetched:
                versions = self.output.newest()
                if is_linked:  # the others would be written through the links, into the project
                    versions = {name: versions[name] for name in versions.keys() & self.data_files}
                put_back_in_copy(folder, self.source, self.output, versions)
            if is_linked:
                self._link_unrecorded(folder)
            self._prefixes |= _prefixes_of(folder)
            self._working_copy = folder
        return self._working_copy

    def original(self, name: str) -> str:
        """Return the path that a file or a folder had at the launch."""
        return os.path.normpath(os.path.join(self.source.origin, name))

    def shown(self, folder: str) -> str:
        """Return the path under which recorded code sees one of the folders."""
        original = self.original(folder)
        return original if self.at_origin and os.path.isdir(original) else str(self.working_copy() / folder)

    def name_of(self, path: str) -> str | None:
        """Return the name of a path in the origin or in a copy, or None if it is in neither."""
        full = os.path.join(os.path.abspath(path), "")
        if prefix := self._prefix_of(full):
            name = full[len(prefix) : -1].replace(os.sep, "/") or "."
            return self._spellings.get(os.path.normcase(name), name)
        return None

    def is_in_origin(self, path: str) -> bool:
        return self._prefix_of(os.path.join(os.path.abspath(path), "")) in self._in_origin

    def is_intact(self, name: str) -> bool:
        """Tell whether the original file is as it was recorded."""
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
        """Return the recorded file that Python would import from a place, if there is one."""
        if place.endswith(_SUFFIXES) and place in self.source.files:  # a module that is `placed`
            return place
        names = (place + middle + suffix for middle in ("/__init__", "") for suffix in _SUFFIXES)
        return next((name for name in names if name in self.source.files), None)

    def _prefix_of(self, path: str) -> str:
        """Return the innermost location that has the path. Windows spells a path in any case."""
        folded = os.path.normcase(path)
        return max(filter(folded.startswith, self._prefixes), key=len, default="")

    def _fill_working_copy(self, new: Path) -> None:
        for name in self.source.files:
            file = new / _COPY / name
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.copy() / name, file)
            os.utime(file, ns=(UNPACKED_NS, UNPACKED_NS))

    def _link_unrecorded(self, copy: Path) -> None:
        """Link unrecorded files into the copy, because code finds its data through `__file__`."""
        origin = Path(self.source.origin)
        pairs = [(origin / folder, copy / folder) for folder in self.folders]
        for theirs, ours in [*pairs, (origin.parent, copy.parent)]:
            with contextlib.suppress(OSError):  # Windows may forbid links, and workers race to make them
                for name in set(os.listdir(theirs)) - set(os.listdir(ours)) - {"__pycache__"}:
                    with contextlib.suppress(FileExistsError):
                        (ours / name).symlink_to(theirs / name, (theirs / name).is_dir())


def _prefixes_of(folder: str | Path) -> set[str]:
    return {os.path.normcase(os.path.join(path, "")) for path in (folder, os.path.realpath(folder))}
