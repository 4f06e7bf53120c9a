"""These functions find the recorded files that have since changed on disk."""

from pathlib import Path

from tune_resume._code.source import Source, is_code
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs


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
