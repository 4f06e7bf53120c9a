"""This module notes where a trial's log files end, goes on from a cut, and sets old files aside."""

import os
from collections.abc import Sequence
from pathlib import Path

from ray.tune import Callback

from tune_resume._checkpoints.inspection import ReadingInspection, checksum_of
from tune_resume._experiment.trial import TrialState
from tune_resume._logs.cuts import EVENTS, TABLES, LogPlan, logs_among
from tune_resume._ray.controller import Controller
from tune_resume._ray.history import LOGGERS, write_at_once, write_log
from tune_resume._ray.protocols import Trial
from tune_resume._ray.trials import wait_for_upload
from tune_resume._record.events import LogMarks, LogsWritten
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._results.encoding import reported

_LOGS = (*TABLES, "params.", EVENTS)
_WRITTEN_BY = dict(zip(LOGGERS, (*TABLES, EVENTS), strict=True))


class LogMarker:
    """Notes where the logs that Tune's loggers among `callbacks` write end after each result."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._loggers = [callback for callback in callbacks if isinstance(callback, LOGGERS)]
        self._names = tuple(_WRITTEN_BY[kind] for kind in _kinds_of_logger(callbacks))
        self._marks: dict[str, LogMarks] = {}  # the last of each of a trial's files
        self._ready: Trial | None = None  # the trial whose next result the loggers write at once

    def before_result(self, trial: Trial) -> None:
        self._ready = trial if write_at_once(self._loggers, trial) else None

    def marks(self, trial: Trial) -> LogMarks | None:
        """Return the ends of the files that have changed since the last marks, if those are exact."""
        ready = self._ready
        self._ready = None
        if ready is not trial:
            return None
        last = self._marks.setdefault(trial.trial_id, {})
        marks = _new_marks(trial.local_path, self._names, last)
        last.update(marks)
        return marks or None

    def forget(self, trial: Trial) -> None:
        self._marks.pop(trial.trial_id, None)


def logs_written(trial: Trial) -> LogsWritten:
    """Return the event that tells later whether Tune's upload of an ended trial's logs was whole."""
    try:
        marks = _new_marks(trial.local_path, _LOGS, {})
    except OSError:
        marks = {}
    sizes = {name: size for name, (size, _) in marks.items()}
    checksums = {name: checksum for name, (_, checksum) in marks.items()}
    return LogsWritten(trial.trial_id, sizes, checksums)


def stage_logs(trial: Trial, plan: LogPlan, stored: Folder) -> None:
    """Put what stays of the logs where Tune appends to them. Its next upload cuts the stored ones."""
    trial.init_local_path()
    staging = Folder.at(trial.local_path)
    is_in_place = (
        stored.is_local and os.path.exists(stored.root) and os.path.samefile(stored.root, staging.root)
    )
    if not is_in_place:
        for name in logs_in(staging.parent, staging.name):  # Ray's own restore stages where the last run did
            staging.parent.delete(name)

    tables = {name: size for name, size in plan.open_sizes.items() if name in TABLES}
    for name, size in {**tables, **plan.shortened}.items():
        if not is_in_place:
            stored.copy_part(name, staging, 0, size)
        elif name in plan.shortened:
            os.truncate(staging.path(name), size)


def add_rows(callbacks: Sequence[Callback], trial: Trial, known: TrialState, start: int) -> None:
    """Log the rows from `start` on, of a trial that is not running, as the loggers in `callbacks` do."""
    rows = [reported(known.rows[position]) for position in sorted(known.rows) if position >= start]
    if not rows and not trial.is_finished():  # one that has ended still needs its params.json
        return
    trial.init_local_path()
    before = _event_files(trial)
    for kind in _kinds_of_logger(callbacks):
        write_log(kind, trial, rows)

    # A live writer that starts within this second would take the same name. Readers go in name order.
    time = int(rows[0].get("timestamp") or 0) if rows else 0
    for name in known.log_ends:
        earlier = name.removeprefix(EVENTS).partition(".")[0]
        if earlier.isdigit():
            time = max(time, int(earlier) + 1)
    for events, _ in _event_files(trial) - before:
        events.rename(events.with_name(f"{EVENTS}{time}.restored"))


def replace_open_logs(controller: Controller, trial: Trial, known: TrialState, record: Record) -> None:
    """Write the logs of a running trial again, and set the old ones aside."""
    loggers = [callback for callback in controller.callbacks if isinstance(callback, LOGGERS)]
    for logger in loggers:
        logger.log_trial_end(trial)
    wait_for_upload(trial)  # an upload that is under way would bring the old files back

    for name in logs_in(record.folder, known.folder):
        record.set_aside(name)
    staging = Folder.at(trial.local_path).parent
    for name in logs_in(staging, known.folder):
        staging.delete(name)

    add_rows(controller.callbacks, trial, known, 0)
    for logger in loggers:
        logger.log_trial_start(trial)


def stage_error(trial: Trial, known: TrialState, stored: Folder) -> None:
    """Copy a failed trial's error from its stored folder to the staging one, where Ray 2.8 reads it."""
    trial.init_local_path()
    text = known.failures[-1][1].text if known.failures else ""
    trial.run_metadata.error_filename = "error.txt"
    Path(trial.error_file).write_bytes(stored.read("error.txt") or text.encode())
    if pickled := stored.read("error.pkl"):
        trial.run_metadata.pickled_error_filename = "error.pkl"
        Path(trial.pickled_error_file).write_bytes(pickled)


def _kinds_of_logger(callbacks: Sequence[Callback]) -> list[type]:
    return [kind for kind in LOGGERS if any(isinstance(callback, kind) for callback in callbacks)]


def _event_files(trial: Trial) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_size) for path in Path(trial.local_path).glob(f"{EVENTS}*")}


def logs_in(experiment: Folder, folder: str) -> list[str]:
    """Return the paths within the experiment of the logs that Tune wrote into a trial's folder."""
    names = logs_among(folder, (experiment / folder).names(), ReadingInspection(experiment, {}))
    return [f"{folder}/{name}" for name in names]


def _new_marks(folder: str, beginnings: tuple[str, ...], last: LogMarks) -> LogMarks:
    """Return the marks of the files that have changed since their `last`. Only what is new is read."""
    with os.scandir(folder) as entries:
        logs = [entry for entry in entries if entry.name.startswith(beginnings)]
    marks = {}
    for entry in logs:
        # On Windows an entry has the size of the listing, which lags behind while a logger has the file open.
        size = os.stat(entry.path).st_size
        start, checksum = last.get(entry.name, (0, 0))
        if start > size:  # the file was replaced
            start = checksum = 0
        elif start == size and entry.name in last:
            continue
        with open(entry.path, "rb") as file:
            marks[entry.name] = [size, checksum_of(file, start, size, checksum)]
    return marks
