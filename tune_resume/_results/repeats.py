"""Compare a step that has run again after a resume with its first run, and put the outcome into words."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tune_resume._common.ray_metrics import is_incidental
from tune_resume._common.wording import counted, without_addresses
from tune_resume._experiment.trial import TrialState
from tune_resume._record.events import StepRepeated

_LONGEST_VALUE = 80
_ABSENT = object()


@dataclass(frozen=True)
class Difference:
    """A metric in which a step differs from its first run. The values are text."""

    iteration: int
    metric: str
    first: str
    again: str

    def __str__(self) -> str:
        return f"{self.metric} at iteration {self.iteration} was {self.first} and is now {self.again}"


@dataclass(frozen=True)
class Repeat:
    """What one attempt found as it ran steps of a trial again. Older releases counted no metrics."""

    attempt: int
    steps: int
    difference: Difference | None  # the first
    identical: int  # how many metrics were the same in every step
    differing: int  # how many were not
    others: Sequence[str]  # the first few that differ, apart from `difference`

    @classmethod
    def of(cls, attempt: int, last: StepRepeated) -> "Repeat":
        difference = Difference(last.iteration, last.metric, last.first, last.again) if last.metric else None
        return cls(attempt, last.steps, difference, last.identical, last.differing, last.others)

    def __str__(self) -> str:
        steps = f"{counted(self.steps, 'step')} repeated"
        if self.difference:
            return f"{steps}, but {self.describe_differences()}"
        if self.identical:
            return f"{steps}, identical in {counted(self.identical, 'metric')}"
        return f"{steps}, identical"

    def describe_differences(self) -> str:
        """Give the first difference with its values, the names of the others, and a count of the rest."""
        sentences = [str(self.difference)]
        if self.others:
            names = ", ".join(self.others)
            if unnamed := self.differing - 1 - len(self.others):
                names += f" and {unnamed:,} more"
            sentences.append(f"Also different: {names}")
        if self.differing:
            total = counted(self.identical + self.differing, "metric")
            sentences.append(f"Identical: {self.identical:,} of {total}")
        return ". ".join(sentences)


def repeats_of(trial: TrialState) -> list[Repeat]:
    """Return what the journal says of a trial's repeated steps, for each attempt that repeated any."""
    return [Repeat.of(attempt, last) for attempt, last in trial.repeats.items()]


def comparable(row: Mapping[str, object], *, rllib: bool) -> dict[str, object]:
    """Return the metrics of a result by their paths, without Ray's own times and bookkeeping."""
    return {path: value for path, value in _metrics(row, "") if not is_incidental(path, rllib)}


def differences(
    iteration: int, first: Mapping[str, object], again: Mapping[str, object]
) -> dict[str, Difference]:
    """Compare what `comparable` returned for two runs of a step. A list is one metric."""
    found = {}
    for metric in {**first, **again}:
        old_values = dict(_values(first.get(metric, _ABSENT), metric))
        new_values = dict(_values(again.get(metric, _ABSENT), metric))
        for name in old_values | new_values:
            old = old_values.get(name, _ABSENT)
            new = new_values.get(name, _ABSENT)
            if not _is_same(old, new):
                found[metric] = Difference(iteration, name, _as_text(old), _as_text(new))
                break
    return found


def _metrics(row: Mapping[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _metrics(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _values(value: object, name: str) -> Iterator[tuple[str, object]]:
    """Yield the single values in a metric, with names such as `returns[2]`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _values(item, f"{name}/{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _values(item, f"{name}[{index}]")
    else:
        yield name, without_addresses(value) if isinstance(value, str) else value


def _is_same(old: object, new: object) -> bool:
    # A row that a resume took from result.json has a tensor as rounded text, which proves nothing.
    is_rounded = isinstance(old, str) and old.startswith("tensor(") and isinstance(new, int | float)
    return old == new or is_rounded or (_is_blank(old) and _is_blank(new))


def _is_blank(value: object) -> bool:
    """Tell whether a metric has no value. RLlib reports NaN for one that it knows from earlier steps only."""
    return value is _ABSENT or value == "null" or (isinstance(value, float) and math.isnan(value))


def _as_text(value: object) -> str:
    text = "absent" if value is _ABSENT else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."
