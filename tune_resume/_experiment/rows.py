"""A trial's results, as the journal has them, and as its own log does."""

import bisect
import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tune_resume._record.events import LogMarks, ResultReported
from tune_resume._record.folder import Folder


@dataclass(slots=True, eq=False)  # not frozen, which would slow the reading of a large journal
class Row:
    """One result in a trial's history, as JSON."""

    clock: int  # orders the events of all trials
    values: dict[str, Any]
    judged: bool  # whether the scheduler was asked about it
    # Pickles of what JSON has altered in `values`. None in a row that is known only as JSON.
    exact: str | None = None
    exact_config: str = ""
    logs: LogMarks | None = None
    tally: str = ""
    place: int = 0  # of its event in the journal, which is its clock unless it was taken from the log
    config_place: int = 0  # of the event that has its config, or 0 if that is lost
    is_reopened: bool = False  # it was reported as done, and the trial goes on from it

    @property
    def iteration(self) -> int:
        return int(self.values.get("training_iteration", 0))


RowSource = Callable[[int, int], tuple[ResultReported, ResultReported]]
"""Gives the events at a row's `place` and `config_place`."""


class StoredRow(Row):
    """A row that is read from the journal when its contents are first asked for."""

    __slots__ = ("_source",)

    def __init__(self, source: RowSource, clock: int, place: int, config_place: int, reopened: bool) -> None:
        self._source, self.clock, self.place = source, clock, place
        self.config_place, self.is_reopened = config_place, reopened

    def __getattr__(self, name: str) -> Any:
        if name not in Row.__slots__:
            raise AttributeError(name)
        event, with_config = self._source(self.place, self.config_place)
        self.values, self.judged, self.exact = event.values, event.judged, event.exact
        self.logs, self.tally, self.exact_config = event.logs, event.tally, with_config.exact_config
        if event.same_config:
            self.values["config"] = with_config.values.get("config")
        if self.is_reopened:
            self.values["done"] = False
        return getattr(self, name)


class Run(NamedTuple):
    """Neighbouring rows that differ only in their places."""

    first: int  # the position
    config_place: int
    clock: int | None  # where it is not each row's place
    is_reopened: bool
    places: list[int]


def runs_of(rows: Iterable[tuple[int, Row]]) -> list[Run]:
    runs: list[Run] = []
    for position, row in rows:
        shared = row.config_place, None if row.clock == row.place else row.clock, row.is_reopened
        if not runs or runs[-1][1:4] != shared or runs[-1].first + len(runs[-1].places) != position:
            runs.append(Run(position, *shared, []))
        runs[-1].places.append(row.place)
    return runs


class StoredRows(Mapping[int, Row]):
    """Rows by their position. Only the ones that are asked for become objects."""

    def __init__(self, runs: Iterable[Run], source: RowSource) -> None:
        self._runs, self._source = sorted(runs, key=lambda run: run.first), source
        self._made: dict[int, Row] = {}

    def __getitem__(self, position: int) -> Row:
        if position not in self._made:
            before = bisect.bisect_right(self._runs, position, key=lambda run: run.first)
            if not before or position - (run := self._runs[before - 1]).first >= len(run.places):
                raise KeyError(position)
            place = run.places[position - run.first]
            row = StoredRow(self._source, run.clock or place, place, run.config_place, run.is_reopened)
            self._made[position] = row
        return self._made[position]

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(range(r.first, r.first + len(r.places)) for r in self._runs)

    def __len__(self) -> int:
        return sum(len(run.places) for run in self._runs)


def read_rows(trial: Folder) -> list[dict[str, Any]]:
    """Return the whole lines of result.json."""
    rows = []
    for line in (trial.read("result.json") or b"").splitlines():
        with contextlib.suppress(ValueError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict)]
