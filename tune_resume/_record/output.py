"""The files that a run has written into its project, as the record keeps them.

Each machine of each attempt is a *writer*, with a folder for its files and a note that lists them. So no
machine overwrites another's files, and a reader takes the newest version of each.
"""

import json
import os
import posixpath
import re
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tune_resume._common.nested import from_known_fields
from tune_resume._record.blobs import Blobs, digest_of
from tune_resume._record.paths import check_stays_inside

_NOTE = re.compile(r"(\d+-[\w.-]*)\.json")
_FORKED = "000000-original"  # the writer of what a fork has taken over
_WRITING_WHOLE = ("s3", "gcs", "abfs")  # these stores show a file only once all of it has arrived
_CHUNK = 8 << 20

Stamp = tuple[int, int]  # a file's size, and its modification time in nanoseconds


@dataclass(frozen=True)
class Version:
    """What one writer last saw of a file. Of a "changed" one, the record does not have the contents."""

    state: Literal["stored", "changed", "deleted"]
    writer: str
    time_ns: int  # when the file got this way, by the clock of its disk
    size: int = 0
    mtime_ns: int = 0

    @property
    def attempt(self) -> int:
        return int(self.writer.partition("-")[0])

    @property
    def stamp(self) -> Stamp | None:
        return None if self.state == "deleted" else (self.size, self.mtime_ns)


Versions = dict[str, Version]  # by the file's name within the project


def writer_name(attempt: int) -> str:
    """Return the name under which this machine writes in an attempt."""
    host = re.sub(r"[^\w.-]", "_", socket.gethostname(), flags=re.ASCII)
    return f"{attempt:06d}-{host.rstrip('.')}"


class StoredOutput:
    """Reads and writes the output of one source, in the attempts that share an `Attempt.recording`."""

    def __init__(self, blobs: Blobs, recording: str, source: str) -> None:
        self._key = recording, source
        name = digest_of(f"{recording} {source}".encode())[:12]
        self.folder = blobs.folder.parent / f"output/{name}"

    def notes(self) -> dict[str, Versions]:
        """Return what each writer has noted."""
        matches = map(_NOTE.fullmatch, self.folder.shallow_names())
        return {match[1]: self._note_of(match[1]) for match in matches if match}

    def newest(self) -> Versions:
        """Return the last version of each file, from any writer."""
        return newest_of(self.notes())

    def write_note(self, writer: str, versions: Versions, scratch: Path) -> None:
        """Replace a writer's note, by way of a file in the local folder `scratch`."""
        note = scratch / "note.json"
        note.write_bytes(_note(versions))
        self.put(note, f"{writer}.json")

    def put(self, file: Path, name: str) -> None:
        """Store a file. A kill at any instant leaves either the old version or the new one."""
        if self.folder.filesystem.type_name in _WRITING_WHOLE:
            self._upload(file, name)
            return
        partial = f"{os.urandom(8).hex()}.partial"
        try:
            self._upload(file, partial)
            self.folder.flush([partial])
            self.folder.filesystem.create_dir(posixpath.dirname(self.folder.path(name)))
            self.folder.filesystem.move(self.folder.path(partial), self.folder.path(name))
        finally:
            self.folder.delete(partial)

    def fetch(self, name: str, version: Version, target: Path) -> None:
        """Put a stored version in the place of `target`, in one step."""
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".tune_resume-{os.urandom(8).hex()}")
        try:
            with self.folder.open(f"{version.writer}/{name}") as stream, partial.open("wb") as file:
                shutil.copyfileobj(stream, file, _CHUNK)
            if target.exists():
                shutil.copymode(target, partial)
            os.utime(partial, ns=(version.mtime_ns, version.mtime_ns))
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def copy_to(self, blobs: Blobs) -> None:
        """Copy the newest versions into a fork's record, as output from before its first attempt."""
        target = StoredOutput(blobs, *self._key).folder
        versions = self.newest()
        for name, version in versions.items():
            if version.state == "stored":
                stream = self.folder.open(f"{version.writer}/{name}")
                with stream, target.create(f"{_FORKED}/{name}") as copy:
                    shutil.copyfileobj(stream, copy, _CHUNK)
        if versions:
            target.write(f"{_FORKED}.json", _note(versions))

    def _upload(self, file: Path, name: str) -> None:
        with file.open("rb") as stream, self.folder.create(name) as copy:
            if self.folder.is_local:  # no more readable than its source
                os.chmod(self.folder.path(name), file.stat().st_mode & 0o777 | 0o600)
            shutil.copyfileobj(stream, copy, _CHUNK)

    def _note_of(self, writer: str) -> Versions:
        from tune_resume._record.folder import malformed_as_damage  # only now, as it imports pyarrow

        versions = {}
        with malformed_as_damage(self.folder / f"{writer}.json"):
            for name, fields in json.loads(self.folder.read(f"{writer}.json") or b"{}").items():
                check_stays_inside(name)
                versions[name] = from_known_fields(Version, fields | {"writer": writer})
        return versions


def _note(versions: Versions) -> bytes:
    return json.dumps({name: vars(version) for name, version in versions.items()}).encode()


def newest_of(notes: dict[str, Versions]) -> Versions:
    """Return each file's last version. Only within one attempt does a clock decide."""
    items = [item for versions in notes.values() for item in versions.items()]
    items.sort(key=lambda item: (item[1].attempt, item[1].time_ns))
    return dict(items)
