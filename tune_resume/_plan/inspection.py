"""An inspection answers a plan's questions about the contents of files, which a listing cannot."""

import functools
import zlib
from collections.abc import Collection, Mapping
from typing import BinaryIO

from tune_resume._record.folder import Folder

# A file of these formats never begins with nothing but zeros.
_STRUCTURED = (".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".json", ".npy", ".npz", ".h5", ".msgpack", ".txt")
_MARKED_BYTES = 256


def mark_of(file: BinaryIO, size: int) -> int:
    """Return the checksum of the last bytes of a file's first `size`."""
    file.seek(max(size - _MARKED_BYTES, 0))
    return zlib.crc32(file.read(min(size, _MARKED_BYTES)))


class Inspection:
    """Trusts every file, so that a plan which is made with it reads nothing."""

    def damaged_file(self, checkpoint: str, names: Collection[str]) -> str | None:
        return None

    def is_tunes_events(self, path: str) -> bool:
        return True

    def has_mark(self, path: str, size: int, mark: int) -> bool:
        return True


class ReadingInspection(Inspection):
    """Reads the files that it is asked about."""

    def __init__(self, experiment: Folder, checksums: Mapping[str, Mapping[str, int]]) -> None:
        self._experiment, self._checksums = experiment, checksums
        self._is_damaged = functools.cache(self._check)

    def damaged_file(self, checkpoint: str, names: Collection[str]) -> str | None:
        return next((name for name in sorted(names) if self._is_damaged(checkpoint, name)), None)

    def is_tunes_events(self, path: str) -> bool:
        """Tell Tune's TensorBoard files from a trainable's own, which have names of the same form."""
        return b"ray/tune/" in self._experiment.head(path, 1 << 16)

    def has_mark(self, path: str, size: int, mark: int) -> bool:
        with self._experiment.open_to_seek(path) as file:
            return mark_of(file, size) == mark

    def _check(self, checkpoint: str, name: str) -> bool:
        folder, checksum = self._experiment / checkpoint, self._checksums.get(checkpoint, {}).get(name)
        if checksum is not None:
            return folder.checksum(name) != checksum
        # Without a checksum, only what a power cut leaves can be told.
        return name.endswith(_STRUCTURED) and set(folder.head(name, 4096)) == {0}
