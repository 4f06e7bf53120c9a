"""Find the recorded files that have since changed, and tell the user's edits from the run's output."""

import os
from collections.abc import Iterator
from pathlib import Path

from tune_resume._code.tree import Output
from tune_resume._common.wording import option
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.output import StoredOutput
from tune_resume._record.source import Reason, Source, is_code

_MAY_BE_NEEDED = (Reason.SECRET, Reason.PRIVATE, Reason.DATA_SET, Reason.TOO_LARGE, Reason.UNREADABLE)


def output_of(attempt: Attempt, blobs: Blobs) -> Output | None:
    """Return where an attempt's output is. A loop has none, as it always runs the project as it is."""
    if attempt.loop:
        return None
    rewritten = {}
    for digest in attempt.sources:
        if versions := StoredOutput(blobs, attempt.recording, digest).newest():
            rewritten[digest] = sorted(versions.keys() & Source.read(digest, blobs).files.keys())
    return Output(blobs.folder.root, attempt.recording, attempt.number, rewritten)


def changed_files(attempt: Attempt, blobs: Blobs) -> list[Path]:
    """Return the recorded files that were edited or removed. A project that is absent has none."""
    changed = []
    for _, source, paths in _edits(attempt, blobs):
        if source.is_at_origin():
            changed += paths
    return changed


def changed_files_text(changed: list[Path]) -> str:
    """Return the warning that stands above the list of changed files."""
    text = (
        f"These files have changed. The recorded versions run; {option('code', 'current')} uses the new ones."
    )
    if all(map(is_code, changed)):
        return text
    return (
        f"{text} Only Python's open() gets the recorded data: a native library, such as MuJoCo or h5py, "
        "reads the file on disk, so put such a file back (tune-resume diff --export has it)."
    )


def sources_for_loading(attempt: Attempt, blobs: Blobs) -> dict[str, bool]:
    """Return for each source's hash whether its original folder still has the recorded data files."""
    return {digest: all(map(is_code, paths)) for digest, _, paths in _edits(attempt, blobs)}


def _edits(attempt: Attempt, blobs: Blobs) -> Iterator[tuple[str, Source, list[Path]]]:
    """Yield each source's hash, the source, and its changed files apart from those that the run rewrote."""
    output = output_of(attempt, blobs) or Output()
    for digest in dict.fromkeys(attempt.sources):
        source = Source.read(digest, blobs)
        rewritten = {Path(source.origin, name) for name in output.rewritten.get(digest, ())}
        yield digest, source, [path for path in source.changed_files() if path not in rewritten]


def lacking_files(attempt: Attempt, blobs: Blobs) -> list[str]:
    """Return the files that were not recorded and are no longer in their place, with the reasons."""
    lacking = []
    for digest in attempt.sources:
        source = Source.read(digest, blobs)
        for name, why in (source.left_out or {}).items():
            place = os.path.join(source.origin, name.partition("**")[0])  # a data set may be a pattern
            if why in _MAY_BE_NEEDED and not os.path.lexists(place):
                lacking.append(f"{os.path.join(source.origin, name)} ({why})")
    return lacking
