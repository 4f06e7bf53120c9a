"""The guards of `MetricsLogger`. Each takes RLlib's own method, and then the arguments of the call."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tune_resume._pickles.culprits import unpicklable
from tune_resume._ray.patches import Function
from tune_resume._rllib import metrics
from tune_resume._rllib.hints import ItemStats, MetricsLogger
from tune_resume._rllib.metrics import internals
from tune_resume._rllib.metrics.internals import Key, Statistics
from tune_resume._rllib.metrics.values import Rejected, is_plain, numbers_by_name, untensored

# A rejection travels to the algorithm as a counter under (..., _REJECTED, key, kind).
_REJECTED = "tune_resume_rejected"
_NON_TEXT_KEYS = "tune_resume_other_keys"  # the entry that `get_state` adds to a logger's state
_UNREDUCED = ("item", "item_series")
_REDUCERS = {
    "mean": np.mean,
    "ema": np.mean,
    "min": np.min,
    "max": np.max,
    "sum": np.sum,
    "lifetime_sum": np.sum,
}


def with_shortcut(original: Function, guarded: Function) -> Function:
    """Return a `log_value` that skips the guard for a plain number under a key that exists.

    RLlib logs several such values at every env step, and the whole guard would nearly double their cost.
    """
    only_pushes = internals.only_pushes()

    def log(logger: MetricsLogger, key: object, value: object, **options: object) -> object:
        stats = internals.existing_stats(logger, key) if is_plain(value) else None
        if stats is None:
            return guarded(logger, key, value, **options)
        if only_pushes and "clear_on_reduce" not in options:  # RLlib warns of that option
            return stats.push(value)  # this saves two more lookups of the key, which pays for the guard
        return original(logger, key, value, **options)

    return log


def log_value(original: Function, logger: MetricsLogger, key: object, value: object, **options: Any) -> Any:
    """Log a user's value in a form that its reducer takes, or reject it."""
    # RLlib's own tensors stay on their device: converting them would make the learner wait for it.
    if internals.is_called_by_rllib() or internals.takes_as_is(logger, value):
        return original(logger, key, value, **options)

    key = _path(key)
    for path, entry in _entries(key, value, internals.reducer(logger, key, options)):
        if internals.clashes(logger, path):
            _reject(original, logger, path, "both a single value and a group of values")
        elif isinstance(entry, Rejected):
            _reject(original, logger, path, entry.kind)
        else:
            original(logger, path, entry, **options)
    return None


def _reject(log: Function, logger: MetricsLogger, key: Key, kind: str) -> None:
    """Report a value that is left out, or log a counter that carries the news to the algorithm."""
    name = "/".join(key)
    if internals.is_root(logger, if_unknown=False):
        metrics.report(name, kind)
        return
    counter: Key = (_REJECTED, name, kind)
    # Algorithms take each top-level key of a learner's results for a module, so stay in the key's group.
    if len(key) > 1 and not internals.clashes(logger, (key[0], *counter)):
        counter = (key[0], *counter)
    log(logger, counter, 1, reduce="sum")


def _path(key: object) -> Key:
    """Return a key as text only: RLlib cannot checkpoint the numbers that `log_dict` makes of indices."""
    if isinstance(key, tuple | list):
        return tuple(part for item in key for part in _path(item))
    return (key if isinstance(key, str) else str(key),)


def _entries(key: Key, value: object, reducer: str) -> Iterator[tuple[Key, object]]:
    """Yield what to log in place of `value`."""
    if reducer in _UNREDUCED:
        item = untensored(value)
        if unpicklable(item, ""):
            item = Rejected(f"unpicklable {type(value).__name__}")
        yield key, item
    elif reducer in _REDUCERS or reducer == "percentiles":
        for name, numbers in numbers_by_name(key[-1], value):
            for scalar in _scalars(numbers, reducer):
                yield (*key[:-1], name), scalar
    else:  # The user's own kind of statistics.
        yield key, value


def _scalars(numbers: object, reducer: str) -> list[object]:
    """Return what to push for an array: its reduction, or for percentiles every element. NaN is left out."""
    if isinstance(numbers, Rejected) or (np.isscalar(numbers) and reducer != "percentiles"):
        return [numbers]
    elements = np.ravel(numbers).astype(float)
    elements = elements[~np.isnan(elements)]
    if reducer == "percentiles" or not elements.size:
        return list(elements.tolist())
    return [_REDUCERS[reducer](elements)]


def peek(original: Function, logger: MetricsLogger, key: object = None, *args: Any, **kwargs: Any) -> Any:
    """Find a metric under the key that it was logged with, which `_path` may have turned into text."""
    if key is not None and type(key) is not str and _path(key) in logger:
        key = _path(key)
    return original(logger, key, *args, **kwargs)


def aggregate(original: Function, logger: MetricsLogger, stats_dicts: list[object], **options: Any) -> Any:
    """Report the rejections that reach the algorithm from env runners and learners."""
    if internals.is_root(logger, if_unknown=True):
        for stats in stats_dicts:
            _take_rejections(stats)
    return original(logger, stats_dicts, **options)


def log_dict(original: Function, logger: MetricsLogger, *args: object, **options: object) -> object:
    """Report the rejections of a local evaluation runner, which arrive this way in releases such as 2.44."""
    if args and internals.is_root(logger, if_unknown=True):
        _take_rejections(args[0])
    return original(logger, *args, **options)


def _take_rejections(stats: object) -> None:
    """Remove the counters of `_reject` from reduced results, and report each."""
    if isinstance(stats, dict):
        for name, kinds in stats.pop(_REJECTED, {}).items():
            metrics.report(name, ", ".join(kinds))
        for group in stats.values():
            _take_rejections(group)


def get_state(original: Function, logger: MetricsLogger) -> object:
    """Save the statistics whose keys are not text apart, since RLlib fails on them.

    RLlib logs such keys itself, for numbered agents. They stay as they are, for the user's code to read.
    """
    try:
        return original(logger)
    except TypeError:
        statistics = internals.statistics_by_key(logger)

    keys = [key for key in statistics if not all(isinstance(part, str) for part in key)]
    numbered: Statistics = {(str(index),): statistics.pop(key) for index, key in enumerate(keys)}
    state = original(internals.copy_with(logger, statistics))
    state[_NON_TEXT_KEYS] = keys, original(internals.copy_with(logger, numbered))
    return state


def set_state(original: Function, logger: MetricsLogger, state: dict[str, Any]) -> None:
    """Restore the statistics that `get_state` has saved apart, which plain RLlib ignores."""
    original(logger, state)
    if _NON_TEXT_KEYS in state:
        keys, numbered = state[_NON_TEXT_KEYS]
        view = internals.copy_with(logger, {})
        original(view, numbered)
        loaded = internals.statistics_by_key(view)
        statistics = {tuple(key): loaded[str(index),] for index, key in enumerate(keys)}
        internals.add_statistics(logger, statistics)


def merge_items(original: Function, stats: ItemStats, incoming_stats: list[ItemStats]) -> object:
    """Keep the last `reduce="item"` that an env runner logged. RLlib asserts that only one of them does."""
    if len(incoming_stats) > 1:
        logged = [incoming for incoming in incoming_stats if incoming.peek() is not None]
        incoming_stats = (logged or incoming_stats)[-1:]
    return original(stats, incoming_stats)
