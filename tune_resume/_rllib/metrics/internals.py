"""Where custom metrics pass through RLlib, and how to step in there without importing it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import wraps
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from tune_resume._ray.patches import on_import

Function = Callable[..., Any]


class Target(NamedTuple):
    module: str
    name: str


_LOGGER = "ray.rllib.utils.metrics.metrics_logger"
_LEARNER_INFO = "ray.rllib.utils.metrics.learner_info"

SEND_EPISODES = Target("ray.rllib.evaluation.rollout_worker", "RolloutWorker.get_metrics")
SUMMARIZE_EPISODES = Target("ray.rllib.evaluation.metrics", "summarize_episodes")
ADD_LEARNER_INFO = Target(_LEARNER_INFO, "LearnerInfoBuilder.add_learn_on_batch_results")
FINALIZE_LEARNER_INFO = Target(_LEARNER_INFO, "LearnerInfoBuilder.finalize")
LOG_VALUE = Target(_LOGGER, "MetricsLogger.log_value")
PEEK = Target(_LOGGER, "MetricsLogger.peek")
AGGREGATE = Target(_LOGGER, "MetricsLogger.aggregate")
AGGREGATE_BY_FORMER_NAME = Target(_LOGGER, "MetricsLogger.merge_and_log_n_dicts")
LOG_DICT = Target(_LOGGER, "MetricsLogger.log_dict")
MERGE_ITEMS = Target("ray.rllib.utils.metrics.stats.item", "ItemStats.merge")


def wrap(target: Target, decorate: Callable[[Function], Function]) -> None:
    """Decorate `target` as soon as its module is imported, if this release has it."""

    def patch(module: ModuleType) -> None:
        class_name, _, name = target.name.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        original = getattr(owner, name, None)
        if original is None:
            return
        # A plain function under the original's name: Ray pickles the methods of actors by reference.
        wrapper = wraps(original)(decorate(original))
        setattr(owner, name, wrapper)
        if not class_name:  # `algorithm.py` and users' evaluation functions import it by name.
            for other in list(sys.modules.values()):
                if type(other) is ModuleType and vars(other).get(name) is original:
                    setattr(other, name, wrapper)

    on_import(target.module, patch, f"RLlib's {target.name} runs as it would without tune_resume")


def logged_by_rllib(frame: FrameType | None) -> bool:
    """Whether the call of `log_value` in `frame` is RLlib's own, also by way of `log_dict`."""
    while frame and frame.f_globals.get("__name__") in (
        _LOGGER,
        "tree",
        "tune_resume._rllib.metrics.new_stack",
    ):
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "") if frame else ""
    return module.startswith("ray.rllib.") and not module.startswith("ray.rllib.examples")


def takes_as_is(logger: Any, value: object) -> bool:
    """Some releases log `Stats` objects, and symbolic tensors while they trace a loss."""
    return bool(getattr(logger, "tensor_mode", False)) or type(value).__module__.startswith(
        "ray.rllib.utils.metrics"
    )


def reducer(logger: Any, key: tuple[str, ...], options: Mapping[str, Any]) -> str:
    """How the logger reduces `key`. The first call for a key decides, whatever later ones say."""
    stats = _under(logger, key)
    if not hasattr(logger, "stats_cls_lookup"):  # Here `reduce=None` still means unreduced.
        return getattr(stats, "_reduce_method", options.get("reduce", "mean")) or "item_series"
    return getattr(stats, "stats_cls_identifier", options.get("reduce")) or "mean"


def clashes(logger: Any, key: tuple[str, ...]) -> bool:
    """Whether `key` is a group of metrics already, or lies below a single one."""
    above = (_under(logger, key[:end]) for end in range(1, len(key)))
    return isinstance(_under(logger, key), dict) or not all(isinstance(s, dict | None) for s in above)


def is_established(logger: Any, key: Any) -> bool:
    """Whether the logger has taken a value under exactly this key before. Runs at every env step."""
    stats = logger.stats
    try:
        for part in key if type(key) is tuple else (key,):
            stats = stats[part]
    except (KeyError, TypeError):
        return False
    return type(stats) is not dict


def _under(logger: Any, key: tuple[str, ...]) -> Any:
    stats = logger.stats
    for part in key:
        stats = stats.get(part) if isinstance(stats, dict) else None
    return stats


def is_root(logger: Any, *, if_unknown: bool) -> bool:
    """Whether this is the algorithm's own logger, where all others end up."""
    return bool(getattr(logger, "_is_root_logger", if_unknown))
