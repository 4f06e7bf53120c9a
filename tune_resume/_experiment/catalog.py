"""Lists an experiment's trials and their complete checkpoints, with or without a record."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tune_resume._checkpoints.inspection import is_complete
from tune_resume._checkpoints.iterations import named_in
from tune_resume._checkpoints.names import folder_name, index_of
from tune_resume._checkpoints.set_aside import marked_in
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.reading import read_experiment
from tune_resume._experiment.rows import read_rows
from tune_resume._experiment.tune_state import TuneState
from tune_resume._record.events import Point
from tune_resume._record.folder import Folder
from tune_resume._record.paths import stays_inside
from tune_resume._record.record import Record


@dataclass(frozen=True)
class SavedCheckpoint:
    """A complete checkpoint."""

    path: str  # relative to the experiment
    metrics: Mapping[str, Any]
    point: Point | None = None  # if the journal has it


@dataclass(frozen=True)
class TrialEntry:
    """A trial that a checkpoint can be chosen from."""

    id: str
    folder: str
    last_result: Mapping[str, Any]
    checkpoints: list[SavedCheckpoint]  # oldest first


@dataclass(frozen=True)
class Catalog:
    """The trials in a folder, with the experiment's metric and mode where they are known."""

    folder: Folder
    trials: list[TrialEntry]
    metric: str | None = None
    mode: str | None = None

    @classmethod
    def read(cls, folder: Folder, launch: int | None = None) -> "Catalog":
        """Read an experiment as a resume does, or without a record its trials' folders."""
        if not Record.read(folder, launch):
            saved, _ = TuneState.newest(folder, folder.names())
            return cls(folder, _trials_in(folder, folder.names()), saved.metric if saved else None)
        experiment = read_experiment(folder, launch)
        catalog = cls.of(experiment)
        if not experiment.tune_state:
            return catalog
        names = [trial.folder for trial in experiment.tune_state.trials if trial.folder]
        return replace(catalog, trials=_trials_in(folder, names))

    @classmethod
    def of(cls, experiment: Experiment) -> "Catalog":
        """List the trials that an experiment has, with the checkpoints that its folder still holds."""
        files = experiment.files
        trials = []
        for trial in experiment.in_order():
            points = (point for point in trial.points if is_complete(point, files))
            complete = [
                SavedCheckpoint(str(point.checkpoint), trial.row_at(point).values, point) for point in points
            ]
            trials.append(TrialEntry(trial.id, trial.folder, trial.last_row.values, complete))
        mode = experiment.latest.run.mode if experiment.latest else None
        return cls(experiment.folder, trials, experiment.metric, mode or None)


def _trials_in(experiment: Folder, names: list[str]) -> list[TrialEntry]:
    folders = (experiment / name for name in names if stays_inside(name))
    return [trial_from_files(folder) for folder in folders if "result.json" in folder.names()]


def trial_from_files(trial: Folder) -> TrialEntry:
    """Return a trial as its result.json and its checkpoint folders show it."""
    rows = read_rows(trial)
    last = rows[-1] if rows else {}
    present = set(map(index_of, trial.names())) - {-1}
    marked = marked_in(trial.sizes()) if present else set()
    indexes = sorted(present - marked)

    # Only functions name their checkpoints in their rows, but a class's often match them one to one.
    metrics = named_in(rows)
    if indexes and not marked and indexes[-1] == len(rows) - 1:
        metrics |= dict(enumerate(rows))
    elif indexes and last.get("done"):
        metrics.setdefault(indexes[-1], last)
    saved = [
        SavedCheckpoint(f"{trial.name}/{folder_name(index)}", metrics.get(index, {})) for index in indexes
    ]
    return TrialEntry(str(last.get("trial_id", trial.name)), trial.name, last, saved)
