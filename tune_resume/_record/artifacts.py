"""Stores the user's artifacts as blobs: one for each file, and an index that lists those.

The files are streamed, so that memory does not grow with their size.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import IO

from tune_resume._common.progress_bar import progress_bar
from tune_resume._record.blobs import Blobs, is_digest
from tune_resume._record.paths import check_stays_inside
from tune_resume._record.permissions import create_restricted, denied_by
from tune_resume.errors import ResumeError

_CHUNK = 1 << 20

Index = dict[str, tuple[int, str]]  # name, starting with the artifact's own -> size and hash


def files_of(path: Path) -> dict[str, Path]:
    """Return the files of an artifact, by names that start with the artifact's own."""
    if not path.is_dir():
        return {path.name: path}
    found = (Path(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names)
    return {file.relative_to(path.parent).as_posix(): file for file in sorted(found) if file.is_file()}


def index_of(path: Path) -> bytes:
    """Hash the files of an artifact, and return its `Index` as JSON."""
    index: Index = {}
    for name, file in files_of(path).items():
        size = file.stat().st_size
        with file.open("rb") as stream:
            index[name] = size, _copy(stream, None, size, f"Hashing {name}")
    return json.dumps(index).encode()


def store(path: Path, index: bytes, blobs: Blobs) -> None:
    """Copy the files of an artifact that the record lacks, and add its index to the unsaved blobs."""
    stored = blobs.folder.sizes()
    for name, (size, digest) in json.loads(index).items():
        if stored.get(digest) == size:
            continue
        file = path.parent / name
        folders = (path.parent / folder for folder in Path(name).parents if folder.name)
        create_restricted(blobs.folder, digest, denied_by([file, *folders]))
        with file.open("rb") as stream, blobs.folder.create(digest) as destination:
            written = _copy(stream, destination, size, f"Storing {name}")
        if written != digest:
            blobs.folder.delete(digest)
            raise ResumeError(f"{file} changed after artifact() read it. Call artifact() again.")
        stored[digest] = size
    blobs.add(index)


def read_index(digest: str, blobs: Blobs) -> Index:
    """Return an artifact's stored index, after a check of its names and hashes."""
    index: Index = json.loads(blobs.get(digest, "the index of an artifact"))
    for name, (_, file_digest) in index.items():
        check_stays_inside(name)
        if not is_digest(file_digest):
            raise blobs.damage(digest, f"the artifact {name!r}", missing=False)
    return index


def fetch(digest: str, blobs: Blobs, destination: Path) -> None:
    """Write the files of a stored artifact under `destination`. Raises `DamagedRecord` for a bad one."""
    for name, (size, file_digest) in read_index(digest, blobs).items():
        path = destination / name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with blobs.folder.open(file_digest) as stream, path.open("wb") as file:
                is_whole = _copy(stream, file, size, f"Fetching {name}") == file_digest
        except FileNotFoundError:
            raise blobs.damage(file_digest, f"the artifact {name!r}", missing=True) from None
        if not is_whole:
            raise blobs.damage(file_digest, f"the artifact {name!r}", missing=False)


def _copy(stream: IO[bytes], destination: IO[bytes] | None, size: int, label: str) -> str:
    """Copy no more than `size` bytes, and return their hash."""
    digest = hashlib.sha256()
    left = size
    with progress_bar(label, size) as advance:
        while left > 0 and (chunk := stream.read(min(left, _CHUNK))):
            digest.update(chunk)
            if destination:
                destination.write(chunk)
            left -= len(chunk)
            advance(len(chunk))
    return digest.hexdigest()
