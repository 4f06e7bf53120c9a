"""These functions find the recorded files that have since changed on disk."""

import os
from pathlib import Path

from tune_resume._code.source import Reason, Source, is_code
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs

_MAY_BE_NEEDED = (Reason.SECRET, Reason.PRIVATE, Reason.DATA_SET, Reason.TOO_LARGE, Reason.UNREADABLE)


def changed_files(attempt: Attempt, blobs: Blobs) -> list[Path]:
    """Return the recorded files that were edited or removed. A project that is absent has none."""
    sources = filter(Source.is_at_origin, (Source.read(digest, blobs) for digest in attempt.sources))
    return [path for source in sources for path in source.changed_files()]


def changed_files_text(changed: list[Path]) -> str:
    text = 'These files have changed. The recorded versions run; code="current" uses the new ones.'
    if all(map(is_code, changed)):
        return text
    return (
        f"{text} Only Python's open() gets the recorded data: a native library, such as MuJoCo or h5py, "
        "reads the file on disk, so put such a file back (tune-resume diff --export has it)."
    )


def sources_for_loading(attempt: Attempt, blobs: Blobs) -> dict[str, bool]:
    """Return for each source's hash whether its original folder still has the recorded data files."""
    sources = {digest: Source.read(digest, blobs) for digest in attempt.sources}
    return {digest: all(map(is_code, source.changed_files())) for digest, source in sources.items()}


def lacking_files(attempt: Attempt, blobs: Blobs) -> list[str]:
    """Return the files that were not recorded and are no longer in their place, with the reasons."""
    return [
        f"{os.path.join(source.origin, name)} ({why})"
        for source in (Source.read(digest, blobs) for digest in attempt.sources)
        for name, why in (source.left_out or {}).items()
        if why in _MAY_BE_NEEDED and not os.path.lexists(os.path.join(source.origin, name.partition("**")[0]))
    ]
