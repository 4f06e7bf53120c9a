"""Compare recorded source and export it, for `tune-resume diff`."""

import difflib
import io
import os
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tune_resume._code.project.selection import Depth, Selection, is_shared
from tune_resume._record.attempt import Attempt
from tune_resume._record.paths import check_stays_inside
from tune_resume._record.record import Record
from tune_resume._record.source import Source
from tune_resume.errors import ResumeError

_LARGEST_SHOWN = 1 << 20  # difflib's time grows with the square of the size

Contents = dict[str, bytes]  # by file name


@dataclass(frozen=True)
class Difference:
    """A file that differs between two versions of the source."""

    file: str
    change: str  # "added", "removed" or "changed"
    patch: str | None  # None for a binary or a large file


def compare(record: Record, old: Attempt, new: Attempt | None, project: Path | None) -> list[Difference]:
    """Compare an attempt's source with that of `new`, or else with the files on disk.

    `project` is the project's folder, if it has moved.
    """
    before = _recorded(record, old)
    after = _recorded(record, new) if new else _on_disk(record, old, before, project)
    names = sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
    return [_difference(name, before.get(name), after.get(name)) for name in names]


def _on_disk(record: Record, attempt: Attempt, old: Contents, project: Path | None) -> Contents:
    new = {}
    for prefix, source in _sources(record, attempt).items():
        origin = project if project and not prefix else Path(source.origin)
        present = [name for name in source.files if os.path.isfile(origin / name)]
        if not present and not prefix:
            raise ResumeError(
                f"The project is not in {origin}. Name its folder with --project, "
                "or write the recorded source out with --export."
            )
        if present:
            present += _modules_on_disk(source, origin, attempt)
        for name in set(present):
            with (origin / name).open("rb") as file:  # enough to tell that it has grown
                new[prefix + name] = file.read(max(len(old.get(prefix + name, b"")), _LARGEST_SHOWN) + 1)
    return new


def export(record: Record, attempt: Attempt, destination: Path) -> list[str]:
    """Write an attempt's source into a folder, and return the names of the files."""
    # Only an empty folder is sure to hold no link that leads elsewhere, and no work to overwrite.
    if destination.exists() and any(destination.iterdir()):
        raise ResumeError(f"{destination} is not empty. Export to a new folder, or to an empty one.")
    if record.folder.is_local and destination.resolve().is_relative_to(record.folder.root):
        raise ResumeError(f"{destination} is inside the experiment. Export to a folder outside it.")
    names = sorted(_recorded(record, attempt))  # damage is refused before anything is written
    for prefix, source in _sources(record, attempt).items():
        source.unpack(record.blobs, destination / prefix)
    return names


def _sources(record: Record, attempt: Attempt) -> dict[str, Source]:
    """Return an attempt's sources by the prefix of their files. The largest is the project, with none."""
    if not attempt.sources:
        raise ResumeError(
            f"Attempt {attempt.number} recorded no source: all its code was installed or stored by value."
        )
    sources = [Source.read(digest, record.blobs) for digest in dict.fromkeys(attempt.sources)]
    project, *others = sorted(sources, key=lambda source: -len(source.files))
    return {"": project} | {f"other-source-{number}/": other for number, other in enumerate(others, 1)}


def _recorded(record: Record, attempt: Attempt) -> Contents:
    return {
        prefix + name: data
        for prefix, source in _sources(record, attempt).items()
        for name, data, _ in source.contents(record.blobs)
    }


def _modules_on_disk(source: Source, origin: Path, attempt: Attempt) -> Iterator[str]:
    """Yield the modules on disk. Unrecorded data is skipped, as it may be too large or a trial's output."""
    if source.home != ".":
        check_stays_inside(source.home)
    home = origin / source.home
    if not home.is_dir():
        return
    selection = Selection((), attempt.options.get("exclude", ()))
    for path in selection.under(home, Depth.PACKAGES if is_shared(home) else Depth.CODE):
        if path.suffix == ".py":
            yield path.relative_to(origin).as_posix()


def _difference(name: str, old: bytes | None, new: bytes | None) -> Difference:
    change = "changed"
    old_label = f"a/{name}"
    new_label = f"b/{name}"
    if old is None:
        change = "added"
        old_label = "/dev/null"
    elif new is None:
        change = "removed"
        new_label = "/dev/null"

    if any(data and (len(data) > _LARGEST_SHOWN or b"\0" in data) for data in (old, new)):
        return Difference(name, change, None)
    lines = difflib.unified_diff(_lines(old), _lines(new), old_label, new_label)
    ended = (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return Difference(name, change, "".join(ended))


def _lines(data: bytes | None) -> list[str]:
    """Return a file's lines with their own ends, in the encoding that it declares or else in UTF-8."""
    data = data or b""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        text = data.decode(encoding.removesuffix("-sig"), "backslashreplace")  # a patch needs the BOM
    except (SyntaxError, LookupError):  # Python would not read it either
        text = data.decode(errors="backslashreplace")
    return list(io.StringIO(text, newline="\n"))
