"""The checkpoints of one trial. The fields are those of `tune-resume status --trial ID --json`."""

from collections import Counter
from dataclasses import dataclass

from tune_resume._checkpoints.names import PIECES, given_up_mark, index_of
from tune_resume._checkpoints.state_files import STATE, carries_state, manifest_of
from tune_resume._experiment.catalog import Catalog, SavedCheckpoint
from tune_resume._experiment.choice import CheckpointChoice
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.progress import Progress
from tune_resume._experiment.trial_status import default_metric, number_at
from tune_resume.errors import DamagedRecord


@dataclass(frozen=True)
class ListedCheckpoint:
    """One complete checkpoint."""

    path: str
    iteration: int | None  # None where Tune's files do not tell
    metric: float | None
    bytes: int  # without the pieces, which checkpoints share
    is_whole: bool | None  # whether it has all of its carried state; None if it never had any


@dataclass(frozen=True)
class CheckpointList:
    """The checkpoints that a trial can be taken back to, or forked at, oldest first."""

    experiment: str
    trial: str
    state: str
    iteration: int
    metric: str | None
    checkpoints: list[ListedCheckpoint]


def list_checkpoints(progress: Progress, trial_id: str, metric: str | None = None) -> CheckpointList:
    """List a trial's checkpoints with their values of `metric`, or of the experiment's own metric."""
    experiment = progress.experiment
    metric = metric or default_metric(experiment)
    sizes = Counter[str]()  # by "trial/checkpoint"
    for name, size in experiment.files.items():
        sizes["/".join(name.split("/")[:2])] += size

    # Without a journal, only the trials' folders tell which metrics go with which checkpoint.
    catalog = Catalog.of(experiment) if experiment.latest else Catalog.read(experiment.folder)
    entry = CheckpointChoice(trial_id, metric=metric).trial_in(catalog)
    by_path = {saved.path: saved for saved in entry.checkpoints}  # a new config repeats a checkpoint
    listed = [
        ListedCheckpoint(
            path,
            saved.metrics.get("training_iteration"),
            number_at(saved.metrics, metric or ""),
            sizes[path],
            _is_whole(experiment, saved),
        )
        for path, saved in by_path.items()
    ]

    trial = experiment.trials.get(entry.id)
    state = progress.state_of(trial) if trial else "unfinished"
    iteration = int(entry.last_result.get("training_iteration", 0))
    return CheckpointList(str(experiment.folder), entry.id, state, iteration, metric, listed)


def _is_whole(experiment: Experiment, saved: SavedCheckpoint) -> bool | None:
    """Tell by the listing whether a checkpoint has all of its state. Only `doctor` reads the pieces."""
    files = experiment.files
    if f"{saved.path}/{STATE}" not in files and not (saved.point and carries_state(saved.point.files)):
        return None
    pieces = f"{saved.path.rpartition('/')[0]}/{PIECES}"
    if f"{pieces}/{given_up_mark(index_of(saved.path))}" in files:
        return False
    try:
        manifest = manifest_of(experiment.folder / saved.path)
    except DamagedRecord:
        return False
    return not manifest.is_partial and all(f"{pieces}/{name}" in files for name in manifest.pieces)
