"""Update a project's folder with the run's last output, which may have been written on another machine."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tune_resume._record.blobs import digest_of
from tune_resume._record.output import Stamp, StoredOutput, Version, Versions
from tune_resume._record.source import Source
from tune_resume._secrets import references

logger = logging.getLogger(__name__)

LARGEST_KEPT = 100 * 10**6  # of a file that is in the user's own project, and so needs no copy to last
_LARGEST_SEARCHED = 100 * 10**6  # a file is read whole to look for keys

# A process that closes a file loses all of its locks on that file, such as SQLite's. So another one reads it.
_COPY = """
import contextlib, json, shutil, sys
for source, target in json.load(sys.stdin):
    with contextlib.suppress(FileNotFoundError, PermissionError):
        shutil.copy(source, target)
"""


def put_back(folder: Path, source: Source, stored: StoredOutput, versions: Versions) -> None:
    """Fetch the stored versions that the folder lacks. A file that was written later stays."""
    for name, version in versions.items():
        is_due = version.state == "stored" and is_behind(folder, source, name, version)
        if not is_due or not _preserve(folder, source, name, stored):
            continue
        try:
            stored.fetch(name, version, Path(os.path.realpath(folder / name)))
        except FileNotFoundError:  # a user may have moved it out
            gone = stored.folder / f"{version.writer}/{name}"
            logger.warning("%s is gone, so the run goes on without that version of %s.", gone, name)


def _preserve(folder: Path, source: Source, name: str, stored: StoredOutput) -> bool:
    """Make sure that the record has what a file holds now. Return False if replacing it would lose that."""
    stamp = _stamp_of(folder / name)
    if stamp is None or is_as_recorded(folder, source, name):
        return True
    earlier = (note[name] for note in stored.notes().values() if name in note)
    if any(version.state == "stored" and version.stamp == stamp for version in earlier):
        return True
    if place := keep_displaced(folder, name, stored):
        logger.warning("%s gets the run's later version. What it held is in %s.", folder / name, place)
    else:
        logger.warning("%s is older than the run's version, and stays as it cannot be stored.", folder / name)
    return bool(place)


def put_back_in_copy(folder: Path, source: Source, stored: StoredOutput, versions: Versions) -> None:
    """Update a working copy, and remove from it the files that the run has deleted."""
    put_back(folder, source, stored, versions)
    for name, version in versions.items():
        if version.state == "deleted" and is_behind(folder, source, name, version):
            (folder / name).unlink(missing_ok=True)


def put_back_in_edited(source: Source, stored: StoredOutput) -> None:
    """Update a project that is about to be recorded anew. The user's edits win."""
    folder = Path(source.origin)
    for name, version in stored.newest().items():
        stamp = _stamp_of(folder / name)
        is_lacking = stamp[1] < version.time_ns if stamp else name not in source.files
        if is_lacking:
            put_back(folder, source, stored, {name: version})


def is_behind(folder: Path, source: Source, name: str, version: Version) -> bool:
    """Tell whether a file is absent, older than the version, or as it was before the run wrote to it."""
    stamp = _stamp_of(folder / name)
    if stamp is None:
        return True
    if stamp == version.stamp:
        return False
    return stamp[1] < version.time_ns or is_as_recorded(folder, source, name)


def is_as_recorded(folder: Path, source: Source, name: str) -> bool:
    """Tell whether a file is a recorded one, with its recorded contents."""
    return name in source.files and source.matches(name, folder / name)


def keep_displaced(folder: Path, name: str, stored: StoredOutput) -> str | None:
    """Store a version of a file that may now be overwritten. Return where, or None if it holds a key."""
    stamp = digest_of(str(_stamp_of(folder / name)).encode())[:8]
    place = f"displaced/{stamp}/{name}"
    if not stored.folder.exists(place):
        with tempfile.TemporaryDirectory() as scratch:
            copy_out([name], folder, Path(scratch))
            if not Path(scratch, name).exists():
                return None
            stored.put(Path(scratch, name), place)
    return str(stored.folder / place)


def copy_out(names: Sequence[str], source: Path, target: Path) -> None:
    """Copy the files that may be stored: not those that are gone or unreadable, or that hold a key."""
    from tune_resume._environment.withholding import files_with_keys  # only now, as it imports pyarrow

    if not names:
        return
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
    pairs = json.dumps([(str(source / name), str(target / name)) for name in names])
    command = [sys.executable, "-I", "-S", "-c", _COPY]
    subprocess.run(command, input=pairs.encode(), capture_output=True, check=True)

    copies = (target / name for name in names)
    searched = [copy for copy in copies if copy.exists() and copy.stat().st_size <= _LARGEST_SEARCHED]
    keys = references.current().keys.hidden_values.values()
    for copy in files_with_keys(searched, {}, keys):
        copy.unlink()


def _stamp_of(file: Path) -> Stamp | None:
    """Return a file's size and time, without `os.stat`, which a resume redirects."""
    try:
        stat = os.lstat(os.path.realpath(file))
    except (FileNotFoundError, NotADirectoryError):
        return None
    return stat.st_size, stat.st_mtime_ns
