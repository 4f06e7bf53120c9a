"""Source is recorded as two blobs: a JSON index, and a zip archive of the files that it lists."""

from __future__ import annotations

import enum
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path

from tune_resume._record.blobs import Blobs, digest_of
from tune_resume._record.paths import check_stays_inside
from tune_resume._record.permissions import denied_by
from tune_resume.errors import DamagedRecord

CODE_SUFFIXES = (".py", ".so", ".pyd")


class Reason(str, enum.Enum):
    """Says why a file is not recorded. The values are part of the record format."""

    EXCLUDED = "excluded"
    IGNORED = "ignored by git"
    SECRET = "named like a secret"
    KEY = "the holder of a key"
    IGNORED_KEY = "ignored by git, and the holder of a key"
    PRIVATE = "more private than the code"
    DATA_SET = "a data set"
    TOO_LARGE = "over the size limit"
    BY_PRODUCT = "a by-product"
    FOREIGN = "an environment or results"
    OUTSIDE = "outside the script's folder"
    UNREADABLE = "unreadable"


@dataclass(frozen=True)
class Source:
    """Lists the files of one recorded source. Reading ignores the fields that a later release adds."""

    origin: str  # the folder that the names were relative to; only a hint
    files: dict[str, tuple[int, str]]  # name -> size and hash
    modules: dict[str, list[str]]  # top-level module -> the folders that it is imported from
    archive: str
    home: str = "."  # the folder of the script
    placed: dict[str, str] = field(default_factory=dict)  # module -> its path, where that has another name
    distributions: dict[str, dict[str, str]] = field(default_factory=dict)  # editable install -> its metadata
    left_out: dict[str, str] | None = None  # name -> `Reason`; None where the recording did not note it

    @classmethod
    def pack(
        cls, origin: Path, names: list[str], modules: dict[str, list[str]], blobs: Blobs, home: str = "."
    ) -> Source:
        """Add an archive of the named files under `origin` to the blobs, and return its index."""
        files = {}
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name in sorted(names):
                path = origin / name
                try:
                    data = path.read_bytes()
                    executable = path.stat().st_mode & 0o100
                except OSError:  # it went away, or is not ours to read
                    continue
                info = zipfile.ZipInfo(_member(name))  # undated, so that equal source has an equal hash
                info.external_attr = (0o755 if executable else 0o644) << 16
                archive.writestr(info, data)
                files[name] = len(data), digest_of(data)

        paths = {path for name in files for path in (Path(name), *Path(name).parents)}
        blobs.denied |= denied_by(origin / path for path in paths if path.name)
        return cls(str(origin), files, modules, blobs.add(buffer.getvalue()), home)

    @classmethod
    def read(cls, digest: str, blobs: Blobs) -> Source:
        return cls.from_json(blobs.get(digest, "the index of the source"))

    @classmethod
    def from_json(cls, data: bytes) -> Source:
        """Parse an index. Raises `DamagedRecord` if it is unreadable or names a path outside its folder."""
        try:
            index = json.loads(data)
            source = cls(
                str(index["origin"]),
                {name: (int(size), str(digest)) for name, (size, digest) in index["files"].items()},
                dict(index["modules"]),
                index["archive"],
                str(index["home"]),
                dict(index.get("placed", {})),
                dict(index.get("distributions", {})),
                index.get("left_out"),
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise _damaged(f"has an unreadable index ({error})") from None
        roots = [root for root in chain(*source.modules.values()) if root != "."]
        for name in [*source.files, *roots, *source.placed.values()]:
            check_stays_inside(name)
        return source

    def to_json(self) -> bytes:
        return json.dumps(asdict(self), sort_keys=True).encode()

    def is_at_origin(self) -> bool:
        """Tell whether this machine has the project where it was recorded, in whatever version."""
        return any(os.path.lexists(os.path.join(self.origin, name)) for name in self.files)

    def contents(self, blobs: Blobs) -> Iterator[tuple[str, bytes, bool]]:
        """Yield each file's name, its bytes after a check of their hash, and whether it is executable."""
        try:
            with zipfile.ZipFile(io.BytesIO(blobs.get(self.archive, "the source"))) as archive:
                names = {_member(name): name for name in self.files}
                sizes = {member: self.files[name][0] for member, name in names.items()}
                if {info.filename: info.file_size for info in archive.infolist()} != sizes:
                    raise _damaged("holds other files, or larger ones, than its index says")
                for info in archive.infolist():
                    if info.compress_type != zipfile.ZIP_STORED:  # so it cannot unpack to more than its size
                        raise _damaged("is compressed, which tune_resume never does")
                    name = names[info.filename]
                    data = archive.read(info)
                    if digest_of(data) != self.files[name][1]:
                        raise _damaged(f"holds a {name} that does not match its hash")
                    yield name, data, bool(info.external_attr >> 16 & 0o100)
        except zipfile.BadZipFile as error:
            raise _damaged(f"is not a valid archive ({error})") from None

    def unpack(self, blobs: Blobs, destination: Path) -> None:
        """Write the recorded files under `destination`."""
        for name, data, executable in self.contents(blobs):
            path = destination / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            if executable:
                path.chmod(0o755)

    def changed_files(self) -> list[Path]:
        """Return the recorded files that the original folder lacks or holds in another version."""
        paths = {name: Path(self.origin, name) for name in self.files}
        return [path for name, path in paths.items() if not self.matches(name, path)]

    def matches(self, name: str, path: Path) -> bool:
        """Tell whether the file at `path` has the contents that were recorded for `name`."""
        size, digest = self.files[name]
        try:
            if not path.is_file():
                return False
            with io.FileIO(path) as file:  # during a resume, `open` would give the recorded version
                return os.fstat(file.fileno()).st_size == size and digest_of(file.readall()) == digest
        except OSError:
            return False


def is_code(file: os.DirEntry[str] | Path) -> bool:
    """Tell whether a file is a Python module or an extension module."""
    return file.name.endswith(CODE_SUFFIXES)


def _member(name: str) -> str:
    """Return a file's name in the archive. Zip takes only Unicode, and a file's name can be any bytes."""
    return re.sub("[\ud800-\udfff]", lambda match: f"%{ord(match[0]):x}", name)


def _damaged(fault: str) -> DamagedRecord:
    return DamagedRecord(f"The record is damaged: its source {fault}. Copy the record from a backup.")
