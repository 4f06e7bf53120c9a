"""The steps of a fork. Its manifest comes last, so that one which is cut short is never taken for whole."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace

from tune_resume._checkpoints.inspection import is_complete
from tune_resume._common.progress_bar import progress_bar
from tune_resume._common.wording import spelled
from tune_resume._experiment.choice import CheckpointChoice
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.reading import read_experiment
from tune_resume._experiment.trial import TrialState
from tune_resume._fork.contents import Copier, File, blob_files, checkpoint_files
from tune_resume._fork.hiding import ForkHider
from tune_resume._fork.history import baseline_of, result_log
from tune_resume._plan.going_back import chosen_point
from tune_resume._record.attempt import Attempt, Origin
from tune_resume._record.blobs import Blobs
from tune_resume._record.events import Point
from tune_resume._record.folder import Folder, storage_errors
from tune_resume._record.output import StoredOutput
from tune_resume._record.paths import check_stays_inside
from tune_resume._record.record import BLOBS, FORKING, RECORD, Record
from tune_resume.errors import DamagedRecord, ResumeError

logger = logging.getLogger(__name__)

# The fields of an attempt that say when and where it ran. A fork does not inherit them.
_NOT_INHERITED = "number time host uid requested baseline first_entry budget_start_s state_file superseded"
_TUNES_MARKER = ".validate_storage_marker"  # it keeps the folder out of the source of a project around it


def write_fork(original: Folder, target: Folder, choice: CheckpointChoice, launch: int | None = None) -> None:
    """Write the fork. The original is only read, and needs no lease."""
    with storage_errors(target):
        _refuse_target(original, target)
    experiment = read_experiment(original, launch)
    if experiment.tune_state:
        raise ResumeError(
            f"{original} has no record, or one that is behind Tune's own state, so a fork would lack its "
            f"code or its history. Resume it once with {spelled('safe_restore()', '`tune-resume resume`')}, "
            "which records it."
        )

    with storage_errors(original):
        trial, chosen = chosen_point(choice, experiment)
        # Its first point has the config that it was saved with, and a later one that of a resume.
        end = next(point for point in trial.points if point.checkpoint == chosen.checkpoint)
        for name in (trial.folder, *(point.checkpoint for point in trial.points if point.checkpoint)):
            check_stays_inside(name)
        attempt = _first_attempt(experiment, trial, end)
        start = replace(trial.points[0], checkpoint=None, files={})
        earlier = _earlier_checkpoints(experiment, trial, end)
        points = [start, *(point for point in trial.points if point.serial in earlier), end]
        blobs = blob_files(experiment, attempt, points)
        hider = ForkHider(experiment, attempt, points)
        needed = hider.to_copy(checkpoint_files(experiment, end) + blobs)

    total = sum({file.name: file.size for files in (needed, *earlier.values()) for file in files}.values())
    with storage_errors(target), _whole_or_absent(target), progress_bar("Forking", total) as advance:
        copier = Copier(experiment.folder, target, advance)
        copier.copy(needed)  # first, since a running experiment deletes its old checkpoints
        for point in points[1:-1]:
            try:
                copier.copy(hider.to_copy(earlier[point.serial]))
            except DamagedRecord:
                logger.warning("The fork lacks the earlier %s, which is gone or damaged.", point.checkpoint)
                (target / str(point.checkpoint)).delete_tree()
                points.remove(point)

        target.write(f"{trial.folder}/result.json", hider.hide_in_log(result_log(trial, end)))
        target.write(_TUNES_MARKER, b"")
        for digest in attempt.sources:
            StoredOutput(experiment.record.blobs, attempt.recording, digest).copy_to(Blobs(target / BLOBS))
        points = [hider.write_state(point, target) for point in points]
        hider.add_attempt(Record.new(target), baseline_of(trial, points, hider.checksums))


def _refuse_target(original: Folder, target: Folder) -> None:
    if target.filesystem == original.filesystem and f"{target.root}/".startswith(f"{original.root}/"):
        raise ResumeError(
            f"{target} is inside the experiment, which a fork leaves untouched. Fork elsewhere."
        )
    if (target / RECORD).exists(FORKING):
        Record.read(target)  # it says that this one was cut short
    if target.names() or (target.exists() and not target.is_folder("")):
        raise ResumeError(f"{target} is not empty. Fork to a new folder, or to an empty one.")


def _first_attempt(experiment: Experiment, trial: TrialState, end: Point) -> Attempt:
    """Return the fork's first attempt, which has the original's code and arguments."""
    origin = Origin(
        experiment=str(experiment.folder),
        trial=trial.id,
        checkpoint=str(end.checkpoint),
        iteration=end.iteration,
        launch=experiment.record.attempts[0].launch_key,
    )
    last = experiment.attempt_for(str(end.checkpoint))
    new = Attempt()
    return replace(
        last,
        kind="fork",
        code="recorded",
        run=replace(last.run, total_trials=1),
        origin=origin,
        # The point's config has the overrides.
        parts={name: digest for name, digest in last.parts.items() if name != "config"},
        unrecorded={name: why for name, why in last.unrecorded.items() if name != "config"},
        **{name: getattr(new, name) for name in _NOT_INHERITED.split()},
    )


def _earlier_checkpoints(experiment: Experiment, trial: TrialState, end: Point) -> dict[int, list[File]]:
    """Return the files of the trial's own checkpoints before `end`, by the serial of their points."""
    files = {}
    seen = {end.checkpoint}
    for point in trial.points:
        is_own = str(point.checkpoint).startswith(f"{trial.folder}/") and point.checkpoint not in seen
        if point.serial < end.serial and is_own and is_complete(point, experiment.files):
            seen.add(point.checkpoint)
            with contextlib.suppress(DamagedRecord):  # with a damaged manifest it is of no use
                files[point.serial] = checkpoint_files(experiment, point)
    return files


@contextlib.contextmanager
def _whole_or_absent(target: Folder) -> Iterator[None]:
    """Mark the folder for a block, in case of a kill, and empty it again if the block fails."""
    (target / RECORD).write(FORKING, b"")
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            for name in sorted(target.names(), key=lambda name: name == RECORD):  # the mark goes last
                if target.is_folder(name):
                    (target / name).delete_tree()
                else:
                    target.delete(name)
        raise
    (target / RECORD).delete(FORKING)
