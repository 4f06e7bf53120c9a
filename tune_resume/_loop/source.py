"""How a loop's project differs from one attempt to another."""

import ast
import contextlib
from pathlib import Path

from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.source import CODE_SUFFIXES, Source
from tune_resume.errors import ResumeError

_SCRIPT = ""  # stands for its name, which may change


def changed_files(old: Attempt, new: Attempt, blobs: Blobs) -> list[str]:
    """Return the names of the files that were added, removed or edited."""
    before, after = _hashes(old, blobs), _hashes(new, blobs)
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def has_new_code(old: Attempt, new: Attempt, blobs: Blobs) -> bool:
    """Tell whether an edit may have changed how the algorithm is built or trains.

    Data does not count, since loops write some. Nor does a new file, which matters only through an edit.
    """
    if (old.sources, old.loop) == (new.sources, new.loop):
        return False
    try:
        before, after = _code(old, blobs), _code(new, blobs)
    except ResumeError:  # the old source is damaged
        return True
    edited = ((data, after.get(name, b"")) for name, data in before.items() if data != after.get(name))
    return any(_meaning(one) != _meaning(other) for one, other in edited)


def _hashes(attempt: Attempt, blobs: Blobs) -> dict[str, str]:
    hashes: dict[str, str] = {}
    for digest in attempt.sources:
        with contextlib.suppress(ResumeError):  # a damaged source of an earlier attempt does not run anyway
            hashes |= {name: hash_ for name, (_, hash_) in Source.read(digest, blobs).files.items()}
    return hashes


def _code(attempt: Attempt, blobs: Blobs) -> dict[str, bytes]:
    return {
        _SCRIPT if Path(source.origin, name) == Path(attempt.loop) else name: data
        for source in (Source.read(digest, blobs) for digest in attempt.sources)
        for name, data, _ in source.contents(blobs)
        if name.endswith(CODE_SUFFIXES)
    }


def _meaning(data: bytes) -> object:
    """Return code without its comments, its layout and the loop's block, which one edits to go back or on."""
    try:
        return ast.dump(_WithoutLoops().visit(ast.parse(data)))
    except (SyntaxError, ValueError, RecursionError):  # such as a compiled module
        return data


class _WithoutLoops(ast.NodeTransformer):
    """Removes each `with resume_or_build(...)` statement."""

    def visit_With(self, node: ast.With) -> ast.AST | None:
        is_loop = any("resume_or_build(" in ast.unparse(item) for item in node.items)
        return None if is_loop else self.generic_visit(node)
