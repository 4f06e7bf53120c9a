"""Where a trial has really gone on from, told from its first result after a resume.

A trainable that keeps its own state continues though Tune has no checkpoint of it, and a function that
never loads its checkpoint begins again though Tune has one.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_TUNES_OWN = frozenset(
    "training_iteration iterations_since_restore timestamp pid time_total_s time_this_iter_s "  # noqa: SIM905
    "time_since_restore timesteps_since_restore config perf".split()
)
_COUNTER = re.compile(r"step|epoch|iter|round|episode|generation|batch|update", re.IGNORECASE)
_CLOCK = 10**9  # a number beyond this is a time of day, which goes on whatever the trial does
_LEAST_FOR_A_TREND = 4

Numbers = dict[str, float]


class Position(NamedTuple):
    rows: int  # how many of the earlier results come before the new one
    skipped: int = 0  # steps that it has taken since the last of them
    is_certain: bool = True


def position_of(new: Mapping[str, Any], earlier: Sequence[Mapping[str, Any]]) -> Position | None:
    """None if the results give no sign either way."""
    now, before = _numbers(new), [_numbers(row) for row in earlier]
    series = {key: [row[key] for row in before] for key in now if all(key in row for row in before)}
    by_counters = [_by_counter(now[key], values) for key, values in series.items() if _counts(key, values)]
    if by_counters:
        return min(by_counters)
    repeated = [at for at, row in enumerate(before) if row == now]
    if now and len(repeated) == 1:
        return Position(repeated[0])
    trends = [(now[key], values) for key, values in series.items() if _has_trend(values)]
    if not trends:
        return None
    goes_on = all(abs(value - values[-1]) < abs(value - values[0]) for value, values in trends)
    return Position(len(before) if goes_on else 0, is_certain=False)


def _numbers(row: Mapping[str, Any], prefix: str = "") -> Numbers:
    numbers: Numbers = {}
    for key, value in row.items():
        if prefix or key not in _TUNES_OWN:
            if isinstance(value, dict):
                numbers |= _numbers(value, f"{prefix}{key}/")
            elif type(value) in (int, float) and abs(value) < _CLOCK and not math.isnan(value):
                numbers[prefix + key] = value
    return numbers


def _counts(key: str, values: list[float]) -> bool:
    strides = {after - before for before, after in itertools.pairwise(values)}
    if any(value != int(value) for value in values) or min(strides, default=1) <= 0:
        return False
    is_named = bool(_COUNTER.search(key.rpartition("/")[2]))
    return (is_named and all(type(value) is int for value in values)) or (
        len(values) > 2 and len(strides) == 1
    )


def _by_counter(value: float, values: list[float]) -> Position:
    stride = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else max(values[0], 1)
    rows = sum(earlier + stride / 2 <= value for earlier in values)
    return Position(rows, max(round((value - values[-1]) / stride) - 1, 0))


def _has_trend(values: list[float]) -> bool:
    """Whether the first of the values all lie on one side of the last of them."""
    if len(values) < _LEAST_FOR_A_TREND:
        return False
    if len(values) < 3 * _LEAST_FOR_A_TREND:
        return len(set(values)) == len(values) and sorted(values) in (values, values[::-1])
    early, late = values[:_LEAST_FOR_A_TREND], values[-_LEAST_FOR_A_TREND:]
    return max(early) < min(late) or min(early) > max(late)
