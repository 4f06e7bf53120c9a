"""Tune's placeholders, which stand in a config for every value that is not a primitive."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ray.train import ScalingConfig
from ray.tune.impl import placeholder
from ray.tune.search.sample import Categorical, Domain

from tune_resume._common.nested import is_grid

Resolvers = Mapping[tuple[object, ...], list[placeholder._RefResolver]]  # by their place in the config
_OBJECT = placeholder._RefResolver.TOKEN
_FUNCTION = placeholder._FunctionResolver.TOKEN


def as_dict(param_space: object) -> Any:
    """Return a space as a `Tuner` hands it to `tune.run`, with dicts for RLlib's and Train's configs."""
    space = param_space.to_dict() if hasattr(param_space, "to_dict") else param_space
    if isinstance(space, dict) and isinstance(space.get("scaling_config"), ScalingConfig):
        return space | {"scaling_config": dict(vars(space["scaling_config"]))}
    return space


def resolvers_of(param_space: Mapping[str, object]) -> Resolvers:
    """Return the resolvers that `tune.run` would make for a space."""
    resolvers: Resolvers = placeholder.create_resolvers_map()
    placeholder.inject_placeholders(copy.deepcopy(param_space), resolvers)
    return resolvers


def objects_of(resolvers: Resolvers | None) -> dict[str, object]:
    """Return the objects by their hashes. A hash depends only on the place in `param_space`."""
    return {
        resolver.hash: resolver._value if resolver.TOKEN == _OBJECT else resolver._fn
        for resolver in _all_of(resolvers)
    }


def _all_of(resolvers: Resolvers | None) -> Iterator[Any]:
    for group in (resolvers or {}).values():
        yield from group


def filled(config: Any, value_of: Callable[[str], object]) -> Any:
    """Return the `param_space` that `tune.run` was given, of which it keeps only a copy with placeholders."""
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


def object_slots(unresolved: Any, resolved: object) -> Iterator[tuple[Any, object, str]]:
    """Yield container, key and hash for each place where a trial's config holds one of the objects."""
    if not isinstance(resolved, dict | list) or not isinstance(unresolved, type(resolved)):
        return
    if isinstance(resolved, dict):
        keys = [key for key in resolved if key in unresolved]
    else:
        keys = list(range(min(len(resolved), len(unresolved))))
    for key in keys:
        if not _is_placeholder(unresolved[key]):
            yield from object_slots(unresolved[key], resolved[key])
        elif unresolved[key][0] == _OBJECT:
            yield resolved, key, unresolved[key][1]


def _is_placeholder(value: Any) -> bool:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    return is_pair and isinstance(value[0], str) and value[0] in (_OBJECT, _FUNCTION)


def is_searched(value: object) -> bool:
    """Tell whether a value is a distribution or a grid, or a list that holds one."""
    if isinstance(value, list | tuple):
        return any(map(is_searched, value))
    return isinstance(value, Domain) or is_grid(value)


def unsearched(param_space: Mapping[str, object]) -> dict[str, object]:
    """Return the part of a space that is the same for every trial."""
    fixed = {key: value for key, value in param_space.items() if not is_searched(value)}
    return {key: unsearched(value) if isinstance(value, dict) else value for key, value in fixed.items()}


def has_functions(resolvers: Resolvers | None) -> bool:
    """Tell whether the space has a `sample_from`."""
    return any(resolver.TOKEN == _FUNCTION for resolver in _all_of(resolvers))


def resolve(unresolved: object, resolvers: Resolvers | None) -> None:
    """Resolve a copy of a config with placeholders, which calls its `sample_from` functions."""
    placeholder.resolve_placeholders(copy.deepcopy(unresolved), resolvers)
