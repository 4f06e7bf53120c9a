"""`fork`: one trial, up to one checkpoint, as an experiment of its own."""

import os

from pyarrow.fs import FileSystem

from tune_resume._experiment.choice import CheckpointChoice
from tune_resume._experiment.locate import find_experiment
from tune_resume._fork.writing import write_fork
from tune_resume._record.folder import Folder


def fork(
    path: str | os.PathLike[str],
    to: str | os.PathLike[str],
    *,
    launch: int | None = None,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    storage_filesystem: FileSystem | None = None,
    to_filesystem: FileSystem | None = None,
) -> str:
    """Write a new experiment that holds one trial up to one checkpoint, and needs nothing from the original.

    The original is only read, so it may be running. This starts no Ray, and runs none of the recorded code.

    Args:
        path: The experiment's folder or URI.
        to: A folder or URI that is new or empty.
        launch: Which launch, in a folder that was launched into again. It defaults to the one that ran last.
        trial: A trial's id, or "best", which is the default if a metric and a mode are known.
        checkpoint: "latest", "best" or an iteration.
        metric: The result that says what is best. It defaults to the experiment's.
        mode: "min" or "max". It defaults to the experiment's.
        storage_filesystem: The filesystem that `path` is on.
        to_filesystem: The filesystem that `to` is on.

    Returns:
        `to`, for `safe_restore` or a loader.

    Raises:
        ResumeError: If the arguments do not choose one checkpoint, or `to` is not empty.
        DamagedRecord: If a file that the fork needs is missing or damaged.
    """
    choice = CheckpointChoice(trial, checkpoint, metric, mode)
    write_fork(find_experiment(path, storage_filesystem), Folder.at(to, to_filesystem), choice, launch)
    return os.fspath(to)
