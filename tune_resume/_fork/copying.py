"""Copy files between experiments, and check them on the way."""

import hashlib
import zlib
from collections.abc import Callable, Iterable

from tune_resume._fork.contents import File
from tune_resume._record.folder import Folder
from tune_resume._record.paths import check_stays_inside
from tune_resume._record.permissions import create_restricted, denied_by
from tune_resume.errors import DamagedRecord

_CHUNK = 1 << 20


class Copier:
    """Copies each file once, and tells `advance` of the bytes."""

    def __init__(self, source: Folder, target: Folder, advance: Callable[[int], None]) -> None:
        self._source, self._target, self._advance = source, target, advance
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
        size, crc, digest = 0, 0, hashlib.sha256()
        try:
            stream = self._source.open(file.name)
        except FileNotFoundError:
            return "is missing"
        if self._source.is_local:
            create_restricted(self._target, file.name, denied_by([self._source.path(file.name)]))
        with stream, self._target.create(file.name) as copy:
            while chunk := stream.read(_CHUNK):
                copy.write(chunk)
                size, crc = size + len(chunk), zlib.crc32(chunk, crc)
                digest.update(chunk)
                self._advance(len(chunk))
        is_good = size == file.size and file.crc in (None, crc) and digest.hexdigest().startswith(file.sha256)
        return None if is_good else "is not what was written"
