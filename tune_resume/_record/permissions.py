"""On a disk, a copy is no more readable than its sources. An object store has permissions of its own."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tune_resume._record.folder import Folder

_OTHERS = (0o070, 0o007)  # the group, and everyone else


def denied_by(paths: Iterable[str | Path]) -> int:
    """Return the permission bits that a copy of these files must not have.

    Those are all bits of the group, or of everyone else, if it may not read a file or enter a folder.
    """
    denied = 0
    for path in paths:
        with contextlib.suppress(OSError):
            needed = 0o011 if os.path.isdir(path) else 0o044
            granted = os.stat(path).st_mode & needed
            denied |= sum(bits for bits in _OTHERS if not granted & bits)
    return denied


def create_restricted(folder: Folder, name: str, denied: int) -> None:
    """Make sure that a file exists without these permissions, before anything is written into it."""
    if not (denied and folder.is_local):
        return
    path = Path(folder.path(name))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o666 & ~denied)
    with contextlib.suppress(OSError):  # some mounts have no modes
        path.chmod(path.stat().st_mode & 0o777 & ~denied)
