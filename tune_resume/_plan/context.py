"""What the launch had around it, and this machine lacks."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable

from tune_resume._code.source import Reason, Source
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs

LACKING_FILES = "These files were not recorded, and are not in their place on this machine."
_MAY_BE_NEEDED = (Reason.SECRET, Reason.PRIVATE, Reason.DATA_SET, Reason.TOO_LARGE, Reason.UNREADABLE)


def unset_variables_text(needed: Iterable[str], present: Collection[str]) -> str | None:
    names = [name for name in needed if name not in present]
    if not names:
        return None
    return (
        f"These environment variables were set at the launch and are unset now: {', '.join(names)}. "
        "Their values are not in the record, so set them again if the trials need them."
    )


def lacking_files(last: Attempt, blobs: Blobs) -> list[str]:
    """The project's files that were not recorded and are no longer in their place, with the reasons."""
    return [
        f"{os.path.join(source.origin, name)} ({why})"
        for source in (Source.read(digest, blobs) for digest in last.sources)
        for name, why in (source.left_out or {}).items()
        if why in _MAY_BE_NEEDED and not os.path.lexists(os.path.join(source.origin, name.partition("**")[0]))
    ]
