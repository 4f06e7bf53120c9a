"""All storage is reached through `pyarrow.fs`, so that disks and object stores share one code path."""

from __future__ import annotations

import contextlib
import errno
import functools
import itertools
import os
import pickle
import posixpath
import re
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import pyarrow.fs
from pyarrow.fs import FileInfo, FileSystem, FileType, LocalFileSystem

from tune_resume._record.addresses import address_of, options_of
from tune_resume._record.listings import fsspec_spelling, listing, lists_folders, uncached
from tune_resume.errors import DamagedRecord, ExperimentNotFound, ResumeError

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_CHUNK = 1 << 20
_REREAD_AFTER_S = (0.05, 0.1, 0.2)
_QUICK_FAILURE_S = 2.0  # a slower one is an outage, which trying again would only make longer
_NOT_WRITTEN = (errno.EIO, errno.ENOSPC, errno.EDQUOT)
LARGEST_READ = 4 << 30


@dataclass(frozen=True)
class Folder:
    """Reads and writes under `root` on a filesystem. Names are relative and use forward slashes."""

    filesystem: FileSystem
    root: str

    @classmethod
    def at(cls, path: str | os.PathLike[str], filesystem: FileSystem | None = None) -> Folder:
        """Return the folder at a local path, at a URI, or at a path or URI on the given filesystem."""
        text = os.fspath(path)
        if filesystem is not None and not isinstance(filesystem, LocalFileSystem):
            return cls(filesystem, _path_in(text, filesystem).rstrip("/"))
        if not _URI.match(text):
            return cls(LocalFileSystem(), Path(text).expanduser().resolve().as_posix())
        try:
            filesystem, root = FileSystem.from_uri(text)
        except (ValueError, OSError) as error:
            shown = without_credentials(text)
            cause = str(error).replace(text, shown)
            raise ExperimentNotFound(f"Cannot open {shown}: {cause}. Check the URI.") from None
        return cls(filesystem, root.rstrip("/"))

    def __str__(self) -> str:
        """Return the path or URI to pass for this folder. It may end in a query, so add no name to it."""
        return address_of(self.filesystem, self.root) or self.root

    def __truediv__(self, name: str) -> Folder:
        return Folder(self.filesystem, self.path(name))

    @property
    def as_arguments(self) -> str:
        """The arguments that name this folder in a call which a message suggests."""
        address = address_of(self.filesystem, self.root)
        return repr(address) if address else f"{self.root!r}, storage_filesystem=..."

    @property
    def name(self) -> str:
        return posixpath.basename(self.root)

    @property
    def parent(self) -> Folder:
        above = posixpath.dirname(self.root)
        if self.is_local and re.fullmatch("[A-Za-z]:", above):  # alone, it means that drive's current folder
            above += "/"
        return Folder(self.filesystem, above)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def path(self, name: str) -> str:
        """Return the path that the filesystem takes for a name in this folder."""
        return posixpath.join(self.root, name) if name else self.root

    def exists(self, name: str = "") -> bool:
        return bool(self._type(name) != FileType.NotFound)

    def is_folder(self, name: str) -> bool:
        return bool(self._type(name) == FileType.Directory)

    def _type(self, name: str) -> FileType:
        found = self._info(name).type
        if found == FileType.NotFound and not lists_folders(self.filesystem) and (self / name).names():
            return FileType.Directory
        return found

    def names(self) -> list[str]:
        """Return the names of the files and folders directly inside."""
        return self._names(recursive=not lists_folders(self.filesystem))

    def shallow_names(self) -> list[str]:
        """Return the names directly inside without a recursive listing. Some stores then omit the folders."""
        return self._names(recursive=False)

    def _names(self, recursive: bool) -> list[str]:
        if self.is_local:
            return sorted(entry.name for entry in _scan(self.root))
        found = listing(self.filesystem, self.root, recursive)
        return sorted({name.partition("/")[0] for name in found})  # adlfs lists every depth regardless

    def sizes(self) -> dict[str, int]:
        """Return the size of every file at any depth, by its name."""
        if self.is_local:
            return dict(_local_sizes(self.root, "", ()))
        found = listing(self.filesystem, self.root, recursive=True)
        return {name: info.size for name, info in found.items() if info.is_file}

    def _info(self, name: str) -> FileInfo:
        return uncached(self.filesystem).get_file_info(self.path(name))

    def open(self, name: str) -> pyarrow.NativeFile:
        return uncached(self.filesystem).open_input_stream(self.path(name), compression=None)

    def create(self, name: str) -> pyarrow.NativeFile:
        """Open a file for writing, and make the folders above it if they are missing."""
        path = self.path(name)
        try:
            return for_writing(self.filesystem).open_output_stream(path, compression=None)
        except FileNotFoundError:  # only now, because making folders costs requests on object stores
            self.filesystem.create_dir(posixpath.dirname(path))
            return self.filesystem.open_output_stream(path, compression=None)

    def read(self, name: str, limit: int = LARGEST_READ) -> bytes | None:
        """Return a file's bytes, or None if it is absent. One of over `limit` bytes is refused unread."""
        # A store's client asks for the size and then for the bytes, and fails if the file changes between.
        deadline = time.monotonic() + _QUICK_FAILURE_S
        pauses = () if self.is_local else _REREAD_AFTER_S
        for pause_s in pauses:
            try:
                return self._read(name, limit)
            except Exception as error:  # each client has errors of its own
                if isinstance(error, DamagedRecord | MemoryError) or time.monotonic() > deadline:
                    raise
                time.sleep(pause_s)
        return self._read(name, limit)

    def _read(self, name: str, limit: int) -> bytes | None:
        try:
            with self.open(name) as stream:
                start = stream.read(_CHUNK)
                size = len(start)
                if size == _CHUNK:  # only a long file's size is worth a request
                    size = self._info(name).size
                if size > limit:
                    raise DamagedRecord(
                        f"{self / name} is over {limit >> 20:,} MiB, the limit for such a file, so it is "
                        "damaged or does not belong there. Replace it from a backup, or move it away."
                    )
                return b"".join([start, *iter(lambda: stream.read(64 * _CHUNK), b"")])
        except (FileNotFoundError, NotADirectoryError):
            return None

    def head(self, name: str, size: int) -> bytes:
        """Return the first `size` bytes of a file."""
        with self.open(name) as stream:
            return bytes(stream.read(size))

    def open_to_seek(self, name: str) -> pyarrow.NativeFile:
        return uncached(self.filesystem).open_input_file(self.path(name))

    def copy_part(self, name: str, destination: Folder, start: int, end: int | None = None) -> None:
        """Write a range of a file's bytes to the same name under `destination`."""
        with self.open_to_seek(name) as file, destination.create(name) as copy:
            if end is None:
                end = file.size()
            for offset in range(start, end, 8 * _CHUNK):
                file.seek(offset)
                copy.write(file.read_buffer(min(8 * _CHUNK, end - offset)))

    def checksum(self, name: str) -> int:
        """Return the CRC-32 of a file."""
        crc = 0
        with self.open(name) as stream:
            while chunk := stream.read(_CHUNK):
                crc = zlib.crc32(chunk, crc)
        return crc

    def write(self, name: str, data: bytes) -> None:
        with self.create(name) as stream:
            stream.write(data)

    def flush(self, names: Iterable[str]) -> None:
        """Make files, and the folders down to them, outlast a power cut. An object store needs no flush."""
        if not self.is_local:
            return
        files = list(map(Path, names))
        folders = {folder for file in files for folder in file.parents}
        for path in (*files, *folders):
            _flush(self.root / path)

    def try_writing(self) -> None:
        """Raise now if the storage is read-only or full."""
        name = f".tune_resume-{os.urandom(4).hex()}"
        try:
            self.write(name, os.urandom(_CHUNK if self.is_local else 1))
        finally:
            with contextlib.suppress(OSError):
                self.delete(name)

    def delete(self, name: str) -> None:
        """Delete a file, if it exists."""
        with contextlib.suppress(FileNotFoundError):
            uncached(self.filesystem).delete_file(self.path(name))

    def delete_tree(self) -> None:
        """Delete this folder and all that it holds, if it exists."""
        try:
            uncached(self.filesystem).delete_dir(self.root)
        except OSError as error:
            if not lists_folders(self.filesystem):  # it may fail over a folder that no object marks
                for name in self.sizes():
                    self.delete(name)
            elif not isinstance(error, FileNotFoundError):
                raise

    def move(self, name: str, destination: Folder) -> None:
        """Move a file, or on a disk a folder, under `destination`. One that is missing is no error.

        A name that is taken there gets a suffix, as in "name.2". A link is not followed.
        """
        if not self._has_entry(name):
            return
        new_name = name
        suffixes = itertools.count(2)
        while destination._has_entry(new_name):
            new_name = f"{name}.{next(suffixes)}"

        target = destination.path(new_name)
        self.filesystem.create_dir(posixpath.dirname(target))
        if self.is_local:
            shutil.move(self.path(name), target)
            return
        try:
            self.filesystem.move(self.path(name), target)
        except (OSError, NotImplementedError):  # Azure Blob has no move, and S3 copies at most 5 GB
            with self.open(name) as stream, destination.create(new_name) as copy:
                shutil.copyfileobj(stream, copy, 8 * _CHUNK)
            self.delete(name)

    def _has_entry(self, name: str) -> bool:
        return os.path.lexists(self.path(name)) if self.is_local else self.exists(name)


def _path_in(uri: str, filesystem: FileSystem) -> str:
    """Return the path of a URI that comes with its filesystem, since Ray takes only a path with one."""
    if not _URI.match(uri):
        return uri
    store = (address_of(filesystem, "") or "").partition("?")[0]
    if store.startswith(("s3:", "gcs:")):
        return unquote(without_credentials(uri).partition("://")[2])
    if store.startswith("abfs:") and (uri.startswith(store) or filesystem.type_name == "abfs"):
        return Folder.at(uri).root  # the container has several places in such a URI
    return fsspec_spelling(filesystem, uri)


def _flush(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in _NOT_WRITTEN:  # otherwise it is gone, or this system cannot flush such a thing
            raise


def _scan(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (NotADirectoryError, FileNotFoundError):
        return []


def _local_sizes(folder: str, prefix: str, links: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    """Yield names and sizes without pyarrow, which fails on non-UTF-8 names and on links to a parent.

    `links` has the folders from which a link was followed to get here, so that a cycle is noticed.
    """
    for entry in _scan(folder):
        if not entry.is_symlink() and entry.is_dir():
            yield from _local_sizes(entry.path, f"{prefix}{entry.name}/", links)
        elif entry.is_symlink() and os.path.isdir(entry):
            target = os.path.realpath(entry)
            visited = (*links, os.path.realpath(folder))
            if not any(Path(place).is_relative_to(target) for place in visited):
                with contextlib.suppress(PermissionError):
                    yield from _local_sizes(entry.path, f"{prefix}{entry.name}/", visited)
        else:
            with contextlib.suppress(OSError):  # a link to nothing, or a file that has just been deleted
                yield prefix + entry.name, entry.stat().st_size


@contextlib.contextmanager
def storage_errors(place: object) -> Iterator[None]:
    """Raise a failure of the storage or of the memory as a `ResumeError`."""
    try:
        yield
    except (BrokenPipeError, ResumeError):  # a closed stdout is no failure of the storage
        raise
    except OSError as error:
        raise ResumeError(
            f"Cannot work on {place}: {error}. Check that you may read and write there and that the disk "
            "has room, or copy the folder to where that holds and use the copy."
        ) from error
    except MemoryError as error:
        raise ResumeError(
            f"A file in {place} does not fit in memory. Look for one of absurd size, or use a larger machine."
        ) from error


def for_writing(filesystem: FileSystem) -> FileSystem:
    """Return the filesystem set up to write a small file to S3 in one request, and not in three."""
    options = options_of(filesystem) if filesystem.type_name == "s3" else {}
    if "allow_delayed_open" not in options:
        return filesystem
    return _s3_with(pickle.dumps(options | {"allow_delayed_open": True}))


@functools.lru_cache(maxsize=4)
def _s3_with(pickled_options: bytes) -> FileSystem:
    return pyarrow.fs.S3FileSystem(**pickle.loads(pickled_options))


def without_credentials(uri: str) -> str:
    """Return a URI without its user, its password and its query, for a message."""
    return re.sub(r"(?<=://).*@", "", uri.split("?")[0])


@contextlib.contextmanager
def malformed_as_damage(place: object) -> Iterator[None]:
    """Raise the errors that unexpected JSON causes as `DamagedRecord`. The files may be a stranger's."""
    try:
        yield
    except ResumeError:  # which is a ValueError too
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise DamagedRecord(
            f"{place} holds something that neither Tune nor tune_resume writes ({error!r:.200}). "
            "Copy the experiment from a backup."
        ) from error
