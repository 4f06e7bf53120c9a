"""Bring a project's folder up to the last output of the run, which may have been written elsewhere."""

import logging
import os
import tempfile
from pathlib import Path

from tune_resume._code.output.copying import copy_out
from tune_resume._record.blobs import digest_of
from tune_resume._record.output import Stamp, StoredOutput, Version, Versions
from tune_resume._record.source import Source

logger = logging.getLogger(__name__)

LARGEST_KEPT = 100 * 10**6  # of a file that is in the user's own project, and so needs no copy to last


def put_back(folder: Path, source: Source, stored: StoredOutput, versions: Versions) -> None:
    """Fetch the versions that the folder is behind. A file that was written later stays."""
    for name, version in versions.items():
        is_due = version.state == "stored" and is_behind(folder, source, name, version)
        if not is_due or not _make_way(folder, source, name, stored):
            continue
        try:
            stored.fetch(name, version, Path(os.path.realpath(folder / name)))
        except FileNotFoundError:  # a user may have moved it out
            gone = stored.folder / f"{version.writer}/{name}"
            logger.warning("%s is gone, so the run goes on without that version of %s.", gone, name)


def _make_way(folder: Path, source: Source, name: str, stored: StoredOutput) -> bool:
    """See that replacing a file loses nothing. Returns False if it would."""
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
    """Do the same for a working copy, in which the files that the run has deleted go too."""
    put_back(folder, source, stored, versions)
    for name, version in versions.items():
        if version.state == "deleted" and is_behind(folder, source, name, version):
            (folder / name).unlink(missing_ok=True)


def put_back_in_edited(source: Source, stored: StoredOutput) -> None:
    """Do the same for a project that is about to be recorded anew, in which the user's edits win."""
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
    return name in source.files and source.matches(name, folder / name)


def keep_displaced(folder: Path, name: str, stored: StoredOutput) -> str | None:
    """Store a version of a file that may now be overwritten. Returns where, or None if it holds a key."""
    stamp = digest_of(str(_stamp_of(folder / name)).encode())[:8]
    place = f"displaced/{stamp}/{name}"
    if not stored.folder.exists(place):
        with tempfile.TemporaryDirectory() as scratch:
            copy_out([name], folder, Path(scratch))
            if not Path(scratch, name).exists():
                return None
            stored.put(Path(scratch, name), place)
    return str(stored.folder / place)


def _stamp_of(file: Path) -> Stamp | None:
    """Look at a file past `os.stat`, which a resume redirects."""
    try:
        stat = os.lstat(os.path.realpath(file))
    except (FileNotFoundError, NotADirectoryError):
        return None
    return stat.st_size, stat.st_mtime_ns
