"""The recorded source against the project on disk."""

from __future__ import annotations

from pathlib import Path

from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.source import CODE_SUFFIXES, Source


def changed_files(attempt: Attempt, blobs: Blobs) -> list[Path]:
    """Recorded files that have been edited or removed. A project that is not there at all has none."""
    changed = []
    for digest in attempt.sources:
        source = Source.read(digest, blobs)
        origin = Path(source.origin)
        if any((origin / name).exists() for name in source.files):
            changed += [origin / name for name in source.differences(origin)]
    return changed


def sources_for_workers(attempt: Attempt, blobs: Blobs) -> dict[str, bool]:
    """Hash -> whether the original folder still holds the recorded data files."""
    sources = {digest: Source.read(digest, blobs) for digest in attempt.sources}
    return {
        digest: all(name.endswith(CODE_SUFFIXES) for name in source.differences(Path(source.origin)))
        for digest, source in sources.items()
    }
