"""A trial's log files: noting where they end, going on from a cut, and setting old ones aside."""

import os
from collections.abc import Sequence
from pathlib import Path

from ray.tune import Callback

from tune_resume._plan.checkpoint_names import index_of
from tune_resume._plan.inspection import ReadingInspection, mark_of
from tune_resume._plan.logs import EVENTS, TABLES, LogPlan, logs_among
from tune_resume._plan.stale import last_kept_in_place, set_aside, stale_after
from tune_resume._plan.trial import TrialState
from tune_resume._ray.controller import Controller
from tune_resume._ray.history import LOGGERS, write_at_once, write_log
from tune_resume._ray.protocols import Trial
from tune_resume._ray.trials import wait_for_upload
from tune_resume._record.events import LogMarks
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._run import results

_LOGS = (*TABLES, "params.", EVENTS)
_WRITTEN_BY = dict(zip(LOGGERS, (*TABLES, EVENTS), strict=True))
_TUNES_OTHER_FILES = ("params.json", "params.pkl", "error.txt", "error.pkl")


class LogMarker:
    """Notes where the logs that Tune's loggers among `callbacks` write end after each result."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._loggers = [callback for callback in callbacks if isinstance(callback, LOGGERS)]
        kinds = (kind for kind in LOGGERS if any(isinstance(logger, kind) for logger in self._loggers))
        self._names = tuple(_WRITTEN_BY[kind] for kind in kinds)
        self._sizes: dict[str, dict[str, int]] = {}
        self._ready: Trial | None = None

    def before_result(self, trial: Trial) -> None:
        self._ready = trial if write_at_once(self._loggers, trial) else None

    def marks(self, trial: Trial) -> LogMarks | None:
        """Return the ends of the files that have changed since the last marks, if those are exact."""
        ready, self._ready = self._ready, None
        if ready is not trial:
            return None
        before, staging = self._sizes.get(trial.trial_id, {}), trial.local_path
        sizes = self._sizes[trial.trial_id] = _sizes(staging, self._names)
        marks = {}
        for name in (name for name in sizes if sizes[name] != before.get(name)):
            with open(os.path.join(staging, name), "rb") as file:
                marks[name] = [sizes[name], mark_of(file, sizes[name])]
        return marks or None

    def forget(self, trial: Trial) -> None:
        self._sizes.pop(trial.trial_id, None)


def staged_sizes(trial: Trial) -> dict[str, int]:
    """Return the sizes of a trial's logs, which tell later whether Tune's upload of them was whole."""
    try:
        return _sizes(trial.local_path, _LOGS)
    except OSError:
        return {}


def stage_logs(trial: Trial, plan: LogPlan, stored: Folder) -> None:
    """Put what stays of the logs where Tune appends to them. Its next upload cuts the stored ones."""
    trial.init_local_path()
    staging = Folder.at(trial.local_path)
    tables = {name: size for name, size in plan.open_sizes.items() if name in TABLES}
    for name, size in {**tables, **plan.shortened}.items():
        if not (stored.is_local and os.path.samefile(stored.root, staging.root)):
            stored.copy_part(name, staging, 0, size)
        elif name in plan.shortened:
            os.truncate(staging.path(name), size)


def add_rows(callbacks: Sequence[Callback], trial: Trial, known: TrialState, start: int) -> None:
    """Log the rows from `start` on, of a trial that is not running, with the kinds of Tune's `callbacks`."""
    if not (rows := [results.reported(known.rows[at]) for at in sorted(known.rows) if at >= start]):
        return
    trial.init_local_path()
    before = _event_files(trial)
    for kind in LOGGERS:
        if any(isinstance(callback, kind) for callback in callbacks):
            write_log(kind, trial, rows)
    # A live writer that starts within this second would take the same name. Readers go in name order.
    earlier = (name.removeprefix(EVENTS).partition(".")[0] for name in known.log_ends)
    time = max([int(rows[0].get("timestamp") or 0), *(int(time) + 1 for time in earlier if time.isdigit())])
    for events, _ in _event_files(trial) - before:
        events.rename(events.with_name(f"{EVENTS}{time}.restored"))


def replace_open_logs(controller: Controller, trial: Trial, known: TrialState, record: Record) -> None:
    """Write the logs of a running trial again, and set the old ones aside."""
    loggers = [callback for callback in controller.callbacks if isinstance(callback, LOGGERS)]
    for logger in loggers:
        logger.log_trial_end(trial)
    wait_for_upload(trial)  # one that is under way would bring the old files back
    for name in _logs_in(record.folder, known.folder):
        record.set_aside(name)
    staging = Folder.at(trial.local_path).parent
    for name in _logs_in(staging, known.folder):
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


def set_earlier_files_aside(record: Record, folder: str) -> int:
    """Set aside what Tune wrote into a trial's folder for an earlier experiment.

    Returns the number after which the new trial's checkpoints come.
    """
    stored = record.folder / folder
    names, files = stored.names(), {} if stored.is_local else stored.sizes()
    saved = (
        [n for n in names if index_of(n) >= 0] if stored.is_local else stale_after(-1, files, in_place=True)
    )
    others = (*saved, *(name for name in names if name in _TUNES_OTHER_FILES))
    for name in (*_logs_in(record.folder, folder), *(f"{folder}/{other}" for other in others)):
        set_aside(record, name)
    return -1 if stored.is_local else last_kept_in_place(files, saved)


def _event_files(trial: Trial) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_size) for path in Path(trial.local_path).glob("events.out.tfevents.*")}


def _logs_in(experiment: Folder, folder: str) -> list[str]:
    names = logs_among(folder, (experiment / folder).names(), ReadingInspection(experiment, {}))
    return [f"{folder}/{name}" for name in names]


def _sizes(folder: str, beginnings: tuple[str, ...]) -> dict[str, int]:
    with os.scandir(folder) as entries:
        return {entry.name: entry.stat().st_size for entry in entries if entry.name.startswith(beginnings)}
