"""This module infers from a trial's first result after a resume where the trial really went on from.

A trainable that keeps its own state continues though Tune has no checkpoint of it, and a function that
never loads its checkpoint begins again though Tune has one.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tune_resume._results.repeats import comparable

_COUNTER = re.compile(
    r"(step|epoch|iter|iteration|round|episode|generation|batch|update)s?(_?(idx|index|num|count|total))?$",
    re.IGNORECASE,
)
_CLOCK = 10**9  # a number beyond this is a time of day, which goes on whatever the trial does
_LEAST_FOR_A_TREND = 4


class Position(NamedTuple):
    """Says where a new result belongs among a trial's earlier ones."""

    rows: int  # how many of the earlier results come before the new one
    skipped: int = 0  # steps that it has taken since the last of them
    is_certain: bool = True


def position_of(new: Mapping[str, object], earlier: Sequence[Mapping[str, object]]) -> Position | None:
    """Place a result by a counter, an exact repeat or a trend. Return None if there is no such sign."""
    now = _numbers(new)
    before = [_numbers(row) for row in earlier]
    series = {key: [row[key] for row in before] for key in now if all(key in row for row in before)}

    by_counters = [_by_counter(key, now[key], values) for key, values in series.items()]
    if any(by_counters):
        return min(filter(None, by_counters))

    repeated = [index for index, row in enumerate(before) if row == now]
    if now and len(repeated) == 1:
        # One coarse number, such as an accuracy, can equal a later one by chance.
        return Position(repeated[0], is_certain=repeated == [0] or len(now) > 1)

    trends = [(now[key], values) for key, values in series.items() if _has_trend(values)]
    if not trends:
        return None
    goes_on = all(abs(value - values[-1]) < abs(value - values[0]) for value, values in trends)
    return Position(len(before) if goes_on else 0, is_certain=False)


def _numbers(row: Mapping[str, object]) -> dict[str, float]:
    """Return the numbers that the trainable itself reported, except NaN and times of day."""
    metrics: dict[str, Any] = comparable(row, rllib=False)
    return {
        key: value for key, value in metrics.items() if type(value) in (int, float) and abs(value) < _CLOCK
    }


def _by_counter(key: str, value: float, values: list[float]) -> Position | None:
    """Place a value if the earlier ones are a counter: whole, rising, and even or named like one."""
    strides = {after - before for before, after in itertools.pairwise(values)}
    if not strides:  # there is one earlier value
        strides = {max(values[0], 1)}
    if any(number != int(number) for number in (*values, value)) or min(strides) <= 0:
        return None
    is_even = len(strides) == 1 and (value - values[0]) % min(strides) == 0
    if sum([is_even, bool(_COUNTER.search(key)), len(values) > 2]) < 2:  # any one of these can be chance
        return None

    stride = (values[-1] - values[0]) / (len(values) - 1) if len(strides) > 1 else min(strides)
    rows = sum(earlier + stride / 2 <= value for earlier in values)
    return Position(rows, max(round((value - values[-1]) / stride) - 1, 0))


def _has_trend(values: list[float]) -> bool:
    """Tell whether the earliest values all lie on one side of the latest."""
    if len(values) < _LEAST_FOR_A_TREND:
        return False
    if len(values) < 3 * _LEAST_FOR_A_TREND:
        return len(set(values)) == len(values) and sorted(values) in (values, values[::-1])
    early = values[:_LEAST_FOR_A_TREND]
    late = values[-_LEAST_FOR_A_TREND:]
    return max(early) < min(late) or min(early) > max(late)
