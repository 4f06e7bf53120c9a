"""Store what Tune and callbacks write only into the driver's staging folder, before the journal counts on it.

Tune uploads that folder seconds or minutes later, and a resume on another machine starts with an empty one.
The logs and Tune's state are made again from the journal. These other files cannot be: a trial's error, PBT's
policies, and what a logger of the user's writes beside the logs.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from tune_resume._experiment.trial import TrialState
from tune_resume._logs.cuts import EVENTS, TABLES
from tune_resume._ray.protocols import Trial
from tune_resume._ray.run import TuneCall
from tune_resume._record.events import FilesStaged
from tune_resume._record.folder import Folder
from tune_resume._record.paths import stays_inside
from tune_resume._run.recorder import Recorder

_FROM_THE_JOURNAL = (*TABLES, "params.json", "params.pkl", EVENTS)
_ERRORS = ("error.txt", "error.pkl")


class StagedFiles:
    """Copies such files between the staging folder of a call and its experiment's folder."""

    def __init__(self, call: TuneCall, experiment: Folder, recorder: Recorder) -> None:
        self._call = call
        self._experiment = experiment
        self._recorder = recorder
        self._due: dict[Trial, None] = {}
        self._stored: dict[str, tuple[int, int]] = {}  # each file's size and time as it was last stored

    def note(self, trial: Trial) -> None:
        """Have a trial's files stored with the next entry, since it has saved, failed or stopped."""
        self._due[trial] = None

    def store(self, with_policies: bool) -> None:
        """Store what has changed. Call it before a commit."""
        staging = self._call.staging
        if self._stages_in_storage():
            return
        if with_policies:
            self._store(file.name for file in staging.glob("pbt_*.txt"))

        for trial in list(self._due):
            folder = trial.relative_logdir
            files = (staging / folder).glob("*")
            names = [
                file.name for file in files if file.is_file() and not file.name.startswith(_FROM_THE_JOURNAL)
            ]
            if self._call.shares_staging_with_trials:  # the others may be a trial's own, and large
                names = [name for name in names if name in _ERRORS]
            new = [name for name in names if name not in _ERRORS and f"{folder}/{name}" not in self._stored]
            self._store(f"{folder}/{name}" for name in names)
            if new:
                self._recorder.add(FilesStaged(trial.trial_id, new))
            del self._due[trial]

    def put_back(self, trials: Iterable[TrialState]) -> None:
        """Stage the files that will be appended to, or the next upload would replace them with their ends."""
        if self._stages_in_storage():
            return
        names = self._experiment.shallow_names()
        policies = [name for name in names if name.startswith("pbt_") and name.endswith(".txt")]
        others = [f"{trial.folder}/{name}" for trial in trials for name in trial.staged]
        for name in filter(stays_inside, (*policies, *others)):
            if self._experiment.exists(name):
                self._experiment.copy_part(name, Folder.at(self._call.staging), 0)

    def _stages_in_storage(self) -> bool:
        return (
            self._experiment.is_local
            and self._call.staging.resolve() == Path(self._experiment.root).resolve()
        )

    def _store(self, names: Iterable[str]) -> None:
        staging = Folder.at(self._call.staging)
        for name in names:
            status = os.stat(staging.path(name))
            version = status.st_size, status.st_mtime_ns
            if self._stored.get(name) != version:
                staging.copy_part(name, self._experiment, 0)
                self._stored[name] = version
