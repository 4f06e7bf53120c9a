"""Compare a step that has run again after a resume with its first run, and put the outcome into words."""

import functools
import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tune_resume._plan.trial import TrialState

_SET_BY_TUNE = frozenset(
    "config done should_checkpoint training_iteration trial_id experiment_id experiment_tag".split()  # noqa: SIM905
)
# These match whole words of a key, so `timesteps_total` and `num_episodes_lifetime` are compared.
_TIMES = (
    r"times?(?! steps?\b)|timers?|timings?|timestamp|date|datetime|duration|elapsed|runtime|walltime|eta"
    r"|latency|throughput|perf|fps|sps|ms|secs?|seconds|per second|(?<= )s$|since restore"
)
_MACHINES = (
    r"pid|host|hostname|ip|cpu|gpu|v?ram|mem|memory|bytes|async reqs|fault tolerance|healthy workers"
    r"|worker restarts|checkpoint (dir|path|name)"
)
_INCIDENTAL = re.compile(rf"\b({_TIMES}|{_MACHINES})\b")
_UNMARKED_TIMERS = re.compile(r"(^|/)(env_runners|offline_eval_runners)/sample$")  # RLlib's
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_LONGEST_VALUE = 80
_ABSENT = object()


@dataclass(frozen=True)
class Difference:
    """The first metric in which a step differs from its first run. The values are text."""

    iteration: int
    metric: str
    first: str
    again: str

    def __str__(self) -> str:
        return f"{self.metric} at iteration {self.iteration} was {self.first} and is now {self.again}"


@dataclass(frozen=True)
class Repeat:
    """What one attempt found as it ran steps of a trial again. It compares none after a difference."""

    attempt: int
    steps: int
    difference: Difference | None = None

    def __str__(self) -> str:
        steps = f"{self.steps:,} step{'s' * (self.steps != 1)} repeated"
        return f"{steps}, but {self.difference}" if self.difference else f"{steps}, identical"


def repeats_of(trial: TrialState) -> list[Repeat]:
    """Return what the journal says of a trial's repeated steps, for each attempt that repeated any."""
    found = []
    for attempt, last in trial.repeats.items():
        difference = Difference(last.iteration, last.metric, last.first, last.again) if last.metric else None
        found.append(Repeat(attempt, last.steps, difference))
    return found


def comparable(row: Mapping[str, object]) -> dict[str, object]:
    """Return the values of a result, as JSON has it, that depend on neither the clock nor the machine."""
    own = {key: value for key, value in row.items() if key.partition("/")[0] not in _SET_BY_TUNE}
    return {name: value for name, value in _values(own, "") if not _UNMARKED_TIMERS.search(name)}


def first_difference(
    iteration: int, first: Mapping[str, object], again: Mapping[str, object]
) -> Difference | None:
    """Compare what `comparable` returned for two runs of a step."""
    for name in {**first, **again}:
        old, new = first.get(name, _ABSENT), again.get(name, _ABSENT)
        if not _is_same(old, new):
            return Difference(iteration, name, _as_text(old), _as_text(new))
    return None


def _values(value: object, name: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if not _is_incidental(key):
                yield from _values(item, f"{name}/{key}" if name else key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _values(item, f"{name}[{index}]")
    else:
        yield name, _ADDRESS.sub("", value) if isinstance(value, str) else value


@functools.lru_cache(maxsize=4096)
def _is_incidental(key: str) -> bool:
    return any(_INCIDENTAL.search(" ".join(_WORD.findall(part)).lower()) for part in key.split("/"))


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
