"""Each machine's private copies of recorded source and artifacts."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tune_resume.errors import ResumeError


def cache_folder() -> Path:
    chosen = os.environ.get("TUNE_RESUME_CACHE")
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tune_resume"
    for folder in _candidates(Path(chosen) if chosen else usual):
        with contextlib.suppress(OSError):  # compute nodes often have a read-only home
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            is_mine = not hasattr(os, "getuid") or folder.stat().st_uid == os.getuid()
            if is_mine and os.access(folder, os.W_OK):
                return folder.absolute()
    raise ResumeError(
        f"Cannot use {chosen or usual} as a cache. Set TUNE_RESUME_CACHE to a folder of your own."
    )


def _candidates(preferred: Path) -> Iterator[Path]:
    yield preferred
    import getpass  # only now, as is the search for a temporary folder, which writes a file

    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    yield Path(tempfile.gettempdir(), f"tune_resume-{user}")


def cached(kind: str, digest: str, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` wrote, once per machine, and again if its files have been touched since."""
    folder = cache_folder() / kind / digest
    stamps = folder.with_suffix(".json")
    if _is_untouched(folder, stamps):
        return folder
    import filelock  # only now: a warm start should cost a worker next to nothing

    folder.parent.mkdir(exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not _is_untouched(folder, stamps):
            stamps.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
            fill(folder)
            files = (path for path in folder.rglob("*") if path.is_file())
            stamps.write_text(json.dumps({str(path.relative_to(folder)): _stamp(path) for path in files}))
    return folder


def _stamp(path: str | Path) -> list[int]:
    stat = os.stat(path)
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _is_untouched(folder: Path, stamps: Path) -> bool:
    try:
        expected, prefix = json.loads(stamps.read_bytes()), f"{folder}{os.sep}"
        return all(_stamp(prefix + name) == stamp for name, stamp in expected.items())
    except (OSError, ValueError):
        return False
