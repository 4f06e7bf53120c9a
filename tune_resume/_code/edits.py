"""These functions find the recorded files that have since changed on disk."""

from __future__ import annotations

from pathlib import Path

from tune_resume._code.source import CODE_SUFFIXES, Source
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs


def changed_files(attempt: Attempt, blobs: Blobs) -> list[Path]:
    """Return the recorded files that were edited or removed. A project that is absent has none."""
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
    """Return for each source's hash whether its original folder still has the recorded data files."""
    sources = {digest: Source.read(digest, blobs) for digest in attempt.sources}
    return {
        digest: all(name.endswith(CODE_SUFFIXES) for name in source.differences(Path(source.origin)))
        for digest, source in sources.items()
    }
