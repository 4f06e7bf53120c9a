"""Tune's placeholders, which stand in a config for every value that is not a primitive."""

from __future__ import annotations

import copy
import inspect
import json
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from ray.tune.impl import placeholder
from ray.tune.search.sample import Categorical, Domain, Function

Resolvers = Mapping[tuple[Any, ...], list[Any]]
_LONGEST = 100_000
_OBJECT, _FUNCTION = placeholder._RefResolver.TOKEN, placeholder._FunctionResolver.TOKEN


def as_dict(param_space: Any) -> Any:
    return param_space.to_dict() if hasattr(param_space, "to_dict") else param_space


def resolvers_of(param_space: Mapping[str, Any]) -> Resolvers:
    resolvers: Resolvers = placeholder.create_resolvers_map()
    placeholder.inject_placeholders(copy.deepcopy(param_space), resolvers)
    return resolvers


def objects_of(resolvers: Resolvers | None) -> dict[str, Any]:
    """Hash -> object. A hash depends only on the place in `param_space`."""
    every = (resolver for group in (resolvers or {}).values() for resolver in group)
    return {r.hash: r._value if r.TOKEN == _OBJECT else r._fn for r in every}


def filled(config: Any, value_of: Callable[[str], Any]) -> Any:
    """The `param_space` that `tune.run` was given, of which it keeps only a copy with placeholders."""
    if _is_placeholder(config):
        return value_of(config[1])
    if isinstance(config, dict):
        return {key: filled(value, value_of) for key, value in config.items()}
    if isinstance(config, list | tuple):
        return type(config)(filled(item, value_of) for item in config)
    if isinstance(config, Categorical):
        config = copy.copy(config)
        config.categories = filled(config.categories, value_of)
    return config


def object_slots(unresolved: Any, resolved: Any) -> Iterator[tuple[Any, Any, str]]:
    """Container, key and hash for each place where a trial's config holds one of the objects."""
    if not isinstance(resolved, dict | list) or not isinstance(unresolved, type(resolved)):
        return
    keys = (
        [k for k in resolved if k in unresolved]
        if isinstance(resolved, dict)
        else range(min(len(resolved), len(unresolved)))
    )
    for key in keys:
        if not _is_placeholder(unresolved[key]):
            yield from object_slots(unresolved[key], resolved[key])
        elif unresolved[key][0] == _OBJECT:
            yield resolved, key, unresolved[key][1]


def _is_placeholder(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) == 2
        and isinstance(value[0], str)
        and value[0] in (_OBJECT, _FUNCTION)
    )


def leaves(config: Mapping[Any, Any], path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for key, value in config.items():
        if isinstance(value, dict) and value and not _is_grid(value):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def is_searched(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_searched, value))
    return isinstance(value, Domain) or _is_grid(value)


def unsearched(param_space: Mapping[str, Any]) -> dict[str, Any]:
    fixed = {key: value for key, value in param_space.items() if not is_searched(value)}
    return {key: unsearched(value) if isinstance(value, dict) else value for key, value in fixed.items()}


def _is_grid(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == ["grid_search"]


def describe_space(param_space: Mapping[str, Any]) -> dict[str, str]:
    return {"/".join(map(str, path)): _shortened(describe(value)) for path, value in leaves(param_space)}


def _shortened(text: str) -> str:
    """A whole data set can sit in a list."""
    return text if len(text) <= _LONGEST else f"{text[:200]}... (CRC {zlib.crc32(text.encode()):08x})"


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Of two descriptions, a line each."""
    changed = (path for path in {**old, **new} if old.get(path) != new.get(path))
    return [f"  {path}: {old.get(path, '(absent)')} -> {new.get(path, '(absent)')}" for path in changed]


def describe(value: Any) -> str:
    """The same text in every process, so that two launches can be compared."""
    if _is_grid(value):
        return f"grid_search({describe(list(value['grid_search']))})"
    if isinstance(value, Categorical):
        return f"choice({describe(value.categories)})"
    if isinstance(value, Function):
        return "sample_from(...)"
    if isinstance(value, Domain):
        sampler = value.get_sampler()
        details = [getattr(value, "lower", None), getattr(value, "upper", None), getattr(sampler, "q", None)]
        kind = str(getattr(sampler, "sampler", sampler))
        return f"{type(value).__name__}.{kind}({', '.join(repr(d) for d in details if d is not None)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {describe(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value))}]"
    if value is None or isinstance(value, str | int | float):
        return re.sub(r"(?<=://)[^/\s]*@", "", repr(value))  # without a URI's credentials
    # Asking an unknown object for its name can raise, or add the name to it.
    is_named = issubclass(type(value), type | FunctionType | BuiltinFunctionType | MethodType | ModuleType)
    name = value.__name__ if is_named else inspect.getattr_static(value, "__name__", None)
    return name if isinstance(name, str) and name else f"<{type(value).__name__}>"


def merged(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Copies only the dicts on the way, so that the objects in them stay the same."""
    result = dict(config)
    as_text = {_json_key(key): key for key in config if not isinstance(key, str)}
    for key, value in overrides.items():
        # JSON and the command line spell the key 0 as "0".
        if not isinstance(key, str) and key not in result and _json_key(key) in result:
            result = {key if name == _json_key(key) else name: item for name, item in result.items()}
        key = key if key in result else as_text.get(key, key)
        is_nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if is_nested else value
    return result


def _json_key(key: object) -> str | None:
    return json.dumps(key) if isinstance(key, int | float | None) else None


def has_functions(resolvers: Resolvers | None) -> bool:
    """Whether the space has a `sample_from`."""
    return any(resolver.TOKEN == _FUNCTION for group in (resolvers or {}).values() for resolver in group)
