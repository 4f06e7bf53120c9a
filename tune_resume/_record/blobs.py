"""A blob is a file in the record that is named by the SHA-256 hash of its contents."""

from __future__ import annotations

import hashlib
import re
from typing import TYPE_CHECKING

from tune_resume._record.permissions import create_restricted
from tune_resume.errors import DamagedRecord

if TYPE_CHECKING:
    from tune_resume._record.folder import Folder

LARGEST_BLOB = 4 << 30


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_digest(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(r"[0-9a-f]{64}", text) is not None


class Blobs:
    """Stores blobs in a folder. New ones wait in memory until `save`, so that planning writes nothing."""

    denied = 0  # permission bits that a source file lacks, and that the blobs therefore lack too

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.unsaved: dict[str, bytes] = {}

    def add(self, data: bytes) -> str:
        """Keep a blob in memory until `save`, and return its hash."""
        if len(data) > LARGEST_BLOB:
            raise OverflowError(f"it takes over {LARGEST_BLOB >> 30} GiB")
        digest = digest_of(data)
        self.unsaved[digest] = data
        return digest

    def get(self, digest: str, what: str) -> bytes:
        """Return a blob, or raise a `DamagedRecord` that names its contents as `what`."""
        if digest in self.unsaved:
            return self.unsaved[digest]
        data = self.folder.read(digest, LARGEST_BLOB) if is_digest(digest) else None
        if data is None or digest_of(data) != digest:
            raise self.damage(digest, what, missing=data is None)
        return data

    def damage(self, digest: str, what: str, *, missing: bool) -> DamagedRecord:
        """Return the error for a blob that is missing or does not match its hash."""
        fault = "is missing" if missing else "does not match its hash"
        return DamagedRecord(
            f"The record is damaged: {self.folder / str(digest)}, which holds {what}, {fault}. "
            "Copy that file from a backup or from the folder that this one was copied from."
        )

    def save(self) -> None:
        """Write the new blobs that the folder does not have yet."""
        if not self.unsaved:
            return
        stored = self.folder.sizes()
        for digest, data in list(self.unsaved.items()):
            if stored.get(digest) != len(data):  # a write that was cut short has the wrong size
                create_restricted(self.folder, digest, self.denied)
                self.folder.write(digest, data)
            del self.unsaved[digest]
