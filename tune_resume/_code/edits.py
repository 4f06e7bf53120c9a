"""The recorded source against the project on disk."""

from __future__ import annotations

import os
from pathlib import Path

from tune_resume._code.source import CODE_SUFFIXES, Reason, Source
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs

_MAY_BE_NEEDED = (Reason.SECRET, Reason.PRIVATE, Reason.DATA_SET, Reason.TOO_LARGE, Reason.UNREADABLE)


def changed_files(attempt: Attempt, blobs: Blobs) -> list[Path]:
    """Recorded files that have been edited or removed. A project that is not there at all has none."""
    changed = []
    for digest in attempt.sources:
        source = Source.read(digest, blobs)
        origin = Path(source.origin)
        if source.is_at_origin():
            changed += [origin / name for name in source.differences(origin)]
    return changed


def changed_files_text(changed: list[Path]) -> str:
    text = 'These files have changed. The recorded versions run; code="current" uses the new ones.'
    if all(path.name.endswith(CODE_SUFFIXES) for path in changed):
        return text
    return (
        f"{text} Only Python's open() gets the recorded data: a native library, such as MuJoCo or h5py, "
        "reads the file on disk, so put such a file back (tune-resume diff --export has it)."
    )


def sources_for_loading(attempt: Attempt, blobs: Blobs) -> dict[str, bool]:
    """Hash -> whether the original folder still holds the recorded data files."""
    sources = {digest: Source.read(digest, blobs) for digest in attempt.sources}
    return {
        digest: all(name.endswith(CODE_SUFFIXES) for name in source.differences(Path(source.origin)))
        for digest, source in sources.items()
    }


def lacking_files(attempt: Attempt, blobs: Blobs) -> list[str]:
    """Return the project's files that were not recorded and are no longer in their place, with the reasons."""
    return [
        f"{os.path.join(source.origin, name)} ({why})"
        for source in (Source.read(digest, blobs) for digest in attempt.sources)
        for name, why in (source.left_out or {}).items()
        if why in _MAY_BE_NEEDED and not os.path.lexists(os.path.join(source.origin, name.partition("**")[0]))
    ]
