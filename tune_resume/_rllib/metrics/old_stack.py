"""The guards of `episode.custom_metrics`, and of the `result` that `on_learn_on_batch` fills."""

from collections.abc import Iterable, Mapping

import numpy as np

from tune_resume._ray.patches import Function
from tune_resume._rllib import metrics
from tune_resume._rllib.hints import LearnerInfoBuilder, ResultDict, RolloutMetrics
from tune_resume._rllib.metrics.internals import with_metrics
from tune_resume._rllib.metrics.values import PLAIN, Rejected, numbers_by_name, numeric, untensored

Episodes = list[RolloutMetrics]


def send_episodes(original: Function, worker: object) -> Episodes:
    """Convert the metrics on the env runner, since a tensor or a handle may not survive the trip."""
    return [_converted(episode) for episode in original(worker)]


def summarize_episodes(
    original: Function, episodes: Episodes, new_episodes: object = None, keep_custom_metrics: bool = False
) -> object:
    """Summarize only what can be aggregated, and report the rest."""
    episodes = [_converted(episode) for episode in episodes]
    tables = [episode.custom_metrics for episode in episodes if not episode.episode_faulty]
    for table in tables:
        for key, value in list(table.items()):
            if isinstance(value, Rejected):
                del table[key]
                metrics.report(key, value.kind)
    if not keep_custom_metrics:
        _pool_uneven(tables)
    return original(episodes, new_episodes, keep_custom_metrics)


def _converted(episode: RolloutMetrics) -> RolloutMetrics:
    """Return an episode's summary with each custom metric as numbers or as `Rejected`."""
    custom: dict[str, object] = {}
    for key, value in episode.custom_metrics.items():
        custom.update(numbers_by_name(str(key), value))
    histograms = {key: _as_series(value) for key, value in episode.hist_data.items() if value is not None}
    return with_metrics(episode, custom, histograms)


def _as_series(value: object) -> object:
    # RLlib joins histograms with `+=`, which fails on a number and broadcasts an array.
    value = value.tolist() if isinstance(value, np.ndarray) else untensored(value)
    return value if isinstance(value, Iterable) else [value]


def _pool_uneven(tables: list[dict[str, object]]) -> None:
    """Join the lists of a metric whose length varies: RLlib's statistics run over all elements anyway."""
    keys: set[str] = set()
    for table in tables:
        keys.update(key for key, value in table.items() if type(value) not in PLAIN)

    for key in keys:
        for table in tables:
            if key in table and not np.size(table[key]):
                del table[key]
        holding = [table for table in tables if key in table]
        if len({np.shape(table[key]) for table in holding}) > 1:
            pooled = np.concatenate([np.ravel(table.pop(key)) for table in holding])
            pooled = pooled[~np.isnan(pooled)]
            holding[0][key] = pooled if pooled.size else np.nan


def add_learner_info(
    original: Function, builder: LearnerInfoBuilder, results: ResultDict, *args: object, **kwargs: object
) -> object:
    """Keep only the numbers among one batch's custom metrics, in the same structure on each GPU tower."""
    towers = [tower for key, tower in results.items() if str(key).startswith("tower_")]
    holders = _holding_custom_metrics(towers or [results])
    for holder in holders:
        holder["custom_metrics"] = _numbers_only(holder["custom_metrics"])
    _align([holder["custom_metrics"] for holder in holders])
    return original(builder, results, *args, **kwargs)


def finalize_learner_info(original: Function, builder: LearnerInfoBuilder) -> object:
    """Give the custom metrics of all batches the same structure before RLlib reduces them."""
    for batches in builder.results_all_towers.values():
        _align([holder["custom_metrics"] for holder in _holding_custom_metrics(batches)])
    return original(builder)


def _holding_custom_metrics(results: list[object]) -> list[ResultDict]:
    return [
        item for item in results if isinstance(item, dict) and isinstance(item.get("custom_metrics"), dict)
    ]


def _numbers_only(table: Mapping[object, object], prefix: str = "") -> dict[str, object]:
    kept = {}  # Dicts stay nested here, as RLlib reduces them leaf by leaf.
    for key, value in table.items():
        value = _numbers_only(value, f"{prefix}{key}/") if isinstance(value, Mapping) else numeric(value)
        if isinstance(value, Rejected):
            metrics.report(f"{prefix}{key}", value.kind)
        elif value is not None and np.size(value):
            kept[str(key)] = value
    return kept


def _align(tables: list[ResultDict]) -> None:
    """Give all batches the one structure that RLlib's reduction demands. Gaps become NaN, which it skips."""
    for key in {key for table in tables for key in table}:
        values = [table.get(key, np.nan) for table in tables]
        if any(isinstance(value, dict) for value in values):
            values = [value if isinstance(value, dict) else {} for value in values]
            _align(values)
        elif len({(np.shape(value), np.ndim(value) and type(value)) for value in values}) > 1:
            # The shapes differ, or the containers do, such as a list and an array.
            values = [np.mean(value) for value in values]
        for table, value in zip(tables, values, strict=True):
            table[key] = value
