"""How a loop's project differs from one attempt to the next."""

import contextlib

from tune_resume._code.source import CODE_SUFFIXES, Source
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume.errors import ResumeError


def changed_files(old: Attempt, new: Attempt, blobs: Blobs) -> list[str]:
    """Return the names of the files that were added, removed or edited."""
    before, after = _hashes(old, blobs), _hashes(new, blobs)
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def code_of(attempt: Attempt, blobs: Blobs) -> str:
    """Return a text that changes when the code does. Data does not count, since loops write some."""
    return " ".join(
        sorted(hash_ for name, hash_ in _hashes(attempt, blobs).items() if name.endswith(CODE_SUFFIXES))
    )


def _hashes(attempt: Attempt, blobs: Blobs) -> dict[str, str]:
    hashes: dict[str, str] = {}
    for digest in attempt.sources:
        with contextlib.suppress(ResumeError):  # a damaged source of an earlier attempt does not run anyway
            hashes |= {name: hash_ for name, (_, hash_) in Source.read(digest, blobs).files.items()}
    return hashes
