"""File locks, on the mounts that have them."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import filelock


def lock_at(path: Path) -> filelock.BaseFileLock | None:
    """None on a mount without locks.

    There `filelock` would take the refusal for another holder, or use a marker file that outlives a kill.
    """
    if sys.platform != "win32":
        import fcntl

        try:
            with tempfile.TemporaryFile(dir=path.parent) as probe:
                fcntl.flock(probe.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return None
    return filelock.FileLock(path, thread_local=False)
