"""The files that a fork needs, each with what tells a good copy from a bad one."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tune_resume._checkpoints.names import PIECES, given_up_mark, index_of, own_pieces
from tune_resume._checkpoints.state_files import manifest_of
from tune_resume._experiment.experiment import Experiment
from tune_resume._record.artifacts import read_index
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.events import Point
from tune_resume._record.record import BLOBS
from tune_resume._record.source import Source

_DIGEST = re.compile(rb"[0-9a-f]{64}")


@dataclass(frozen=True)
class File:
    """A file of the original, by its name within the experiment."""

    name: str
    size: int
    crc: int | None = None
    sha256: str = ""  # or its beginning


def checkpoint_files(experiment: Experiment, point: Point, sizes: Mapping[str, int]) -> list[File]:
    """Return a checkpoint's own files, and the pieces beside it that it needs."""
    path = str(point.checkpoint)
    checksums, pieces = experiment.checksums.get(path, {}), f"{path.rpartition('/')[0]}/{PIECES}"
    files = [File(f"{path}/{name}", size, checksums.get(name)) for name, size in point.files.items()]
    own = [f"{pieces}/{name}" for name in own_pieces(index_of(path))]
    files += [File(name, sizes[name]) for name in own if name in sizes]
    if f"{pieces}/{given_up_mark(index_of(path))}" in sizes:
        return files
    for name in manifest_of(experiment.folder / path).pieces:
        size = sizes.get(f"{pieces}/{name}", 0)
        files.append(File(f"{pieces}/{name}", size, sha256=name.partition("-")[2]))
    return files


def blob_files(
    attempt: Attempt, points: Sequence[Point], blobs: Blobs, sizes: Mapping[str, int]
) -> list[File]:
    """Return the blobs that an attempt and these points need, and none of earlier code or experiments."""
    indexes = [read_index(digest, blobs) for digest in attempt.artifacts]
    found = {digest for index in indexes for _, digest in index.values()} | attempt.artifacts.keys()
    found |= {*attempt.sources, *(Source.read(digest, blobs).archive for digest in attempt.sources)}
    waiting = list(attempt.parts.values())
    for text in {point.pickled_config for point in points}:
        waiting += _named_in(base64.b64decode(text), sizes)
    while waiting:
        if (digest := waiting.pop()) not in found:
            found.add(digest)
            waiting += _named_in(blobs.get(digest, "a part of the experiment"), sizes)
    return [File(f"{BLOBS}/{d}", sizes.get(f"{BLOBS}/{d}", 0), sha256=d) for d in sorted(found)]


def _named_in(data: bytes, sizes: Mapping[str, int]) -> Iterator[str]:
    """Yield the blobs that a pickle refers to by their hashes, such as data from Ray's object store."""
    digests = (match[0].decode() for match in _DIGEST.finditer(data))
    return (digest for digest in digests if f"{BLOBS}/{digest}" in sizes)
