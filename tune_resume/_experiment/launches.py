"""A folder that was launched into again holds several experiments. These find what belongs to which."""

import contextlib
from collections.abc import Iterator

from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.summary import read_journal
from tune_resume._record.folder import Folder, malformed_as_damage
from tune_resume._record.record import Record
from tune_resume.errors import DamagedRecord


def other_experiments(record: Record) -> Iterator[Experiment]:
    """Yield what the journals of the folder's other launches add up to, as far as they can be read."""
    for other in record.others():
        with contextlib.suppress(DamagedRecord), malformed_as_damage(other.journal):
            yield read_journal(other)


def owners_of_folders(record: Record) -> dict[str, Record]:
    """Return the other launch whose files lie in each trial's folder."""
    owners: dict[str, Record] = {}
    for experiment in other_experiments(record):
        folders = {trial.folder for trial in experiment.in_order()}
        owners |= dict.fromkeys(folders - set(experiment.record.displaced.names()), experiment.record)
    return owners


def launch_of_trial(experiment: Folder, trial_folder: str) -> int | None:
    """Return the launch whose files lie in a trial's folder, unless that is the one that ran last."""
    record = Record.read(experiment)
    if not record or not record.other_launches:
        return None
    owner = owners_of_folders(record).get(trial_folder)
    own = {trial.folder for trial in read_journal(record).in_order()} - set(record.displaced.names())
    return owner.generation if owner and trial_folder not in own else None
