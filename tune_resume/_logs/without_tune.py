"""This module has Tune's own loggers write the logs of a hand-written loop."""

import shutil
import tempfile
from pathlib import Path

from ray.tune.logger import LoggerCallback

from tune_resume._common.containment import Containment
from tune_resume._experiment.trial import TrialState
from tune_resume._logs.cuts import LogPlan
from tune_resume._logs.files import add_rows, stage_logs
from tune_resume._ray.history import LOGGERS, protect_logs
from tune_resume._ray.protocols import Trial
from tune_resume._record.folder import Folder
from tune_resume._record.lease import Lease

_LOSS = "The loop's log files lack results, which the next run writes from the record"


class Logs:
    """The logs of one trial. On a disk they are written in place, and otherwise staged and uploaded."""

    def __init__(self, trial_folder: Folder, lease: Lease, contained: Containment) -> None:
        self._stored = trial_folder
        self._lease = lease
        self._contained = contained
        self.local_path = trial_folder.root if trial_folder.is_local else tempfile.mkdtemp()
        self.loggers: list[LoggerCallback] = []

    def open(self, trial: Trial, known: TrialState | None, cut: LogPlan | None) -> None:
        """Begin the logs, with the history of a `known` trial."""
        trial.init_local_path()
        if cut:
            stage_logs(trial, cut, self._stored)
        for kind in LOGGERS:
            with self._contained(_LOSS):
                logger = kind()
                protect_logs([logger])
                if known and cut:
                    add_rows([logger], trial, known, cut.rows)
                logger.log_trial_start(trial)
                self.loggers.append(logger)
        self.upload()

    def add(self, trial: Trial, result: dict[str, object]) -> None:
        for logger in self.loggers:
            with self._contained(_LOSS):
                logger.log_trial_result(0, trial, result)

    def upload(self) -> None:
        if self._stored.is_local or not self._lease.is_ours():
            return
        with self._contained(_LOSS):
            for file in Path(self.local_path).iterdir():
                with file.open("rb") as staged, self._stored.create(file.name) as stream:
                    shutil.copyfileobj(staged, stream)

    def end(self, trial: Trial) -> None:
        if not self.loggers:  # a loop that finishes has ended them before its session closes
            return
        while self.loggers:
            with self._contained(_LOSS):
                self.loggers.pop().log_trial_end(trial)
        self.upload()

    def delete_staged(self) -> None:
        if not self._stored.is_local:
            shutil.rmtree(self.local_path, ignore_errors=True)
