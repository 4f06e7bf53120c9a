"""The checkpoints of one trial. The fields are those of `tune-resume status --trial ID --json`."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from tune_resume._checkpoints.names import PIECES, given_up_mark, index_of
from tune_resume._checkpoints.state_files import STATE, carries_state, manifest_of
from tune_resume._cli.reports.progress import Progress
from tune_resume._experiment.catalog import Catalog, Saved
from tune_resume._experiment.choice import CheckpointChoice
from tune_resume._experiment.trial_status import default_metric, number_at
from tune_resume._record.folder import Folder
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
    """List a trial's checkpoints with `metric`, or with the experiment's own."""
    experiment, metric = progress.experiment, metric or default_metric(progress.experiment)
    files, sizes = experiment.files, Counter[str]()
    for name, size in files.items():
        sizes["/".join(name.split("/")[:2])] += size
    # Without a journal, only the trials' folders tell which metrics go with which checkpoint.
    catalog = Catalog.of(experiment) if experiment.latest else Catalog.read(experiment.folder)
    entry = CheckpointChoice(trial_id, metric=metric).trial_in(catalog)
    listed = [
        ListedCheckpoint(
            saved.path,
            saved.metrics.get("training_iteration"),
            number_at(saved.metrics, metric or ""),
            sizes[saved.path],
            _is_whole(experiment.folder, saved, files),
        )
        for saved in {one.path: one for one in entry.checkpoints}.values()  # a new config repeats one
    ]
    known = experiment.trials.get(entry.id)
    state = progress.condition_of(known) if known else "unfinished"
    iteration = int(entry.last_result.get("training_iteration", 0))
    return CheckpointList(str(experiment.folder), entry.id, state, iteration, metric, listed)


def _is_whole(experiment: Folder, saved: Saved, files: Collection[str]) -> bool | None:
    """It goes by the listing. `doctor` reads the pieces of the checkpoint that a resume would take."""
    if f"{saved.path}/{STATE}" not in files and not (saved.point and carries_state(saved.point.files)):
        return None
    pieces = f"{saved.path.rpartition('/')[0]}/{PIECES}"
    if f"{pieces}/{given_up_mark(index_of(saved.path))}" in files:
        return False
    try:
        manifest = manifest_of(experiment / saved.path)
    except DamagedRecord:
        return False
    return not manifest.is_partial and all(f"{pieces}/{name}" in files for name in manifest.pieces)
