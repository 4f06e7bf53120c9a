"""Lists the files that a fork needs, and copies them. Each is checked against its size and its hash."""

import base64
import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from tune_resume._checkpoints.names import PIECES, given_up_mark, index_of, own_pieces
from tune_resume._checkpoints.state_files import manifest_of
from tune_resume._experiment.experiment import Experiment
from tune_resume._record.artifacts import read_index
from tune_resume._record.attempt import Attempt
from tune_resume._record.events import Point
from tune_resume._record.folder import Folder
from tune_resume._record.paths import check_stays_inside
from tune_resume._record.permissions import create_restricted, denied_by
from tune_resume._record.record import BLOBS
from tune_resume._record.source import Source
from tune_resume.errors import DamagedRecord

_CHUNK = 1 << 20
_DIGEST = re.compile(rb"[0-9a-f]{64}")


@dataclass(frozen=True)
class File:
    """A file of the original, by its name within the experiment."""

    name: str
    size: int
    crc: int | None = None
    sha256: str = ""  # or its beginning


def checkpoint_files(experiment: Experiment, point: Point) -> list[File]:
    """Return a checkpoint's own files, and the pieces beside it that it needs."""
    path = str(point.checkpoint)
    checksums = experiment.checksums.get(path, {})
    files = [File(f"{path}/{name}", size, checksums.get(name)) for name, size in point.files.items()]

    sizes = experiment.files
    pieces = f"{path.rpartition('/')[0]}/{PIECES}"
    own = [f"{pieces}/{name}" for name in own_pieces(index_of(path))]
    files += [File(name, sizes[name]) for name in own if name in sizes]
    if f"{pieces}/{given_up_mark(index_of(path))}" in sizes:
        return files
    for name in manifest_of(experiment.folder / path).pieces:
        size = sizes.get(f"{pieces}/{name}", 0)
        files.append(File(f"{pieces}/{name}", size, sha256=name.partition("-")[2]))
    return files


def blob_files(experiment: Experiment, attempt: Attempt, points: Iterable[Point]) -> list[File]:
    """Return the blobs that an attempt and these points need, and none of earlier code or experiments."""
    blobs = experiment.record.blobs
    sizes = experiment.files
    found = {*attempt.artifacts, *attempt.sources}
    for index in attempt.artifacts:
        found |= {digest for _, digest in read_index(index, blobs).values()}
    found |= {Source.read(index, blobs).archive for index in attempt.sources}

    waiting = list(attempt.parts.values())
    for text in {point.pickled_config for point in points}:
        waiting += _named_in(base64.b64decode(text), sizes)
    while waiting:
        digest = waiting.pop()
        if digest not in found:
            found.add(digest)
            waiting += _named_in(blobs.get(digest, "a part of the experiment"), sizes)
    names = {f"{BLOBS}/{digest}": digest for digest in sorted(found)}
    return [File(name, sizes.get(name, 0), sha256=digest) for name, digest in names.items()]


def _named_in(data: bytes, sizes: Mapping[str, int]) -> list[str]:
    """Return the blobs that a pickle refers to by their hashes, such as data from Ray's object store."""
    digests = map(bytes.decode, _DIGEST.findall(data))
    return [digest for digest in digests if f"{BLOBS}/{digest}" in sizes]


class Copier:
    """Copies each file once, and tells `advance` of the bytes."""

    def __init__(self, source: Folder, target: Folder, advance: Callable[[int], None]) -> None:
        self._source = source
        self._target = target
        self._advance = advance
        self._copied: set[str] = set()

    def copy(self, files: Iterable[File]) -> None:
        """Copy all of the files, or raise `DamagedRecord` and leave none that this call has written."""
        new = [file for file in files if file.name not in self._copied]
        for count, file in enumerate(new, 1):
            check_stays_inside(file.name)
            if fault := self._copy(file):
                for written in new[:count]:
                    self._target.delete(written.name)
                raise DamagedRecord(
                    f"{self._source / file.name} {fault}, so the fork would not be whole. A running "
                    "experiment may just have deleted it: fork again, or choose another checkpoint."
                )
        self._copied.update(file.name for file in new)

    def _copy(self, file: File) -> str | None:
        """Copy one file, and return what is wrong with it, if anything."""
        try:
            stream = self._source.open(file.name)
        except FileNotFoundError:
            return "is missing"
        if self._source.is_local:
            create_restricted(self._target, file.name, denied_by([self._source.path(file.name)]))

        size = crc = 0
        digest = hashlib.sha256()
        with stream, self._target.create(file.name) as copy:
            while chunk := stream.read(_CHUNK):
                copy.write(chunk)
                size += len(chunk)
                crc = zlib.crc32(chunk, crc)
                digest.update(chunk)
                self._advance(len(chunk))
        is_good = size == file.size and file.crc in (None, crc) and digest.hexdigest().startswith(file.sha256)
        return None if is_good else "is not what was written"
