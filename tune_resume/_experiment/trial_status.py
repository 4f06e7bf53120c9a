"""Computes the numbers that `status` shows of a trial. A summary caches them, so `status` reads no rows."""

import contextlib
import math
import numbers
from collections.abc import Mapping

from tune_resume._common.ray_metrics import COUNTERS, is_incidental
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.trial import TrialState, TrialStatus

TREND_POINTS = 12
RETURNS = ("env_runners/episode_return_mean", "episode_reward_mean")


def trial_status_of(trial: TrialState, metric: str | None) -> TrialStatus:
    """Return a trial's status, with the trend of `metric`."""
    if trial.cached_status and trial.cached_status.metric == metric:
        return trial.cached_status
    positions = sorted(trial.rows) if metric else []
    if len(positions) > TREND_POINTS:
        last = len(positions) - 1
        positions = [positions[step * last // (TREND_POINTS - 1)] for step in range(TREND_POINTS)]
    trend = [number_at(trial.rows[position].values, metric or "") for position in positions]
    checkpoint = next((point.checkpoint for point in reversed(trial.points) if point.checkpoint), None)
    reported_at = number_at(trial.last_row.values, "timestamp")
    return TrialStatus(trial.iteration, checkpoint, bool(trial.rows), metric, trend, reported_at)


def default_metric(experiment: Experiment) -> str | None:
    """Return the experiment's own metric, or else RLlib's return, or else the first number reported."""
    if experiment.metric:
        return experiment.metric
    result = sample_result(experiment)
    own = (key for key in result if key not in COUNTERS and not is_incidental(key, rllib=False))
    returns = [key for key in RETURNS if key.partition("/")[0] in result]
    return next((key for key in (*returns, *own) if _at(result, key) is not None), None)


def sample_result(experiment: Experiment) -> Mapping[str, object]:
    """Return the last result of the first trial that has one."""
    return next((trial.last_row.values for trial in experiment.trials.values() if trial.has_rows), {})


def number_at(result: Mapping[str, object], key: str) -> float | None:
    """Return the number under a key such as "a/b", or None for anything that cannot be ranked or drawn."""
    value = _at(result, key)
    with contextlib.suppress(OverflowError):
        if value is not None and math.isfinite(value):
            return value
    return None


def _at(result: object, key: str) -> float | None:
    if not isinstance(result, dict):
        return None
    if key in result:
        value = result[key]
        if type(value) in (int, float):
            return value  # type: ignore[no-any-return]
        return float(value) if isinstance(value, numbers.Real) and not isinstance(value, bool) else None
    head, _, rest = key.partition("/")
    return _at(result.get(head), rest) if rest else None
