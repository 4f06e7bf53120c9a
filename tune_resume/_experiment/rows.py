"""A row is one result of a trial. Rows come from the journal, or else from the trial's result.json."""

import contextlib
import json
from dataclasses import dataclass
from typing import Any

from tune_resume._record.events import LogMarks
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
    tally: str = ""  # now and then, a pickle of Tune's `metric_analysis` up to this row
    place: int = 0  # of its event in the journal, which is its clock unless it was taken from the log
    config_place: int = 0  # of the event that has its config, or 0 if that is lost
    is_reopened: bool = False  # it was reported as done, and the trial goes on from it

    @property
    def iteration(self) -> int:
        return int(self.values.get("training_iteration", 0))

    @property
    def is_done(self) -> bool:
        return bool(self.values.get("done"))


def read_rows(trial: Folder) -> list[dict[str, Any]]:
    """Return the whole lines of result.json."""
    rows = []
    for line in (trial.read("result.json") or b"").splitlines():
        with contextlib.suppress(ValueError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict)]
