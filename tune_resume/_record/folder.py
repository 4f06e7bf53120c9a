"""A folder on any `pyarrow.fs` filesystem, so that disks and object stores share one code path."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.fs

from tune_resume.errors import ExperimentNotFound

_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


@dataclass(frozen=True)
class Folder:
    """Names are relative to `root` and use forward slashes on every system."""

    filesystem: Any
    root: str

    @classmethod
    def at(cls, path: str | os.PathLike[str], filesystem: Any = None) -> Folder:
        text = os.fspath(path)
        if filesystem is not None and not isinstance(filesystem, pyarrow.fs.LocalFileSystem):
            return cls(filesystem, text.rstrip("/"))
        if not _URI.match(text):
            return cls(pyarrow.fs.LocalFileSystem(), Path(text).expanduser().resolve().as_posix())
        try:
            filesystem, root = pyarrow.fs.FileSystem.from_uri(text)
        except (ValueError, OSError) as error:
            shown = without_credentials(text)
            cause = str(error).replace(text, shown)
            raise ExperimentNotFound(f"Cannot open {shown}: {cause}. Check the URI.") from None
        return cls(filesystem, root.rstrip("/"))

    def __str__(self) -> str:
        kind = self.filesystem.type_name
        return f"{kind}://{self.root}" if kind in ("s3", "gcs", "hdfs", "abfs") else self.root

    def __truediv__(self, name: str) -> Folder:
        return Folder(self.filesystem, self.path(name))

    @property
    def name(self) -> str:
        return posixpath.basename(self.root)

    @property
    def parent(self) -> Folder:
        return Folder(self.filesystem, posixpath.dirname(self.root))

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pyarrow.fs.LocalFileSystem)

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name) if name else self.root

    def exists(self, name: str = "") -> bool:
        return bool(self.filesystem.get_file_info(self.path(name)).type != pyarrow.fs.FileType.NotFound)

    def names(self) -> list[str]:
        """The files and folders directly inside."""
        return sorted(info.base_name for info in self._list(recursive=False))

    def sizes(self) -> dict[str, int]:
        """Every file at any depth."""
        start = len(self.root.strip("/"))
        files = (info for info in self._list(recursive=True) if info.is_file)
        return {info.path.lstrip("/")[start:].lstrip("/"): info.size for info in files}

    def _list(self, recursive: bool) -> list[Any]:
        selector = pyarrow.fs.FileSelector(self.root, allow_not_found=True, recursive=recursive)
        try:
            return list(self.filesystem.get_file_info(selector))
        except (NotADirectoryError, FileNotFoundError):
            return []

    def open(self, name: str) -> Any:
        return self.filesystem.open_input_stream(self.path(name), compression=None)

    def create(self, name: str) -> Any:
        path = self.path(name)
        try:
            return for_writing(self.filesystem).open_output_stream(path, compression=None)
        except FileNotFoundError:  # only now, because making folders costs requests on object stores
            self.filesystem.create_dir(posixpath.dirname(path))
            return self.filesystem.open_output_stream(path, compression=None)

    def read(self, name: str) -> bytes | None:
        try:
            with self.open(name) as stream:
                return bytes(stream.read())
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, data: bytes) -> None:
        with self.create(name) as stream:
            stream.write(data)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    def delete_tree(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_dir(self.root)

    def move(self, name: str, destination: Folder) -> None:
        """Move a file or a folder to the same name under `destination`, if it exists."""
        info = self.filesystem.get_file_info(self.path(name))
        if info.is_file:
            self.filesystem.create_dir(posixpath.dirname(destination.path(name)))
            self.filesystem.move(info.path, destination.path(name))
        elif info.type == pyarrow.fs.FileType.Directory:  # object stores move only files
            for inner in (self / name).sizes():
                self.move(f"{name}/{inner}", destination)
            (self / name).delete_tree()


def for_writing(filesystem: Any) -> Any:
    """By default, pyarrow writes even the smallest file to S3 in three requests."""
    if filesystem.type_name != "s3":
        return filesystem
    options = filesystem.__reduce__()[1][0]
    return (
        _s3_with(pickle.dumps(options | {"allow_delayed_open": True}))
        if "allow_delayed_open" in options
        else filesystem
    )


@functools.lru_cache(maxsize=4)
def _s3_with(pickled_options: bytes) -> Any:
    return pyarrow.fs.S3FileSystem(**pickle.loads(pickled_options))


def without_credentials(uri: str) -> str:
    return re.sub(r"(?<=://).*@", "", uri.split("?")[0])
