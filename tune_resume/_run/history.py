"""Write a trial's logs again from the journal's rows, with Tune's own loggers."""

from __future__ import annotations

import csv
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback

from tune_resume._common.containment import contained
from tune_resume._plan.experiment import TrialState
from tune_resume._plan.inspection import ReadingInspection
from tune_resume._plan.plan import logs_of
from tune_resume._record.folder import Folder
from tune_resume._run import results as values

_LOGS = ("result.json", "progress.csv", "params.", "events.out.tfevents.")


def staged_sizes(trial: Any) -> dict[str, int]:
    """Tune uploads these later and in place, so their sizes tell whether the upload was whole."""
    try:
        with os.scandir(trial.local_path) as entries:
            return {entry.name: entry.stat().st_size for entry in entries if entry.name.startswith(_LOGS)}
    except OSError:
        return {}


def protect_logs(controller: Any) -> None:
    """Whenever a trial starts from a checkpoint, Tune replaces its logs with an upload that lags."""
    for callback in controller._callbacks._callbacks:
        if isinstance(callback, JsonLoggerCallback | CSVLoggerCallback):
            callback._restore_from_remote = _keep_staged
        if isinstance(callback, CSVLoggerCallback):
            callback._setup_trial = functools.partial(_continue_csv, callback, type(callback)._setup_trial)


class History:
    def __init__(self, controller: Any, experiment: Folder) -> None:
        self._experiment = experiment
        callbacks = controller._callbacks._callbacks
        kinds = (JsonLoggerCallback, CSVLoggerCallback, TBXLoggerCallback)
        self._loggers = [callback for callback in callbacks if isinstance(callback, kinds)]
        self._kinds = [kind for kind in kinds if any(isinstance(logger, kind) for logger in self._loggers)]

    def replace(self, trial: Any, known: TrialState, set_aside: Callable[[str], None]) -> None:
        """The same for a trial that is running, whose logs are open."""
        for logger in self._loggers:
            logger.log_trial_end(trial)
        if trial.storage.syncer:  # an upload that is under way would bring the old files back
            trial.storage.syncer.wait()
        for name in _logs_in(self._experiment, known.folder):
            set_aside(name)
        staging = Folder.at(trial.local_path).parent
        for name in _logs_in(staging, known.folder):
            staging.delete(name)
        self.rewrite(trial, known)
        for logger in self._loggers:
            logger.log_trial_start(trial)

    def rewrite(self, trial: Any, known: TrialState) -> None:
        rows = [values.reported(row) for _, row in sorted(known.rows.items())]
        if not rows:
            return
        trial.init_local_path()
        before = _event_files(trial)
        for kind in self._kinds:
            writer = kind()
            writer._restore_from_remote = _keep_staged
            writer.log_trial_start(trial)
            for row in rows:
                if kind is TBXLoggerCallback:
                    _date_events(writer._trial_writer[trial].file_writer, row.get("timestamp"))
                writer.log_trial_result(0, trial, row)
            if kind is TBXLoggerCallback and not trial.is_finished():
                writer._trial_result[trial] = {}  # or it writes the summary of a finished trial
            writer.log_trial_end(trial)
        # A live writer that starts within this second would take the same name. Readers go in name order.
        for events, _ in _event_files(trial) - before:
            events.rename(
                events.with_name(f"events.out.tfevents.{int(rows[0].get('timestamp') or 0)}.restored")
            )

    def stage_error(self, trial: Any, known: TrialState) -> None:
        """Ray 2.8 reads a failed trial's error from the staging folder, and later releases from storage."""
        trial.init_local_path()
        stored, text = self._experiment / known.folder, known.failures[-1].text if known.failures else ""
        trial.run_metadata.error_filename = "error.txt"
        Path(trial.error_file).write_bytes(stored.read("error.txt") or text.encode())
        if pickled := stored.read("error.pkl"):
            trial.run_metadata.pickled_error_filename = "error.pkl"
            Path(trial.pickled_error_file).write_bytes(pickled)


def _event_files(trial: Any) -> set[tuple[Path, int]]:
    return {(path, path.stat().st_size) for path in Path(trial.local_path).glob("events.out.tfevents.*")}


def _logs_in(experiment: Folder, folder: str) -> list[str]:
    return logs_of(folder, (experiment / folder).names(), ReadingInspection(experiment, {}))


def _keep_staged(file_name: str, trial: Any) -> None:
    """Stands in for the download of a log: the staged one is always the newest."""


def _continue_csv(logger: Any, set_up: Any, trial: Any) -> None:
    """Tune takes the columns from the first row after a resume, whatever the file's header says."""
    set_up(logger, trial)
    loss = "The columns of progress.csv may change where a trial was paused or resumed"
    with contained(loss), open(Path(trial.local_path, "progress.csv"), newline="") as file:
        if header := next(csv.reader(file), None):
            logger._trial_csv[trial] = csv.DictWriter(logger._trial_files[trial], header)


def _date_events(file_writer: Any, timestamp: float | None) -> None:
    add_event = type(file_writer).add_event
    file_writer.add_event = lambda event, step=None, walltime=None: add_event(
        file_writer, event, step, timestamp
    )
