"""Finds the experiment that a user's path means, or explains why there is none."""

import os

from pyarrow.fs import FileSystem

from tune_resume._common.wording import listed
from tune_resume._experiment.tune_state import is_state_file
from tune_resume._record.folder import Folder
from tune_resume._record.record import FORKING, RECORD, Record
from tune_resume.errors import ExperimentNotFound, ResumeError, did_you_mean

_MOST_SEARCHED = 500
_MOST_NAMED = 10


def is_experiment(folder: Folder) -> bool:
    """Tell whether a folder holds Tune's state or a record, even an unfinished one."""
    names = folder.shallow_names()  # it may be a whole bucket
    if "tuner.pkl" in names or any(map(is_state_file, names)):
        return True
    return any(name.startswith(("manifest.", "experiment-", FORKING)) for name in (folder / RECORD).names())


def has_trials(folder: Folder) -> bool:
    """Tell whether Tune has run in the folder. Building a `Tuner` writes only `tuner.pkl`."""
    names = [name for name in folder.names() if name != "tuner.pkl"]
    return any(is_state_file(name) or (folder / name).exists("params.json") for name in names)


def _experiments_in(folder: Folder) -> list[Folder]:
    children = (folder / name for name in folder.names()[:_MOST_SEARCHED])
    return list(filter(_is_readable_experiment, children))


def enclosing_experiment(folder: Folder) -> Folder | None:
    """Return the experiment that holds a trial's folder, a checkpoint or a file in one of them."""
    for _ in range(3):
        folder = folder.parent
        if folder.root.strip("/") and _is_readable_experiment(folder):
            return folder
    return None


def find_experiment(path: str | os.PathLike[str], filesystem: FileSystem | None = None) -> Folder:
    """Return the experiment's folder at `path`, or raise `ExperimentNotFound` naming those nearby."""
    folder = Folder.at(path, filesystem)
    try:
        if is_experiment(folder):
            return folder
        exists = folder.exists()
    except OSError as error:
        raise ResumeError(f"Cannot read {folder}: {error}. Check the path and your access to it.") from None

    if outer := enclosing_experiment(folder):
        raise ExperimentNotFound(f"{folder} is not an experiment's folder, but inside one. Pass {outer}.")

    fault = "is not an experiment's folder" if exists else "does not exist"
    nearby = _experiments_in(folder) if exists else []
    if not nearby and folder.parent.root.strip("/"):
        nearby = _experiments_in(folder.parent)
    if not nearby:
        raise ExperimentNotFound(f"{folder} {fault}. Pass the folder <storage_path>/<name> of the run.")
    hint = "" if exists else did_you_mean(folder.name, [other.name for other in nearby])
    raise ExperimentNotFound(listed(f"{folder} {fault}.{hint} Pass one of these:", nearby, _MOST_NAMED))


def find_record(path: str, launch: int | None = None) -> Record:
    """Return the record of the experiment at `path`, or raise a `ResumeError` if it has none."""
    experiment = find_experiment(path)
    if record := Record.read(experiment, launch):
        return record
    raise ResumeError(
        f"{experiment} has no record, so its source is unknown. "
        "RegistryCallback records it at a launch, and a resume does from then on."
    )


def _is_readable_experiment(folder: Folder) -> bool:
    try:
        return is_experiment(folder)
    except OSError:
        return False
