"""File locks are used only on the mounts that support them."""

import sys
import tempfile
from pathlib import Path

import filelock


def lock_at(path: Path) -> filelock.BaseFileLock | None:
    """Return a lock that is not yet acquired, or None on a mount without locks.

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
