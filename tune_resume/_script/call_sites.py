"""Names the place in a script from which an experiment is started, in the same way at each of its runs.

Counting the calls would not do, since a script may skip the stages that it finds done. A site is the text of
the user's lines on the stack, with the variables of the `for` loops around them. Line numbers are left out,
so that an edit elsewhere does not move it.
"""

import ast
import linecache
import numbers
import os
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from tune_resume._common.containment import ignored
from tune_resume._common.users_code import is_users
from tune_resume._record.blobs import digest_of
from tune_resume._search.descriptions import describe


class Site(NamedTuple):
    """The digests of a call's lines, and of the variables of the loops around them."""

    lines: str
    loops: str


def call_site() -> Site:
    """Return the site of the running call."""
    places = []
    values: list[str] = []
    for frame, number in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if is_users(file) and (lines := linecache.getlines(file)):
            texts = [line.strip() for line in lines[:number]]
            places.append((texts[-1], texts.count(texts[-1])))  # several stages may each say `tuner.fit()`
            with ignored():  # the file may be in the middle of an edit
                values += _loop_values(frame, ast.parse("".join(lines)), number)
    return Site(digest_of(ascii(places).encode()), digest_of(ascii(values).encode()))


def _loop_values(frame: FrameType, tree: ast.AST, line: int) -> Iterator[str]:
    """Yield a description of each variable of the loops and comprehensions around a line."""
    for node in ast.walk(tree):
        loops = [node] if isinstance(node, ast.For) else getattr(node, "generators", [])
        if loops and node.lineno <= line <= node.end_lineno:  # type: ignore[attr-defined]
            for part in (part for loop in loops for part in ast.walk(loop.target)):
                if isinstance(part, ast.Name):
                    value = frame.f_locals.get(part.id)
                    yield str(value) if isinstance(value, numbers.Number | os.PathLike) else describe(value)
