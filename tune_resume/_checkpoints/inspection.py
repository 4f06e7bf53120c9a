"""An inspection answers a plan's questions about the contents of files, which a listing cannot."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Mapping
from typing import BinaryIO

from tune_resume._checkpoints.names import BESIDE, PIECES, generators_piece, index_of
from tune_resume._checkpoints.set_aside import MARK
from tune_resume._checkpoints.state_files import (
    MANIFEST,
    carries_state,
    has_given_up,
    manifest_of,
    read_manifest,
    read_piece,
)
from tune_resume._record.events import Point
from tune_resume._record.folder import Folder
from tune_resume._record.outages import with_retries
from tune_resume.errors import DamagedRecord

# A file of these formats never begins with nothing but zeros.
_STRUCTURED = (".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".json", ".npy", ".npz", ".h5", ".msgpack", ".txt")
_CHUNK = 8 << 20
_OLD_MARK_BYTES = 256  # the marks of format 2 cover only so many of the last bytes


def checksum_of(file: BinaryIO, start: int, end: int, before: int = 0) -> int:
    """Return the CRC-32 of a range of a file's bytes, which goes on from that of those `before`."""
    file.seek(start)
    for offset in range(start, end, _CHUNK):
        before = zlib.crc32(file.read(min(_CHUNK, end - offset)), before)
    return before


class Inspection:
    """Trusts every file, so that a plan which is made with it reads nothing."""

    def damaged_file(self, point: Point) -> str | None:
        """Describe a damaged file in a point's checkpoint, in words that follow the checkpoint's name."""
        return None

    def lost_piece(self, point: Point) -> str | None:
        """Describe a missing or damaged piece of a point's checkpoint, in the same way."""
        return None

    def given_up(self, checkpoint: str) -> list[str]:
        """Return the large parts that a checkpoint has given up, to save room."""
        return []

    def is_tunes_events(self, path: str) -> bool:
        """Tell Tune's TensorBoard files from a trainable's own, which have names of the same form."""
        return True

    def has_mark(self, path: str, size: int, mark: int) -> bool:
        """Tell whether the first `size` bytes of a log have the CRC-32 `mark`."""
        return True


class ReadingInspection(Inspection):
    """Reads the files that it is asked about."""

    def __init__(self, experiment: Folder, checksums: Mapping[str, Mapping[str, int]]) -> None:
        self._experiment = experiment
        self._checksums = checksums
        self._is_damaged = functools.cache(self._check_file)
        self._piece_checksum = functools.cache(self._read_piece_checksum)

    def damaged_file(self, point: Point) -> str | None:
        for name in sorted(point.files):
            if self._is_damaged(point.checkpoint, name):
                return f"is damaged: {name} is not what was written"
        return None

    def lost_piece(self, point: Point) -> str | None:
        piece = self._first_lost_piece(point)
        return f"needs {piece}, and that is missing or damaged" if piece else None

    def given_up(self, checkpoint: str) -> list[str]:
        folder = self._experiment / checkpoint
        if not with_retries(folder, lambda: has_given_up(folder)):
            return []
        return with_retries(folder, lambda: manifest_of(folder)).large or [
            "its replay buffer and large values"
        ]

    def is_tunes_events(self, path: str) -> bool:
        return b"ray/tune/" in self._experiment.head(path, 1 << 16)

    def has_mark(self, path: str, size: int, mark: int) -> bool:
        with self._experiment.open_to_seek(path) as file:
            starts = 0, max(size - _OLD_MARK_BYTES, 0)
            return any(checksum_of(file, start, size) == mark for start in starts)

    def _check_file(self, checkpoint: str, name: str) -> bool:
        """Tell whether a file of a checkpoint is damaged."""
        folder = self._experiment / checkpoint
        checksum = self._checksums.get(checkpoint, {}).get(name)
        if checksum is not None:
            return with_retries(folder / name, lambda: folder.checksum(name)) != checksum
        if not name.endswith(_STRUCTURED):
            return False
        # Without a checksum, only what a power cut leaves can be told.
        return set(with_retries(folder / name, lambda: folder.head(name, 4096))) == {0}

    def _first_lost_piece(self, point: Point) -> str | None:
        checkpoint = str(point.checkpoint)
        try:
            pieces = with_retries(
                self._experiment / checkpoint, lambda: self._pieces_of(checkpoint, point.files)
            )
        except DamagedRecord:  # without a checksum, only reading it shows that
            return MANIFEST
        if pieces is None:
            return "a piece that its save could not store"
        for name, expected in pieces.items():
            found = self._piece_checksum(checkpoint.rpartition("/")[0], name)
            if found is None or expected not in (None, found):
                return f"{PIECES}/{name}"
        return None

    def _pieces_of(self, checkpoint: str, names: Mapping[str, int]) -> dict[str, int | None] | None:
        """Return the pieces that a checkpoint needs, each with its checksum if the journal has one.

        Returns None if its save could not store them.
        """
        folder = self._experiment / checkpoint
        checksums = self._checksums.get(checkpoint, {}).items()
        pieces: dict[str, int | None] = {
            name.removeprefix(BESIDE): crc for name, crc in checksums if name.startswith(BESIDE)
        }
        generators = generators_piece(index_of(checkpoint))
        if not pieces and not carries_state(names) and (folder.parent / PIECES).exists(generators):
            pieces[generators] = None

        manifest = read_manifest(folder)
        if manifest is None and MANIFEST in names:
            raise FileNotFoundError(MANIFEST)
        if manifest is None or has_given_up(folder):
            return pieces
        return None if manifest.is_partial else pieces | dict.fromkeys(manifest.pieces)

    def _read_piece_checksum(self, trial: str, name: str) -> int | None:
        data = read_piece(self._experiment / trial, name)
        return None if data is None else zlib.crc32(data)


def by_folder(files: Mapping[str, int]) -> dict[str, dict[str, int]]:
    """Group the sizes of files by their top folder. A folder without files gives an empty dict."""
    folders: dict[str, dict[str, int]] = defaultdict(dict)
    for path, size in files.items():
        folder, _, name = path.partition("/")
        folders[folder][name] = size
    return folders


def is_complete(point: Point, files: Mapping[str, int]) -> bool:
    """Tell whether a point's checkpoint has all of its files, and has not been set aside."""
    if point.checkpoint is None or f"{point.checkpoint}/{MARK}" in files:
        return False
    return all(files.get(f"{point.checkpoint}/{name}") == size for name, size in point.files.items())
