"""A trial's results, as the journal has them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tune_resume._record.events import LogMarks, ResultReported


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
