"""Finds which launch a trial's folder belongs to, in a folder that was launched into more than once."""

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
        owners |= dict.fromkeys(_folders_in_place(experiment), experiment.record)
    return owners


def launch_of_trial(experiment: Folder, trial_folder: str) -> int | None:
    """Return the launch whose files lie in a trial's folder, unless that is the one that ran last."""
    record = Record.read(experiment)
    if not record or not record.other_launches:
        return None
    owner = owners_of_folders(record).get(trial_folder)
    own = _folders_in_place(read_journal(record))
    return owner.generation if owner and trial_folder not in own else None


def _folders_in_place(experiment: Experiment) -> set[str]:
    return {trial.folder for trial in experiment.in_order()} - set(experiment.record.displaced.names())
