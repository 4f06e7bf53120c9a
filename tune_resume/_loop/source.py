"""How a loop's project differs from one attempt to another."""

import ast
import contextlib
from pathlib import Path

from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.source import CODE_SUFFIXES, Source
from tune_resume.errors import ResumeError


def changed_files(old: Attempt, new: Attempt, blobs: Blobs) -> list[str]:
    """Return the names of the files that were added, removed or edited."""
    before = _hashes(old, blobs)
    after = _hashes(new, blobs)
    return sorted(name for name in before | after if before.get(name) != after.get(name))


def has_new_code(old: Attempt, new: Attempt, blobs: Blobs) -> bool:
    """Tell whether an edit may have changed how the algorithm is built or trains.

    Data does not count, since loops write some. Nor does a new file, which matters only through an edit.
    """
    if (old.sources, old.loop) == (new.sources, new.loop):
        return False
    try:
        before = _code(old, blobs)
        after = _code(new, blobs)
    except ResumeError:  # the old source is damaged
        return True
    edited = [name for name in before if before[name] != after.get(name)]
    return any(_meaning(before[name]) != _meaning(after.get(name, b"")) for name in edited)


def _hashes(attempt: Attempt, blobs: Blobs) -> dict[str, str]:
    hashes: dict[str, str] = {}
    for digest in attempt.sources:
        with contextlib.suppress(ResumeError):  # a damaged source of an earlier attempt does not run anyway
            hashes |= {name: hash_ for name, (_, hash_) in Source.read(digest, blobs).files.items()}
    return hashes


def _code(attempt: Attempt, blobs: Blobs) -> dict[str, bytes]:
    """Return an attempt's code files by name. The script is under "", since its name may change."""
    files = {}
    for digest in attempt.sources:
        source = Source.read(digest, blobs)
        for name, data, _ in source.contents(blobs):
            if name.endswith(CODE_SUFFIXES):
                is_script = Path(source.origin, name) == Path(attempt.loop)
                files["" if is_script else name] = data
    return files


def _meaning(data: bytes) -> object:
    """Return code without comments, layout and the loop's block, which users edit to go back or further."""
    try:
        return ast.dump(_WithoutLoops().visit(ast.parse(data)))
    except (SyntaxError, ValueError, RecursionError):  # such as a compiled module
        return data


class _WithoutLoops(ast.NodeTransformer):
    """Removes each `with resume_or_build(...)` statement."""

    def visit_With(self, node: ast.With) -> ast.AST | None:
        is_loop = any("resume_or_build(" in ast.unparse(item) for item in node.items)
        return None if is_loop else self.generic_visit(node)
