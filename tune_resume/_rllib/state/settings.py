"""Digests of settings and code that every process agrees on, so that a restore can tell what changed."""

import functools
import types
import zlib
from collections.abc import Mapping
from typing import Any

import numpy

from tune_resume._rllib.state.kinds import SCALARS, is_users
from tune_resume._secrets import references
from tune_resume.handles import in_essence

_DEEPEST = 8


def fingerprint(value: object) -> int:
    """Return a digest of a value. Unlike its pickle, this has no addresses and no ids of the cluster's."""
    return zlib.crc32(repr(_outline(value, _DEEPEST)).encode(errors="replace"))


def _outline(value: Any, depth: int) -> object:
    value = in_essence(value)
    if type(value) is str:  # a new key is no other setting
        return references.current().keys_of_launch.hide_texts(value)
    if type(value) in SCALARS or isinstance(value, numpy.generic):
        return value
    if not depth:
        return None
    inner = functools.partial(_outline, depth=depth - 1)
    if isinstance(value, numpy.ndarray):
        return value.shape, value.flat[
            :: max(value.size // 1000, 1)
        ].tolist() if value.dtype != object else None
    if isinstance(value, Mapping):
        return sorted((repr(inner(key)), repr(inner(item))) for key, item in value.items())
    if isinstance(value, list | tuple):
        return len(value), [inner(item) for item in value[:: max(len(value) // 1000, 1)]]
    if isinstance(value, set | frozenset):
        return sorted(repr(inner(item)) for item in value)
    if isinstance(value, type):
        members = (vars(base).items() for base in value.__mro__ if is_users(base))
        return value.__name__, [
            inner(m) for pairs in members for _, m in pairs if isinstance(m, types.FunctionType)
        ]
    if isinstance(value, types.FunctionType):
        return inner((value.__code__, value.__defaults__))
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, inner(value.co_consts)
    if isinstance(value, functools.partial):
        return inner((value.func, value.args, value.keywords))
    public = {name: item for name, item in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
    return type(value).__name__, None if isinstance(value, types.ModuleType) else inner(public)
