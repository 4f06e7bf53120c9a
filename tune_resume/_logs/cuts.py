"""This module plans where a trial's logs are cut, so that a resume adds only the rows that they lack.

Each row says where the files that had grown then ended. Uploads lag and kills tear them, so a row counts only
if the stored files reach that far and have its checksums there.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from tune_resume._checkpoints.inspection import Inspection
from tune_resume._experiment.trial import TrialState
from tune_resume._record.events import LogMarks

TABLES = ("result.json", "progress.csv")
EVENTS = "events.out.tfevents."


@dataclass(frozen=True)
class LogPlan:
    """What stays of a trial's logs. Names are those inside its folder."""

    rows: int = 0
    open_sizes: Mapping[str, int] = field(default_factory=dict)  # of the files that the last row went into
    shortened: Mapping[str, int] = field(default_factory=dict)  # the files that lose their end, by new size
    dropped: tuple[str, ...] = ()


def plan_logs(
    trial: TrialState, most_rows: int, stored: Mapping[str, int], inspection: Inspection
) -> LogPlan:
    """Keep as many rows as the files hold, up to `most_rows`. `stored` has the size of each file."""
    rows = _rows_held(trial, most_rows, stored, inspection)
    open_sizes = {name: size for name, (size, _) in _marks_after(trial, rows).items()}
    kept = _closed_sizes(trial, rows) | open_sizes
    changed = logs_among(
        trial.folder, [name for name in stored if stored[name] != kept.get(name)], inspection
    )
    shortened = {name: kept[name] for name in changed if name in kept}
    return LogPlan(rows, open_sizes, shortened, tuple(name for name in changed if name not in kept))


def logs_among(folder: str, names: Collection[str], inspection: Inspection) -> list[str]:
    """Return the logs that Tune wrote, among the `names` in a trial's folder."""
    logs = [name for name in TABLES if name in names]
    for name in names:
        if name.startswith(EVENTS) and "/" not in name and inspection.is_tunes_events(f"{folder}/{name}"):
            logs.append(name)
    return logs


def _rows_held(trial: TrialState, most_rows: int, stored: Mapping[str, int], inspection: Inspection) -> int:
    """Return how many rows the stored files hold, or 0 if the files are edited or damaged."""
    torn = {name: since for name, (since, size) in trial.log_ends.items() if stored.get(name, -1) < size}
    for rows in range(min(most_rows, max(trial.rows, default=-1) + 1), 0, -1):
        marks = _marks_after(trial, rows)
        lacks_earlier = any(since <= rows and name not in marks for name, since in torn.items())
        is_short = any(stored.get(name, -1) < size for name, (size, _) in marks.items())
        if not marks or lacks_earlier or is_short:
            continue

        sizes = _closed_sizes(trial, rows)
        closed = {name: mark for name, mark in trial.log_marks.items() if mark[0] == sizes.get(name)}
        for name, mark in (closed | marks).items():
            if not inspection.has_mark(f"{trial.folder}/{name}", *mark):
                return 0
        return rows
    return 0


def _marks_after(trial: TrialState, rows: int) -> LogMarks:
    """Return the sizes and checksums of the files that the last of so many rows went into."""
    row = trial.rows.get(rows - 1)
    return row.logs if row and row.logs else {}


def _closed_sizes(trial: TrialState, rows: int) -> dict[str, int]:
    """Return the last sizes of the files that were begun within so many rows, such as TensorBoard's."""
    return {name: size for name, (since, size) in trial.log_ends.items() if since <= rows}


def are_logs_whole(trial: TrialState, stored: Mapping[str, int], inspection: Inspection) -> bool:
    """Tell whether the logs of a trial that has ended are as they were written."""
    if trial.logs is None or any(stored.get(name) != size for name, size in trial.logs.items()):
        return False
    checksums = trial.log_checksums.items()
    return all(inspection.has_mark(f"{trial.folder}/{name}", stored[name], crc) for name, crc in checksums)
