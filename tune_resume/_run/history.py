"""A trial's log files: writing them again from the journal's rows, and setting old ones aside."""

import os
from collections.abc import Sequence
from pathlib import Path

from ray.tune import Callback

from tune_resume._plan.checkpoint_names import index_of
from tune_resume._plan.inspection import ReadingInspection
from tune_resume._plan.plan import logs_of
from tune_resume._plan.stale import last_kept_in_place, set_aside, stale_after
from tune_resume._plan.trial import TrialState
from tune_resume._ray.controller import Controller
from tune_resume._ray.history import LOGGERS, write_log
from tune_resume._ray.protocols import Trial
from tune_resume._ray.trials import wait_for_upload
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._run import results

_LOGS = ("result.json", "progress.csv", "params.", "events.out.tfevents.")
_TUNES_OTHER_FILES = ("params.json", "params.pkl", "error.txt", "error.pkl")


def staged_sizes(trial: Trial) -> dict[str, int]:
    """Return the sizes of a trial's logs, which tell later whether Tune's upload of them was whole."""
    try:
        with os.scandir(trial.local_path) as entries:
            return {entry.name: entry.stat().st_size for entry in entries if entry.name.startswith(_LOGS)}
    except OSError:
        return {}


def rewrite_logs(callbacks: Sequence[Callback], trial: Trial, known: TrialState) -> None:
    """Write the logs of a trial that is not running, with the kinds of Tune's loggers that the run has."""
    if not (rows := [results.reported(row) for row in known.history]):
        return
    trial.init_local_path()
    before = _event_files(trial)
    for kind in LOGGERS:
        if any(isinstance(callback, kind) for callback in callbacks):
            write_log(kind, trial, rows)
    # A live writer that starts within this second would take the same name. Readers go in name order.
    for events, _ in _event_files(trial) - before:
        events.rename(events.with_name(f"events.out.tfevents.{int(rows[0].get('timestamp') or 0)}.restored"))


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
    rewrite_logs(controller.callbacks, trial, known)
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
    return logs_of(folder, (experiment / folder).names(), ReadingInspection(experiment, {}))
