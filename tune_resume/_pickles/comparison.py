"""Compare a value with one that was unpickled, including the code of what is pickled by value.

Pickles themselves cannot be compared: they hold addresses, line numbers, random ids and the order of sets.
"""

import argparse
import dataclasses
import enum
import functools
import os
import random
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import ray
from ray.tune.search.sample import Domain, Sampler

from tune_resume._common.containment import ignored
from tune_resume._common.wording import without_addresses
from tune_resume._pickles.culprits import global_names
from tune_resume._ray.registry import ParameterRegistry
from tune_resume.handles import in_essence

_PRIMITIVES = (type(None), bool, int, float, complex, str, bytes, range, enum.Enum)
_RECORDS = (argparse.Namespace, types.SimpleNamespace, Domain, Sampler)
_GENERATORS = (random.Random, numpy.random.RandomState, numpy.random.Generator)  # few are ever seeded
_WRAPPERS = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    types.MethodType: ("__func__", "__self__"),
    types.CodeType: ("co_code", "co_consts", "co_names", "co_varnames", "co_freevars"),
}
_DEFINITIONS = (type, types.FunctionType)


def differences(old: object, new: object) -> list[str]:
    """Return the places at which two values differ. What cannot be looked into counts as the same.

    A place names the function, class or object that the difference is in. It is "" in plain data.
    """
    found: dict[str, None] = {}
    with ignored():  # the user's objects may raise anything, or be nested too deeply
        for place in _Comparison().of(old, new, ""):
            found[place] = None
    return list(found)


def _is_pickled_by_value(definition: Any) -> bool:
    """Tell whether a function or a class cannot be imported by its name."""
    found: object = sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return definition.__module__ == "__main__" or found is not definition


class _Comparison:
    """Walks two values side by side, and each pair of objects once. `inside` is the place of the pair."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, int], object] = {}  # it holds the objects, so that no id is used again

    def of(self, old: Any, new: Any, inside: str) -> Iterator[str]:
        if old is new or (id(old), id(new)) in self._seen:
            return
        if not isinstance(new, _PRIMITIVES):
            self._seen[id(old), id(new)] = old, new
        old = _simplified(old)
        new = _simplified(new)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            yield from self._of_mappings(old, new, inside)
        elif isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new):
            for pair in zip(old, new, strict=True):
                yield from self.of(*pair, inside)
        elif isinstance(old, _DEFINITIONS) and isinstance(new, _DEFINITIONS):
            yield from self._of_definitions(old, new, inside)
        elif _is_data(old) or _is_data(new):
            if not _are_equal(old, new):
                yield inside
        elif type(old).__name__ != type(new).__name__:
            yield inside
        else:
            yield from self.of(type(old), type(new), inside)
            yield from self._of_objects(old, new, inside)

    def _of_mappings(self, old: Mapping[Any, Any], new: Mapping[Any, Any], inside: str) -> Iterator[str]:
        old = {_key(key): value for key, value in old.items()}
        new = {_key(key): value for key, value in new.items()}
        if old.keys() != new.keys():
            yield inside
        for key in old:
            if key in new:
                yield from self.of(old[key], new[key], inside)

    def _of_definitions(self, old: Any, new: Any, inside: str) -> Iterator[str]:
        if old.__name__ != new.__name__:
            yield inside
        elif _is_pickled_by_value(old) and _is_pickled_by_value(new):
            name = new.__qualname__.replace("<locals>.", "")
            if str(new.__module__).startswith("ray."):  # a wrapper, such as that of `with_parameters`
                name = inside or f"what Tune gives to {new.__name__}"
            yield from self.of(_parts_of(old), _parts_of(new), name)
            used = _globals_of(new)
            for key, value in _globals_of(old).items():
                if key in used:
                    yield from self.of(value, used[key], f"{key}, which {name} uses")

    def _of_objects(self, old: Any, new: Any, inside: str) -> Iterator[str]:
        if type(new) in _WRAPPERS:
            for name in _WRAPPERS[type(new)]:
                yield from self.of(getattr(old, name), getattr(new, name), inside)
        elif isinstance(new, _RECORDS) or dataclasses.is_dataclass(new):
            yield from self.of(_state_of(old), _state_of(new), inside)
        elif not isinstance(new, _GENERATORS):
            yield from self.of(_state_of(old), _state_of(new), inside or f"a {type(new).__name__} object")


def _simplified(value: Any) -> Any:
    """Return what a handle, a path or a number of numpy's stands for."""
    value = in_essence(value)
    if isinstance(value, ray.ObjectRef):
        return _simplified(ray.get(value, timeout=30))
    if isinstance(value, ParameterRegistry):
        return value.to_flush | value.references
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, numpy.generic):
        return value.item()
    if isinstance(value, numpy.ndarray) and value.dtype.hasobject:
        return value.tolist()
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, set | frozenset):
        return sorted(map(_key, value))
    return value


def _is_data(value: object) -> bool:
    return isinstance(value, (*_PRIMITIVES, *_DEFINITIONS, Mapping, list, tuple, numpy.ndarray))


def _are_equal(old: object, new: object) -> bool:
    if isinstance(old, numpy.ndarray) and isinstance(new, numpy.ndarray):
        return bool(old.shape == new.shape and numpy.all((old == new) | ((old != old) & (new != new))))
    return isinstance(old, _PRIMITIVES) and isinstance(new, _PRIMITIVES) and _key(old) == _key(new)


def _key(value: object) -> str:
    """Return a text that is equal for equal primitives, for NaN, and for texts that differ in an address."""
    if isinstance(value, bytes):
        return str(hash(value))
    if isinstance(value, frozenset):
        return str(sorted(map(_key, value)))
    return without_addresses(repr(value))


def _parts_of(definition: Any) -> list[object]:
    if isinstance(definition, type):
        # Python and pickling add special attributes to a class, and only methods among them are the user's.
        members = {
            name: member
            for name, member in vars(definition).items()
            if not name.startswith(("__", "_abc_")) or isinstance(member, types.FunctionType)
        }
        return [definition.__bases__, members]
    cells = [_contents(cell) for cell in definition.__closure__ or ()]
    return [definition.__code__, definition.__defaults__, definition.__kwdefaults__, vars(definition), cells]


def _contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # it is empty
        return None


def _globals_of(definition: object) -> dict[str, object]:
    if not isinstance(definition, types.FunctionType):
        return {}
    known = definition.__globals__
    names = global_names(definition.__code__, ("LOAD_GLOBAL", "LOAD_NAME"))
    return {name: known[name] for name in names if name in known and not name.startswith("__")}


def _state_of(value: Any) -> object:
    """Return what a pickle would hold of an object."""
    if hasattr(type(value), "__array__"):  # a tensor's own pickle has the address of its storage
        with ignored():
            return [numpy.asarray(value.detach() if hasattr(value, "detach") else value)]
    reduced = None
    with ignored():
        reduced = value.__reduce_ex__(4)
    if reduced is None or isinstance(reduced, str):
        return reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]
