"""Tune's loggers, which write a trial's history. Stored pickles name `_keep_staged` and `_continue_csv`."""

import csv
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

from ray.tune import Callback
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, LoggerCallback, TBXLoggerCallback

from tune_resume._common.containment import contained, ignored
from tune_resume._common.progress import counted
from tune_resume._ray.patches import Function, patch
from tune_resume._ray.protocols import Trial

LOGGERS = (JsonLoggerCallback, CSVLoggerCallback, TBXLoggerCallback)


def protect_logs(callbacks: Iterable[Callback]) -> None:
    """Keep Tune from replacing a trial's logs with an upload that lags, whenever it restores the trial."""
    for callback in callbacks:
        if isinstance(callback, JsonLoggerCallback | CSVLoggerCallback):
            patch(callback, "_restore_from_remote", lambda _: _keep_staged)
        if isinstance(callback, CSVLoggerCallback):
            set_up = functools.partial(_continue_csv, callback, type(callback)._setup_trial)
            patch(callback, "_setup_trial", lambda _: set_up)  # noqa: B023


def write_at_once(loggers: Iterable[LoggerCallback], trial: Trial) -> bool:
    """Have TensorBoard's events written before the logger returns, and not by its thread at some later time.

    Returns False if a logger has yet to open the trial's file.
    """
    for logger in loggers:
        if not isinstance(logger, TBXLoggerCallback):
            continue
        if trial not in logger._trial_writer:
            return False
        writer = logger._trial_writer[trial].file_writer.event_writer
        patch(writer, "add_event", lambda _: writer._ev_writer.write_event)  # noqa: B023
    return True


def write_log(kind: type[LoggerCallback], trial: Trial, rows: Sequence[dict[str, object]]) -> None:
    """Write results with a new logger of this kind. TensorBoard's events get the results' own times."""
    is_tensorboard = kind is TBXLoggerCallback
    logger = kind()
    protect_logs([logger])
    logger.log_trial_start(trial)

    time = None  # of the row that is being written
    if is_tensorboard:
        with ignored():  # it is only faster
            write_at_once([logger], trial)
        writer = logger._trial_writer[trial].file_writer
        patch(writer, "add_event", lambda add: lambda event, step=None, walltime=None: add(event, step, time))
    for row in counted(f"Writing the logs of trial {trial} with {kind.__name__}", rows):
        time = row.get("timestamp")
        logger.log_trial_result(0, trial, row)

    if is_tensorboard and not trial.is_finished():
        logger._trial_result[trial] = {}  # or it writes the summary of a finished trial
    logger.log_trial_end(trial)


def _keep_staged(file_name: str, trial: Trial) -> None:
    """Stand in for the download of a log: the staged one is always the newest."""


def _continue_csv(logger: CSVLoggerCallback, set_up: Function, trial: Trial) -> None:
    """Keep the columns of the file's header, where Tune would take them from the next row."""
    set_up(logger, trial)
    loss = "The columns of progress.csv may change where a trial was paused or resumed"
    with contained(loss), open(Path(trial.local_path, "progress.csv"), newline="") as file:
        if header := next(csv.reader(file), None):
            logger._trial_csv[trial] = csv.DictWriter(logger._trial_files[trial], header)
