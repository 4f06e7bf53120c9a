"""Load pickles that another minor release of Python wrote.

A function that is pickled by value holds bytecode, which another release rejects or crashes on. So its code
is compiled again from its file, as the record or an installed package has that.
"""

import contextlib
import functools
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tune_resume._ray.pickled_code import making_code_with


class _Stored(NamedTuple):
    """What all releases store alike of a function's code."""

    file: str
    name: str
    line: int
    parameters: tuple[str, ...]
    free_variables: tuple[str, ...]
    names: tuple[str, ...]
    constants: tuple[object, ...]

    @classmethod
    def of(cls, arguments: tuple[Any, ...]) -> "_Stored":
        """Read the arguments of `types.CodeType`, to which 3.11 has added two."""
        count, *_ = arguments
        constants, names, variables, file, name = arguments[7:12]
        line = next(value for value in arguments[12:] if isinstance(value, int))
        return cls(file, name, line, variables[:count], arguments[-2], names, constants)


@contextlib.contextmanager
def compiling_again(recorded: Mapping[str, bytes]) -> Iterator[None]:
    """Have the functions that a block unpickles take their code from the `recorded` files, given by name."""

    @functools.cache
    def codes_of(file: str) -> list[types.CodeType]:
        with contextlib.suppress(SyntaxError, ValueError):
            return list(_codes_in(compile(_source_of(file, recorded), file, "exec", dont_inherit=True)))
        return []

    def make_code(*arguments: object) -> types.CodeType:
        stored = _Stored.of(arguments)
        return _match(stored, codes_of(stored.file)) or _failing_code(stored)

    with making_code_with(make_code):
        yield


def _source_of(file: str, recorded: Mapping[str, bytes]) -> bytes:
    path = file.replace("\\", "/")
    _, is_installed, name = path.rpartition("-packages/")
    if not is_installed and (names := [name for name in recorded if f"/{path}".endswith(f"/{name}")]):
        return recorded[max(names, key=len)]
    candidates = [Path(folder, name) for folder in sys.path]
    return next((candidate.read_bytes() for candidate in candidates if candidate.is_file()), b"")


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _codes_in(constant)


def _match(stored: _Stored, codes: list[types.CodeType]) -> types.CodeType | None:
    """Return the one code that is the stored function's. In a newer package it may be on another line."""
    found = [
        code
        for code in codes
        if code.co_name == stored.name
        and code.co_varnames[: code.co_argcount] == stored.parameters
        and code.co_freevars == stored.free_variables
    ]
    tests: list[Callable[[types.CodeType], bool]] = [
        lambda code: code.co_firstlineno == stored.line,
        lambda code: set(code.co_names) == set(stored.names),
        lambda code: _literals(code.co_consts) == _literals(stored.constants),
    ]
    for test in tests:
        found = list(filter(test, found)) or found
    return found[0] if len(found) == 1 else None


def _literals(constants: tuple[object, ...]) -> set[str]:
    return {repr(value) for value in constants if value is not None and not isinstance(value, types.CodeType)}


def _failing_code(stored: _Stored) -> types.CodeType:
    """Return code that raises when it is called. Most pickled functions, such as an env's, never are."""
    text = (
        f"the source of {stored.name} ({stored.file}:{stored.line}), which another Python pickled, is missing"
    )
    free = "".join(f"{name}, " for name in stored.free_variables)  # the function's closure must fit
    source = (
        f"def outer({free}):\n def inner(*_args, **_options):\n  ({free})\n  raise RuntimeError({text!r})"
    )
    *_, code = _codes_in(compile(source, stored.file, "exec"))
    return code
