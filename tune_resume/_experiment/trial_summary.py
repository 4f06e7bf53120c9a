"""Stores one trial in a summary, and reads it back in three stages, each only when it is needed.

1. The *outline* is all that `status` needs of most trials. Every reader parses it.
2. The *details* are the trial's other fields, compressed on their own.
3. A *row* is not in the summary, which has only its place in the journal.
"""

import bisect
import dataclasses
import itertools
import json
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tune_resume._experiment.rows import Row
from tune_resume._experiment.trial import TrialState, TrialStatus
from tune_resume._experiment.trial_status import trial_status_of
from tune_resume._record.compression import compressed, decompressed
from tune_resume._record.events import RUNNING, Point, ResultReported, StepRepeated, TrialEvent, TrialFailed
from tune_resume._record.folder import LARGEST_READ

_PLAIN_OUTLINE = ("id", "folder", "ordinal", "status", "reason", "was_rewound")
_OUTLINE = (*_PLAIN_OUTLINE, "repeats", "cached_status")
_DETAILS = [name for name in TrialState.__dataclass_fields__ if name not in _OUTLINE]


def summary_of(trial: TrialState, metric: str | None) -> tuple[list[object], bytes | memoryview]:
    """Return a trial's outline and its details."""
    cached_status = None
    if trial.status != RUNNING and trial.is_whole_enough:  # the next row would outdate that of a running one
        cached_status = trial_status_of(trial, metric)
    repeats = [(attempt, dataclasses.astuple(event)) for attempt, event in trial.repeats.items()]
    outline = [*(getattr(trial, name) for name in _PLAIN_OUTLINE), repeats, cached_status]
    if isinstance(trial, SummarizedTrial) and trial.details is not None:
        return outline, trial.details

    configs: dict[str, int] = {}  # each point has a pickle of the config, and nearly all have the same
    points = []
    for point in trial.points:
        serial, tag, config, *rest = [getattr(point, name) for name in Point.__dataclass_fields__]
        points.append([serial, tag, configs.setdefault(config, len(configs)), *rest])

    details = {name: getattr(trial, name) for name in _DETAILS} | {
        "configs": list(configs),
        "points": points,
        "rows": _runs_of(trial.rows.items()),
        "cut": _runs_of(trial.cut.items()),
        "undone": _runs_of(enumerate(trial.undone)),
        "failures": [(attempt, dataclasses.astuple(event)) for attempt, event in trial.failures],
        "exact_metrics": list(trial.exact_metrics.items()),
        "result_keys": sorted(trial.result_keys),
    }
    return outline, compressed(json.dumps(details, separators=(",", ":")).encode())


class SummarizedTrial(TrialState):
    """A trial that is read from its `details` when anything beyond its outline is first asked for."""

    __slots__ = ("_config_event", "details", "event_at")
    _config_event: tuple[int, ResultReported]  # the last that was needed, with its place

    def __init__(
        self, outline: list[Any], details: memoryview, event_at: Callable[[int], ResultReported]
    ) -> None:
        *plain, repeats, cached_status = outline
        self.id, self.folder, self.ordinal, self.status, self.reason, self.was_rewound = plain
        self.repeats = {attempt: StepRepeated(*fields) for attempt, fields in repeats}
        self.cached_status = TrialStatus(*cached_status) if cached_status else None
        self.details: memoryview | None = details  # None once they are read, since they may then change
        self.event_at = event_at

    def __getattr__(self, name: str) -> Any:
        if name not in _DETAILS:
            raise AttributeError(name)
        self._read_details()
        return object.__getattribute__(self, name)

    def apply(self, event: TrialEvent, clock: int, attempt: int) -> None:
        self._read_details()
        super().apply(event, clock, attempt)

    def config_event_at(self, place: int) -> ResultReported:
        """Return the event that has a row's config. Where that is lost, the trial's own config stands in."""
        if not place:
            return ResultReported(self.id, 0, {"config": self.config}, False)
        if self._config_event[0] != place:  # it may be many files back
            self._config_event = place, self.event_at(place)
        return self._config_event[1]

    def _read_details(self) -> None:
        if self.details is None:
            return
        stored = json.loads(decompressed(self.details, LARGEST_READ))
        self.details = None
        self._config_event = 0, ResultReported(self.id, 0, {}, False)

        configs = stored["configs"]
        cut = dict(_LazyRows(self, stored["cut"]))
        by_place = {row.place: row for row in cut.values()}  # a row can be both cut and undone
        stored |= {
            "points": [Point(serial, tag, configs[at], *rest) for serial, tag, at, *rest in stored["points"]],
            "rows": ChainMap({}, _LazyRows(self, stored["rows"])),  # type: ignore[arg-type]
            "cut": cut,
            "undone": [by_place.get(row.place, row) for row in _LazyRows(self, stored["undone"]).values()],
            "failures": [(attempt, TrialFailed(*fields)) for attempt, fields in stored["failures"]],
            "exact_metrics": dict(stored["exact_metrics"]),
            "result_keys": set(stored["result_keys"]),
            "log_ends": {name: tuple(end) for name, end in stored["log_ends"].items()},
        }
        for name in _DETAILS:
            setattr(self, name, stored[name])


class _Run(NamedTuple):
    """Neighbouring rows that differ only in their places, which is how a summary stores rows."""

    first: int  # the position of the first row
    config_place: int
    clock: int | None  # None if each row's clock is its place
    is_reopened: bool
    places: list[int]

    @property
    def end(self) -> int:
        """The position after that of the last row."""
        return self.first + len(self.places)


def _runs_of(rows: Iterable[tuple[int, Row]]) -> list[_Run]:
    runs: list[_Run] = []
    for position, row in rows:
        clock = None if row.clock == row.place else row.clock
        shared = row.config_place, clock, row.is_reopened
        if not runs or runs[-1][1:4] != shared or runs[-1].end != position:
            runs.append(_Run(position, *shared, []))
        runs[-1].places.append(row.place)
    return runs


class _LazyRow(Row):
    """A row that is read from the journal when its contents are first asked for."""

    __slots__ = ("_trial",)

    def __init__(self, trial: SummarizedTrial, run: _Run, place: int) -> None:
        self._trial = trial
        self.place = place
        self.clock = run.clock or place
        self.config_place = run.config_place
        self.is_reopened = run.is_reopened

    def __getattr__(self, name: str) -> Any:
        if name not in Row.__slots__:
            raise AttributeError(name)
        with_config = self._trial.config_event_at(self.config_place)
        event = self._trial.event_at(self.place)
        self.values = event.values
        self.judged = event.judged
        self.exact = event.exact
        self.logs = event.logs
        self.tally = event.tally
        self.exact_config = with_config.exact_config
        if event.same_config:
            self.values["config"] = with_config.values.get("config")
        if self.is_reopened:
            self.values["done"] = False
        return getattr(self, name)


class _LazyRows(Mapping[int, Row]):
    """Rows by their position. Only the ones that are asked for become objects."""

    def __init__(self, trial: SummarizedTrial, runs: list[list[Any]]) -> None:
        self._trial = trial
        self._runs = sorted(map(_Run._make, runs))
        self._made: dict[int, Row] = {}

    def __getitem__(self, position: int) -> Row:
        if position not in self._made:
            index = bisect.bisect_right(self._runs, position, key=lambda run: run.first) - 1
            if index < 0 or position >= self._runs[index].end:
                raise KeyError(position)
            run = self._runs[index]
            self._made[position] = _LazyRow(self._trial, run, run.places[position - run.first])
        return self._made[position]

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(range(run.first, run.end) for run in self._runs)

    def __len__(self) -> int:
        return sum(len(run.places) for run in self._runs)
