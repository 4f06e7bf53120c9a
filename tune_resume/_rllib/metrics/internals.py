"""Where custom metrics pass through RLlib, and what is inside its `MetricsLogger`."""

import copy
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from tune_resume._ray import contract
from tune_resume._rllib.hints import MetricsLogger, RolloutMetrics

Key = tuple[str, ...]
Statistics = dict[tuple[object, ...], object]  # RLlib's `Stats` objects, each under its whole key

_LOGGER = "ray.rllib.utils.metrics.metrics_logger"
_BUILDER = "ray.rllib.utils.metrics.learner_info:LearnerInfoBuilder"
# The modules that only pass a logged value on.
_RELAYS = (_LOGGER, "tree", __package__, f"{__package__}.new_stack", __name__)

# Each of RLlib's functions that we patch, with its guard in this package.
GUARDS = {
    "ray.rllib.evaluation.rollout_worker:RolloutWorker.get_metrics": "old_stack:send_episodes",
    "ray.rllib.evaluation.metrics:summarize_episodes": "old_stack:summarize_episodes",
    f"{_BUILDER}.add_learn_on_batch_results": "old_stack:add_learner_info",
    f"{_BUILDER}.finalize": "old_stack:finalize_learner_info",
    f"{_LOGGER}:MetricsLogger.log_value": "new_stack:log_value",
    f"{_LOGGER}:MetricsLogger.peek": "new_stack:peek",
    f"{_LOGGER}:MetricsLogger.aggregate": "new_stack:aggregate",
    f"{_LOGGER}:MetricsLogger.merge_and_log_n_dicts": "new_stack:aggregate",  # its former name
    f"{_LOGGER}:MetricsLogger.get_state": "new_stack:get_state",
    f"{_LOGGER}:MetricsLogger.set_state": "new_stack:set_state",
    f"{_LOGGER}:MetricsLogger.log_dict": "new_stack:log_dict",
    "ray.rllib.utils.metrics.stats.item:ItemStats.merge": "new_stack:merge_items",
}


def with_metrics(episode: RolloutMetrics, custom: object, histograms: object) -> RolloutMetrics:
    """Return a copy of an old-stack episode's summary with other custom metrics and histograms."""
    return episode._replace(custom_metrics=custom, hist_data=histograms)


def is_called_by_rllib() -> bool:
    """Tell whether the current call of `log_value` is RLlib's own, also by way of `log_dict`."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in _RELAYS:
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "") if frame else ""
    return module.startswith("ray.rllib.") and not module.startswith("ray.rllib.examples")


def takes_as_is(logger: MetricsLogger, value: object) -> bool:
    """Tell whether this is a `Stats` object, or a symbolic tensor of a loss that is being traced."""
    is_stats = type(value).__module__.startswith("ray.rllib.utils.metrics")
    return is_stats or bool(getattr(logger, "tensor_mode", False))


def reducer(logger: MetricsLogger, key: Key, options: Mapping[str, object]) -> str:
    """Return how the logger reduces `key`. The first call for a key decides, whatever later ones say."""
    stats = logger.stats
    for part in key:
        stats = stats.get(part) if isinstance(stats, dict) else None
    if not hasattr(logger, "stats_cls_lookup"):  # Here `reduce=None` still means unreduced.
        return str(getattr(stats, "_reduce_method", options.get("reduce", "mean")) or "item_series")
    return str(getattr(stats, "stats_cls_identifier", options.get("reduce")) or "mean")


def clashes(logger: MetricsLogger, key: Key) -> bool:
    """Tell whether `key` is a group of metrics already, or lies below a single one."""
    stats = logger.stats
    for part in key:
        if not isinstance(stats, dict):
            return stats is not None
        stats = stats.get(part)
    return isinstance(stats, dict)


def existing_stats(logger: MetricsLogger, key: object) -> Any:
    """Return the statistics under exactly this key, or None if it is new. Runs at every env step."""
    stats = logger.stats
    parts = key if type(key) is tuple else (key,)
    try:
        for part in parts:
            stats = stats[part]
    except (KeyError, TypeError):
        return None
    return None if type(stats) is dict else stats


def only_pushes() -> bool:
    """Tell whether all that `log_value` does with an existing key is to find its statistics and push.

    That holds for the releases whose source we have read, which the contract table lists.
    """
    return contract.is_expected(f"{_LOGGER}:MetricsLogger._maybe_create_stats_object")


def statistics_by_key(logger: MetricsLogger) -> Statistics:
    """Return all of a logger's statistics, each under its whole key."""
    return dict(_walk(logger.stats, ()))


def _walk(group: dict[object, object], above: tuple[object, ...]) -> Iterator[tuple[Any, object]]:
    for part, member in list(group.items()):  # a learner's thread may add one meanwhile
        if isinstance(member, dict):
            yield from _walk(member, (*above, part))
        else:
            yield (*above, part), member


def add_statistics(logger: MetricsLogger, statistics: Statistics) -> None:
    """Put statistics into a logger, and make the groups that their keys name."""
    for (*above, last), stats in statistics.items():
        group = logger.stats
        for part in above:
            group = group.setdefault(part, {})
        group[last] = stats


def copy_with(logger: MetricsLogger, statistics: Statistics) -> MetricsLogger:
    """Return a copy of a logger with these statistics in the place of its own."""
    view = copy.copy(logger)
    view.stats = {}
    add_statistics(view, statistics)
    return view


def is_root(logger: MetricsLogger, *, if_unknown: bool) -> bool:
    """Tell whether this is the algorithm's own logger, where all others end up."""
    return bool(getattr(logger, "_is_root_logger", if_unknown))
