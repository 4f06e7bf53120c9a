"""Digests of settings and code that every process agrees on, so that a restore can tell what changed.

Checkpoints store these digests, so the text that is hashed for a value must stay as it is.
"""

import enum
import functools
import logging
import types
from collections.abc import Mapping
from typing import Any

import numpy
import xxhash

from tune_resume._common.generators import is_generator
from tune_resume._secrets import references
from tune_resume._state import arrays, tensors
from tune_resume._state.kinds import SCALARS, all_attributes, class_attributes, is_from, is_in_cluster
from tune_resume._state.variables import Variables, is_importable, is_users
from tune_resume.handles import in_essence

logger = logging.getLogger(__name__)


def fingerprint(value: object, with_variables: bool = False) -> int:
    """Return a digest of the whole of a value. Unlike a pickle, it ignores addresses and the order of sets.

    Args:
        with_variables: Whether the digest of code that is pickled by value covers that code's variables.
    """
    return int(_Digests(with_variables).of(value), 16)


class _Digests:
    """The digests of one value's parts. A part's digest is the hash of the `repr` of its outline."""

    def __init__(self, with_variables: bool) -> None:
        self._with_variables = with_variables
        self._known: dict[int, tuple[object, str]] = {}  # with the object, so that its id stays its own

    def of(self, value: object) -> str:
        if id(value) not in self._known:
            self._known[id(value)] = value, "0"  # for a cycle
            outline = repr(self._outline(in_essence(value)))
            self._known[id(value)] = value, xxhash.xxh3_128_hexdigest(outline.encode(errors="replace"))
        return self._known[id(value)][1]

    def _inner(self, value: object) -> object:
        return value if type(value) in (int, float) else self.of(value)

    def _outline(self, value: Any) -> object:
        if type(value) is str:  # a rotated secret is not a changed setting
            return references.current().keys_of_launch.hide_texts(value)
        if type(value) in SCALARS or isinstance(value, enum.Enum):
            return value
        if isinstance(value, numpy.generic):  # whose text differs between releases
            return self._outline(value.item()) if type(value.item()) in SCALARS else str(value)
        if arrays.is_plain(value):
            data = numpy.ascontiguousarray(value).reshape(-1).view(numpy.uint8)
            return value.shape, str(value.dtype), xxhash.xxh3_128_hexdigest(data)
        if tensors.is_tensor(value):
            return self.of(tensors.pack(value)) if tensors.is_dense(value) else None
        if isinstance(value, Mapping):
            pairs = [(self.of(key), item) for key, item in value.items()]
            pairs.sort(key=lambda pair: pair[0])
            return [(key, self._inner(item)) for key, item in pairs]
        if isinstance(value, list | tuple):
            return list(map(self._inner, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        return self._outline_of_code(value) or self._outline_of_object(value)

    def _outline_of_code(self, value: Any) -> object:
        """Return None for a value that is not code."""
        if isinstance(value, type):
            bases = [base for base in value.__mro__ if is_users(base)]
            members = [member for base in bases for member in vars(base).values()]
            methods = [member for member in members if isinstance(member, types.FunctionType)]
            data = [class_attributes(base) for base in bases if self._has_variables(base)]
            return value.__name__, self.of((methods, data))
        if isinstance(value, types.FunctionType):
            variables = Variables(value).copy() if self._has_variables(value) else None
            return self.of((value.__code__, value.__defaults__, value.__kwdefaults__, variables))
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_names, self.of(value.co_consts)
        if isinstance(value, functools.partial):
            return self.of((value.func, value.args, value.keywords))
        if isinstance(value, types.MethodType):
            return self.of(value.__func__)
        return value.__name__ if isinstance(value, types.ModuleType | types.BuiltinFunctionType) else None

    def _has_variables(self, code: object) -> bool:
        return self._with_variables and not is_importable(code)

    def _outline_of_object(self, value: Any) -> object:
        cls = type(value)
        if is_generator(value):  # many are made at their first use, with no seed
            return None
        if is_in_cluster(cls):
            return cls.__name__
        if is_from(cls, "ray") and not is_users(cls):  # its private attributes are caches and ids
            attributes = all_attributes(value).items()
            return cls.__name__, self.of({name: item for name, item in attributes if name[0] != "_"})
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # a lock or a connection
            logger.debug("A %s is digested by its attributes.", cls, exc_info=True)
            return cls.__name__, self.of(all_attributes(value))
        if isinstance(reduced, str):
            return reduced
        _, args, state, items, pairs = (*reduced, None, None, None)[:5]
        return cls.__name__, self.of((args, state, list(items or ()), list(pairs or ())))
