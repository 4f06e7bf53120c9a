"""Tell whether Tune's objects from another release have the attributes that this release expects.

Unpickling runs no constructor, so a new attribute would be missed only in mid-run, and a renamed one never.
"""

import ast
import enum
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator

from tune_resume._pickles import portable

_TUNES = ("ray.tune.", "ray.air.", "ray.train.")


def tunes_objects_in(value: object) -> list[object]:
    """Return the instances of Tune's classes, and of their subclasses, in a value."""
    found = portable.objects_in(value, lambda item: bool(_tunes_bases(type(item))))
    return [item for item in found if hasattr(item, "__dict__") and not isinstance(item, type | enum.Enum)]


def lacking(item: object) -> list[str]:
    """Return the attributes that this release's constructor always sets, and the object does not have."""
    if not _has_plain_state(item):
        return []
    return [name for name in _always_set(type(item)) if not hasattr(item, name)]


def unused(item: object) -> list[str]:
    """Return the attributes that hold something, and of which this release's class knows nothing."""
    if not (type(item).__module__.startswith(_TUNES) and _has_plain_state(item)):
        return []
    known = {word for cls in _tunes_bases(type(item)) for word in _words_of(cls)}
    return [
        name
        for name, value in vars(item).items()
        if name.rpartition("__")[2] not in known and not _is_empty(value)
    ]


def _is_empty(value: object) -> bool:
    return type(value) in (bool, type(None), list, dict, set) and not value


def _has_plain_state(item: object) -> bool:
    """Tell whether an object is pickled with all of its attributes, as no class of it chooses its state."""
    return all("__getstate__" not in vars(cls) for cls in type(item).__mro__[:-1])


def _tunes_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if str(base.__module__).startswith(_TUNES)]


def _always_set(cls: type) -> Iterator[str]:
    """Yield the attributes that Tune's constructors assign, as far up as each calls its parent's."""
    for base in cls.__mro__:
        constructor = vars(base).get("__init__")
        if constructor is None:
            continue
        code = getattr(inspect.unwrap(constructor), "__code__", None)
        if base in _tunes_bases(cls):
            yield from _assigned_by(base)
        if not code or "__init__" not in code.co_names:  # it does not call its parent's
            return


def _constructor_body(cls: type) -> Iterator[ast.stmt]:
    for node in ast.parse(_source_of(cls)).body:
        for member in getattr(node, "body", ()):
            if isinstance(member, ast.FunctionDef) and member.name == "__init__":
                yield from member.body


def _assigned_by(cls: type) -> Iterator[str]:
    """Yield the attributes that a class's own constructor assigns outside of any branch."""
    for statement in _constructor_body(cls):
        match statement:
            case ast.Assign([ast.Attribute(ast.Name("self"), name)]) | ast.AnnAssign(
                ast.Attribute(ast.Name("self"), name), _, ast.expr()
            ):
                is_mangled = name.startswith("__") and not name.endswith("__")
                yield f"_{cls.__name__.lstrip('_')}{name}" if is_mangled else name


@functools.cache
def _words_of(cls: type) -> set[str]:
    return set(re.findall(r"\w+", _source_of(cls)))


@functools.cache
def _source_of(cls: type) -> str:
    try:
        source = textwrap.dedent(inspect.getsource(cls))
        ast.parse(source)
    except (OSError, TypeError, SyntaxError):  # a class that Ray makes in a function, stored by value
        return ""
    return source
