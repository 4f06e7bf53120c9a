"""Where a trial's logs are cut, so that a resume adds only the rows that they lack.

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


def plan_logs(trial: TrialState, most_rows: int, own: Mapping[str, int], inspection: Inspection) -> LogPlan:
    """Keep as many rows as the files hold, up to `most_rows`. `own` lists the trial's folder."""
    rows = _rows_held(trial, most_rows, own, inspection)
    open_sizes = {name: size for name, (size, _) in (trial.rows[rows - 1].logs or {}).items()} if rows else {}
    kept = {name: size for name, (since, size) in trial.log_ends.items() if since <= rows} | open_sizes
    changed = logs_among(trial.folder, [name for name in own if own[name] != kept.get(name)], inspection)
    shortened = {name: kept[name] for name in changed if name in kept}
    return LogPlan(rows, open_sizes, shortened, tuple(name for name in changed if name not in kept))


def logs_among(folder: str, names: Collection[str], inspection: Inspection) -> list[str]:
    """Return the logs that Tune wrote, among the `names` in a trial's folder."""
    events = (name for name in names if name.startswith(EVENTS) and "/" not in name)
    tunes = (name for name in events if inspection.is_tunes_events(f"{folder}/{name}"))
    return [name for name in (*TABLES, *tunes) if name in names]


def _rows_held(trial: TrialState, most_rows: int, own: Mapping[str, int], inspection: Inspection) -> int:
    torn = {name: since for name, (since, size) in trial.log_ends.items() if own.get(name, -1) < size}
    for rows in range(min(most_rows, max(trial.rows, default=-1) + 1), 0, -1):
        marks = row.logs if (row := trial.rows.get(rows - 1)) else None
        lacks_earlier = any(since <= rows and name not in (marks or ()) for name, since in torn.items())
        if (
            marks
            and not lacks_earlier
            and all(own.get(name, -1) >= size for name, (size, _) in marks.items())
        ):
            all_marks = _marks_of_closed(trial, rows) | marks
            ends = ((f"{trial.folder}/{name}", size, crc) for name, (size, crc) in all_marks.items())
            return rows if all(inspection.has_mark(*end) for end in ends) else 0  # it is edited or damaged
    return 0


def _marks_of_closed(trial: TrialState, rows: int) -> LogMarks:
    """Return the last marks of the files that were begun within so many rows, such as TensorBoard's."""
    sizes = {name: size for name, (since, size) in trial.log_ends.items() if since <= rows}
    return {name: mark for name, mark in trial.log_marks.items() if mark[0] == sizes.get(name)}


def are_logs_whole(trial: TrialState, own: Mapping[str, int], inspection: Inspection) -> bool:
    """Tell whether the logs of a trial that has ended are as they were written."""
    if trial.logs is None or any(own.get(name) != size for name, size in trial.logs.items()):
        return False
    checksums = trial.log_checksums.items()
    return all(inspection.has_mark(f"{trial.folder}/{name}", own[name], crc) for name, crc in checksums)
