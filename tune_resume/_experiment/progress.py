"""How far an experiment and each of its trials have come, found out without unpickling anything."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from tune_resume._checkpoints.names import index_of
from tune_resume._experiment.catalog import trial_from_files
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.reading import read_experiment
from tune_resume._experiment.rows import Row, read_rows
from tune_resume._experiment.trial import TrialState
from tune_resume._experiment.tune_state import TuneState, TuneTrial
from tune_resume._record.events import PAUSED, PENDING, SKIPPED, Point
from tune_resume._record.folder import Folder
from tune_resume._record.lease import Holder
from tune_resume._record.paths import check_stays_inside
from tune_resume._record.record import Record

_ENDLESS = 10**9  # Tune's total for num_samples=-1 is beyond this


@dataclass(frozen=True)
class Progress:
    """An experiment as the commands show it."""

    experiment: Experiment  # with an estimate of the trials, if a resume would take them from Tune's state
    journaled: Experiment  # without that estimate
    driver: Holder | None  # the holder of the lease, if it is alive and runs this launch

    @classmethod
    def read(cls, folder: Folder, launch: int | None = None, *, verify: bool = True) -> Progress:
        """Read one launch in a folder, by default the launch that ran last."""
        # The lease first: a driver that ends meanwhile must not make its trials look interrupted.
        holder = Holder.read(folder)
        driver = holder if holder and holder.seems_alive else None
        journaled = read_experiment(folder, launch, verify=verify)
        if driver and launch is not None:
            running = Record.read(folder)
            if running and running.generation != launch:
                driver = None

        experiment = _estimate(journaled, journaled.tune_state) if journaled.tune_state else journaled
        return cls(experiment, journaled, driver)

    @property
    def trials_to_create(self) -> int | None:
        """How many trials the search has yet to create. None if there is no end, or no record to tell."""
        if self.experiment.closed:
            return 0
        last = self.experiment.latest
        if last is None or last.run.total_trials > _ENDLESS:
            return None
        return max(last.run.total_trials - len(self.experiment.in_order()), 0)

    @property
    def creates_trials(self) -> bool:
        """Whether a resume is known to create more trials."""
        return self.experiment.latest is not None and self.trials_to_create != 0

    @property
    def state(self) -> str:
        """The word that `status` shows for the experiment."""
        if self.driver:
            return "running"
        trials = self.experiment.in_order()
        if self.creates_trials or not all(trial.has_finished or trial.has_failed for trial in trials):
            return "interrupted" if self.experiment.latest else "unfinished"
        return "failed" if any(trial.has_failed for trial in trials) else "finished"

    def state_of(self, trial: TrialState) -> str:
        """Return the word that `status` shows for a trial."""
        if trial.has_finished:
            return "finished"
        if trial.has_failed:
            return "failed"
        if trial.reason == SKIPPED:
            return "skipped"
        if trial.status == PAUSED:
            return "paused"
        if trial.status == PENDING and (self.driver or not trial.has_rows):
            return "pending"
        if self.experiment.latest is None:
            return "unfinished"  # without a lease, nothing tells whether it still runs
        return "running" if self.driver and trial.reason is None else "interrupted"


def _estimate(experiment: Experiment, saved: TuneState) -> Experiment:
    """Guess the trials from their folders: Tune keeps what ties a checkpoint to an iteration in a pickle."""
    with ThreadPoolExecutor(1 if experiment.folder.is_local else 16) as pool:
        trials = list(pool.map(lambda trial: _estimate_trial(experiment.folder, trial), saved.trials))
    for ordinal, trial in enumerate(sorted(trials, key=lambda trial: trial.folder or "~")):
        trial.ordinal = ordinal
    return replace(experiment, trials={trial.id: trial for trial in trials}, closed=None)


def _estimate_trial(experiment: Folder, saved: TuneTrial) -> TrialState:
    folder = saved.folder or ""
    name = f"{saved.trainable}_{saved.id}"
    trial = TrialState(saved.id, name, folder, config=saved.config, status=saved.status, logs={})
    trial.points.append(Point(0, "", ""))
    if not folder:
        return trial

    check_stays_inside(folder)
    rows = read_rows(experiment / folder)
    if not rows and saved.iteration:
        rows = [saved.last_result]
    trial.rows = {position: Row(0, row, judged=True) for position, row in enumerate(rows)}

    for serial, checkpoint in enumerate(trial_from_files(experiment / folder).checkpoints, 1):
        iteration = checkpoint.metrics.get("training_iteration", 0)
        trial.points.append(
            Point(serial, "", "", checkpoint.path, index=index_of(checkpoint.path), iteration=iteration)
        )
    return trial
