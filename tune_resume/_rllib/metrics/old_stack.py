"""The guard of `episode.custom_metrics`, and of the `result` that `on_learn_on_batch` fills."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tune_resume._rllib import metrics
from tune_resume._rllib.metrics.internals import Function
from tune_resume._rllib.metrics.values import PLAIN, Rejected, numeric, readings, untensored


def send_episodes(original: Function) -> Function:
    """Convert on the env runner, since a tensor or a handle may not survive the trip."""

    def guarded(worker: Any) -> Any:
        episodes = original(worker)
        return episodes if metrics.current == "off" else [_converted(episode) for episode in episodes]

    return guarded


def summarize_episodes(original: Function) -> Function:
    def guarded(episodes: Any, new_episodes: Any = None, keep_custom_metrics: bool = False) -> Any:
        if metrics.current != "off":
            episodes = [_converted(episode) for episode in episodes]
            tables = [episode.custom_metrics for episode in episodes if not episode.episode_faulty]
            for table in tables:
                _drop_rejected(table)
            if not keep_custom_metrics:
                _pool_uneven(tables)
        return original(episodes, new_episodes, keep_custom_metrics)

    return guarded


def _converted(episode: Any) -> Any:
    custom = dict(pair for key, value in episode.custom_metrics.items() for pair in readings(str(key), value))
    histograms = {key: _as_series(value) for key, value in episode.hist_data.items() if value is not None}
    return episode._replace(custom_metrics=custom, hist_data=histograms)


def _as_series(value: Any) -> Any:
    """RLlib joins histograms with `+=`, which fails on a number and broadcasts an array."""
    value = value.tolist() if isinstance(value, np.ndarray) else untensored(value)
    return value if isinstance(value, Iterable) else [value]


def _drop_rejected(table: dict[str, Any]) -> None:
    for key, value in list(table.items()):
        if isinstance(value, Rejected):
            metrics.report(key, table.pop(key).kind)


def _pool_uneven(tables: list[dict[str, Any]]) -> None:
    """Join the lists of a metric whose length varies: RLlib's statistics run over all elements anyway."""
    for key in {key for table in tables for key, value in table.items() if type(value) not in PLAIN}:
        for table in tables:
            if key in table and not np.size(table[key]):
                del table[key]
        holding = [table for table in tables if key in table]
        if len({np.shape(table[key]) for table in holding}) > 1:
            pooled = np.concatenate([np.ravel(table.pop(key)) for table in holding])
            pooled = pooled[~np.isnan(pooled)]
            holding[0][key] = pooled if pooled.size else np.nan


def add_learner_info(original: Function) -> Function:
    def guarded(builder: Any, results: Any, *args: Any, **kwargs: Any) -> Any:
        if metrics.current != "off":
            towers = [tower for key, tower in results.items() if str(key).startswith("tower_")]
            holders = _holding_custom_metrics(towers or [results])
            for holder in holders:
                holder["custom_metrics"] = _numbers_only(holder["custom_metrics"])
            _align([holder["custom_metrics"] for holder in holders])
        return original(builder, results, *args, **kwargs)

    return guarded


def finalize_learner_info(original: Function) -> Function:
    def guarded(builder: Any) -> Any:
        if metrics.current != "off":
            for batches in builder.results_all_towers.values():
                _align([holder["custom_metrics"] for holder in _holding_custom_metrics(batches)])
        return original(builder)

    return guarded


def _holding_custom_metrics(results: list[Any]) -> list[Any]:
    return [r for r in results if isinstance(r, dict) and isinstance(r.get("custom_metrics"), dict)]


def _numbers_only(table: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Dicts stay nested here, as RLlib reduces them leaf by leaf."""
    kept = {}
    for key, value in table.items():
        value = _numbers_only(value, f"{prefix}{key}/") if isinstance(value, Mapping) else numeric(value)
        if isinstance(value, Rejected):
            metrics.report(f"{prefix}{key}", value.kind)
        elif value is not None and np.size(value):
            kept[str(key)] = value
    return kept


def _align(tables: list[dict[str, Any]]) -> None:
    """Give all batches the one structure that RLlib's reduction demands. It skips NaN."""
    for key in {key for table in tables for key in table}:
        values = [table.get(key, np.nan) for table in tables]
        if any(isinstance(value, dict) for value in values):
            values = [value if isinstance(value, dict) else {} for value in values]
            _align(values)
        elif len({(np.shape(value), np.ndim(value) and type(value)) for value in values}) > 1:
            values = [np.mean(value) for value in values]
        for table, value in zip(tables, values, strict=True):
            table[key] = value
