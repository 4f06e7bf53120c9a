"""Bring a project's folder up to the last output of the run, which may have been written elsewhere."""

import logging
import os
import tempfile
from pathlib import Path

from tune_resume._code.copying import copy_out
from tune_resume._code.source import Source
from tune_resume._record.blobs import digest_of
from tune_resume._record.output import StoredOutput, Version, Versions

logger = logging.getLogger(__name__)

LARGEST_KEPT = 100 * 10**6  # of a file that is in the user's own project, and so needs no copy to last


def put_back(folder: Path, source: Source, stored: StoredOutput, versions: Versions) -> None:
    """Fetch the versions that the folder is behind. A file that was written later stays."""
    for name, version in versions.items():
        if version.state == "stored" and is_behind(folder, source, name, version):
            file = Path(os.path.realpath(folder / name))
            if file.exists() and not is_as_recorded(folder, source, name):
                place = keep_displaced(folder, name, stored)
                if not place:
                    logger.warning(
                        "%s is older than the run's version, and stays as it cannot be stored.", file
                    )
                    continue
                logger.warning("%s gets the run's later version. What it held is in %s.", file, place)
            try:
                stored.fetch(name, version, file)
            except FileNotFoundError:  # a user may have moved it out
                gone = stored.folder / f"{version.writer}/{name}"
                logger.warning("%s is gone, so the run goes on without that version of %s.", gone, name)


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
        try:
            is_lacking = os.stat(folder / name).st_mtime_ns < version.time_ns
        except FileNotFoundError:
            is_lacking = name not in source.files
        if is_lacking:
            put_back(folder, source, stored, {name: version})


def is_behind(folder: Path, source: Source, name: str, version: Version) -> bool:
    """Tell whether a file is absent, older than the version, or as it was before the run wrote to it."""
    try:
        stat = os.stat(folder / name)
    except FileNotFoundError:
        return True
    if (stat.st_size, stat.st_mtime_ns) == version.stamp:
        return False
    return stat.st_mtime_ns < version.time_ns or is_as_recorded(folder, source, name)


def is_as_recorded(folder: Path, source: Source, name: str) -> bool:
    return name in source.files and source.matches(name, folder / name)


def keep_displaced(folder: Path, name: str, stored: StoredOutput) -> str | None:
    """Store a version of a file that may now be overwritten. Returns where, or None if it holds a key."""
    stat = os.lstat(os.path.realpath(folder / name))
    stamp = digest_of(f"{stat.st_size} {stat.st_mtime_ns}".encode())[:8]
    place = f"displaced/{stamp}/{name}"
    if not stored.folder.exists(place):
        with tempfile.TemporaryDirectory() as scratch:
            copy_out([name], folder, Path(scratch))
            if not Path(scratch, name).exists():
                return None
            stored.put(Path(scratch, name), place)
    return str(stored.folder / place)
