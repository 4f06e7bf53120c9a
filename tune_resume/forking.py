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
    """Copy one trial, up to one checkpoint, into a new experiment that needs nothing from the original.

    The fork has the trial's results and checkpoints until then, and the config that the checkpoint was saved
    with. It has the code of the original's last attempt. It creates no more trials, its time budget begins
    anew, and your Tune callbacks start without their state. Other files in the trial's folder are not copied.

    The original is only read, so it may be running. No Ray is started, and no recorded code runs. If the
    fork is killed, delete `to` and fork again.

    Example:
        ```python
        slower = fork("~/ray_results/exp", "~/ray_results/slower", trial="best", checkpoint=10)
        safe_restore(slower, config={"lr": 1e-5}).fit()
        ```

    Args:
        path: The folder or URI of a recorded experiment.
        to: A folder or URI that is new or empty.
        launch: Which launch, counted from 1, if the folder has several. The default is the last to run.
        trial: A trial's id, or "best". Among several trials, the default is the best if `metric` and
            `mode` are known.
        checkpoint: "latest", "best" or an iteration.
        metric: The result that decides what is best. The default is the experiment's.
        mode: "min" or "max". The default is the experiment's.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.
        to_filesystem: The filesystem that `to` is on.

    Returns:
        `to`, which you can pass to `safe_restore` or a loader.

    Raises:
        ResumeError: If the arguments do not choose one checkpoint, or `to` is not empty.
        DamagedRecord: If a file that the fork needs is missing or damaged. An earlier checkpoint that is
            damaged is only left out, with a warning.
    """
    choice = CheckpointChoice(trial, checkpoint, metric, mode)
    write_fork(find_experiment(path, storage_filesystem), Folder.at(to, to_filesystem), choice, launch)
    return os.fspath(to)
