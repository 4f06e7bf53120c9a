"""The guard of `MetricsLogger`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from tune_resume._pickles.culprits import unpicklable
from tune_resume._rllib import metrics
from tune_resume._rllib.metrics import internals as rllib
from tune_resume._rllib.metrics.internals import Function
from tune_resume._rllib.metrics.values import LIMIT, PLAIN, Rejected, readings, untensored

# A rejection travels to the algorithm as a counter under (..., _REJECTED, key, kind).
_REJECTED = "tune_resume_rejected"
_UNREDUCED = ("item", "item_series")
_COLLAPSE = {"mean": np.mean, "ema": np.mean, "min": np.min, "max": np.max}
_COLLAPSE |= {"sum": np.sum, "lifetime_sum": np.sum}

Key = tuple[str, ...]


def log_value(original: Function) -> Function:
    def guarded(logger: Any, key: Any, value: Any, **options: Any) -> Any:
        plain = type(value) in PLAIN and -LIMIT < value < LIMIT
        # RLlib's own tensors stay on their device: converting them would make the learner wait for it.
        if (
            metrics.current == "off"
            or (plain and rllib.is_established(logger, key))
            or rllib.logged_by_rllib(sys._getframe(1))
            or rllib.takes_as_is(logger, value)
        ):
            return original(logger, key, value, **options)
        for path, entry in _entries(logger, _path(key), value, options):
            if rllib.clashes(logger, path):
                reject(logger, path, "both a single value and a group of values")
            elif isinstance(entry, Rejected):
                reject(logger, path, entry.kind)
            else:
                original(logger, path, entry, **options)
        return None

    def reject(logger: Any, key: Key, kind: str) -> None:
        if rllib.is_root(logger, if_unknown=False):
            return metrics.report("/".join(key), kind)
        counter: Key = (_REJECTED, "/".join(key), kind)
        # Algorithms take each top-level key of a learner's results for a module, so stay in the key's group.
        if len(key) > 1 and not rllib.clashes(logger, (key[0], *counter)):
            counter = (key[0], *counter)
        original(logger, counter, 1, reduce="sum")
        return None

    return guarded


def _path(key: Any) -> Key:
    """Only text: RLlib cannot checkpoint other keys, which `log_dict` makes of a list's indices."""
    if isinstance(key, tuple | list):
        return tuple(part for item in key for part in _path(item))
    return (key if isinstance(key, str) else str(key),)


def _entries(logger: Any, key: Key, value: Any, options: dict[str, Any]) -> Iterator[tuple[Key, Any]]:
    """What to log in place of `value`."""
    reducer = rllib.reducer(logger, key, options)
    if reducer in _UNREDUCED:
        item = untensored(value)
        yield key, Rejected(f"unpicklable {type(value).__name__}") if unpicklable(item, "") else item
    elif reducer in _COLLAPSE or reducer == "percentiles":
        for name, reading in readings(key[-1], value):
            yield from (((*key[:-1], name), entry) for entry in _scalars(reading, reducer))
    else:  # The user's own kind of statistics.
        yield key, value


def _scalars(reading: Any, reducer: str) -> list[Any]:
    if isinstance(reading, Rejected) or (np.isscalar(reading) and reducer != "percentiles"):
        return [reading]
    elements = np.ravel(reading).astype(float)
    elements = elements[~np.isnan(elements)]
    if reducer == "percentiles" or not elements.size:
        return list(elements.tolist())
    return [_COLLAPSE[reducer](elements)]


def peek(original: Function) -> Function:
    """Find a metric under the key that it was logged with, which `_path` may have turned into text."""

    def guarded(logger: Any, key: Any = None, *args: Any, **kwargs: Any) -> Any:
        if metrics.current != "off" and key is not None and type(key) is not str and _path(key) in logger:
            key = _path(key)
        return original(logger, key, *args, **kwargs)

    return guarded


def aggregate(original: Function) -> Function:
    def guarded(logger: Any, stats_dicts: Any, **options: Any) -> Any:
        if rllib.is_root(logger, if_unknown=True):
            for stats in stats_dicts:
                _take_rejections(stats)
        return original(logger, stats_dicts, **options)

    return guarded


def log_dict(original: Function) -> Function:
    """In some releases, such as 2.44, the metrics of a local evaluation runner arrive this way."""

    def guarded(logger: Any, *args: Any, **options: Any) -> Any:
        if args and rllib.is_root(logger, if_unknown=True):
            _take_rejections(args[0])
        return original(logger, *args, **options)

    return guarded


def _take_rejections(stats: Any) -> None:
    if isinstance(stats, dict):
        for name, kinds in stats.pop(_REJECTED, {}).items():
            metrics.report(name, ", ".join(kinds))
        for group in stats.values():
            _take_rejections(group)


def merge_items(original: Function) -> Function:
    """RLlib asserts that only one env runner logs a `reduce="item"`. Keep the last one that did."""

    def guarded(stats: Any, incoming_stats: list[Any]) -> Any:
        if metrics.current != "off" and len(incoming_stats) > 1:
            logged = [incoming for incoming in incoming_stats if incoming.peek() is not None]
            incoming_stats = (logged or incoming_stats)[-1:]
        return original(stats, incoming_stats)

    return guarded
