"""Whether Tune's objects, unpickled from another release, have the attributes that this release expects.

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
    is_empty = {
        name: type(value) in (bool, type(None), list, dict, set) and not value
        for name, value in vars(item).items()
    }
    return [name for name in vars(item) if name.rpartition("__")[2] not in known and not is_empty[name]]


def _has_plain_state(item: object) -> bool:
    """Tell whether a pickle has all of its attributes. A class that chooses its state knows best."""
    return all("__getstate__" not in vars(cls) for cls in type(item).__mro__[:-1])


def _tunes_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if str(base.__module__).startswith(_TUNES)]


def _always_set(cls: type) -> Iterator[str]:
    for base in cls.__mro__:
        if (constructor := vars(base).get("__init__")) is None:
            continue
        code = getattr(inspect.unwrap(constructor), "__code__", None)
        if base in _tunes_bases(cls):
            yield from _assigned_by(base)
        if not code or "__init__" not in code.co_names:  # it does not call its parent's
            return


def _assigned_by(cls: type) -> Iterator[str]:
    members = (member for node in ast.parse(_source_of(cls)).body for member in getattr(node, "body", ()))
    constructors = (each for each in members if isinstance(each, ast.FunctionDef) and each.name == "__init__")
    for statement in (statement for constructor in constructors for statement in constructor.body):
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
