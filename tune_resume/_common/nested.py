"""Walks and merges nested dicts, such as configs and results, and builds dataclasses from stored ones."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

_Dataclass = TypeVar("_Dataclass")

DROPPED = ...  # as an override, it removes its key


def leaves(nested: object, path: tuple[object, ...] = ()) -> Iterator[tuple[tuple[object, ...], object]]:
    """Yield each value of a nested dict with the keys that lead to it. A grid and `{}` are single values."""
    if not isinstance(nested, Mapping):
        return
    for key, value in nested.items():
        if isinstance(value, dict) and value and not is_grid(value):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def flattened(nested: object) -> dict[str, object]:
    """Return the values of a nested dict under keys like "env_runners/episode_return_mean"."""
    return {"/".join(map(str, path)): value for path, value in leaves(nested)}


def is_grid(value: object) -> bool:
    """Tell whether a value came from `tune.grid_search`."""
    return isinstance(value, dict) and list(value) == ["grid_search"]


def merged(config: Mapping[Any, object], overrides: Any, opens: type = dict) -> dict[Any, Any]:
    """Return `config` with nested `overrides`. Values of the type `opens` are merged, into new dicts."""
    result = dict(config)
    by_json_key = {_json_key(key): key for key in config if not isinstance(key, str)}
    for key, value in overrides.items():
        # JSON and the command line spell the key 0 as "0".
        if not isinstance(key, str) and key not in result and _json_key(key) in result:
            result = {key if name == _json_key(key) else name: item for name, item in result.items()}
        if key not in result:
            key = by_json_key.get(key, key)
        if isinstance(value, opens) and isinstance(result.get(key), opens):
            value = merged(result[key], value, opens)
        result[key] = value
        if value is DROPPED:
            del result[key]
    return result


def subscripted(name: str, path: tuple[object, ...]) -> str:
    """Spell a place in a nested dict as Python does, as in `config["model"]["dim"]`."""
    return name + "".join(f'["{key}"]' for key in path)


def from_known_fields(cls: type[_Dataclass], stored: Mapping[str, object]) -> _Dataclass:
    """Build a dataclass from stored values. Missing fields get defaults, and unknown ones are ignored."""
    known = cls.__dataclass_fields__.keys()  # type: ignore[attr-defined]
    if stored.keys() <= known:  # the usual case, for each event of a large journal
        return cls(**stored)
    return cls(**{name: stored[name] for name in known & stored.keys()})


def _json_key(key: object) -> str | None:
    """Return the text that JSON makes of a key that is not text."""
    return json.dumps(key) if isinstance(key, int | float | None) else None
