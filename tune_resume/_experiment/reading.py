"""Reads an experiment's folder, and decides whether to believe the journal or Tune's own state."""

from tune_resume._checkpoints.names import index_of
from tune_resume._experiment.catch_up import catch_up
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.summary import read_journal
from tune_resume._experiment.tune_state import TuneState, TuneTrial, is_state_file
from tune_resume._record.events import TERMINATED
from tune_resume._record.folder import Folder, malformed_as_damage, storage_errors
from tune_resume._record.record import RECORD, Record
from tune_resume.errors import DamagedRecord, ResumeError

_TUNES_FILES = (".json", ".pkl", ".txt", "_marker")  # beside the trials' folders


def read_experiment(folder: Folder, launch: int | None = None, *, verify: bool = True) -> Experiment:
    """Read an experiment without unpickling anything. Raises `ResumeError` if it has no trials to recover.

    Without `verify`, damage to the journal behind its summary is noticed only when a row from there is used,
    and the trials' folders are looked at only if the journal has gaps.
    """
    with storage_errors(folder), malformed_as_damage(folder):
        record = Record.read(folder, launch)
        names = folder.names()
        if not record:
            return _unrecorded(folder, names)
        experiment = read_journal(record, verify=verify)
        _compare_with_tunes_state(experiment, names)
        if not experiment.tune_state and (verify or experiment.lost_entries):
            catch_up(experiment)
        return experiment


def _compare_with_tunes_state(experiment: Experiment, names: list[str]) -> None:
    """Set `experiment.tune_state` if Tune's state knows more than the journal, and note any damage.

    Tune's state matters only if the journal is not whole, or if Ray has run without the callback since.
    """
    record = experiment.record
    notes = experiment.notes
    if lost := experiment.lost_entries:
        notes.append(f"{lost} entries of the journal in {record.journal} are damaged or missing.")
    is_whole = experiment.trials and not lost
    strays = _unknown_trial_folders(experiment, names)

    # Choose the state files that are worth reading.
    ours = {attempt.state_file for attempt in record.attempts}
    files = [name for name in names if is_state_file(name) and name not in record.latest.superseded]
    if not ours.issuperset(files):
        of_other_launches = {attempt.state_file for other in record.others() for attempt in other.attempts}
        files = [name for name in files if name in ours or name not in of_other_launches]
    if is_whole and not strays:
        files = [name for name in files if name not in ours]

    saved, unreadable = TuneState.newest(experiment.folder, files)
    if saved:
        in_doubt = saved.trials
        if is_whole and saved.name in ours:
            in_doubt = [trial for trial in in_doubt if trial.folder in strays]
        if saved.name not in ours and not any(trial.id in experiment.trials for trial in saved.trials):
            notes.append(
                f"{saved.name} is from another experiment, launched into this folder without "
                "RegistryCallback. The recorded one resumes."
            )
        elif any(_is_ahead(trial, experiment) for trial in in_doubt):
            notes.append(
                f"Tune's own {saved.name} knows more than the journal, so the trials are taken from it."
            )
            experiment.tune_state = saved
            return

    if strays:
        notes.append(
            f"Neither the journal nor Tune's state knows the trials in {', '.join(strays)}, as in a copy "
            "of a running experiment. Those folders stay as they are, and new trials take their place."
        )
    if not experiment.in_order() and (unreadable or experiment.trials or lost):
        raise DamagedRecord(
            f"The trials of {experiment.folder} cannot be recovered: the journal in {record.journal} is "
            "damaged, and Tune has no readable state. Copy either from a backup, or launch under a new name."
        )


def _unknown_trial_folders(experiment: Experiment, names: list[str]) -> list[str]:
    """Return the folders with checkpoints that belong to no journaled trial."""
    record = experiment.record
    if record.other_launches or record.attempts[0].superseded:  # then they are another experiment's
        return []
    lender = experiment.origin.get("checkpoint", "").partition("/")[0]  # under PBT, another trial's folder
    known = {RECORD, lender, *(trial.folder for trial in experiment.trials.values())}

    found = []
    for name in names:
        if name in known or name.endswith(_TUNES_FILES):
            continue
        inside = (experiment.folder / name).names()
        if any(index_of(entry) >= 0 for entry in inside):
            is_trial = "params.json" in inside or name.startswith(f"{record.latest.run.trainable}_")
            is_users_backup = any(trial_id in name for trial_id in experiment.trials)
            if is_trial and not is_users_backup:
                found.append(name)
    return found


def _is_ahead(saved: TuneTrial, experiment: Experiment) -> bool:
    """Tell whether Tune's state knows more of a trial than the journal does."""
    known = experiment.trials.get(saved.id)
    if known is None or not known.points:
        return True
    has_ended_since = saved.status == TERMINATED and known.status != TERMINATED
    return saved.iteration > known.iteration or has_ended_since


def _unrecorded(folder: Folder, names: list[str]) -> Experiment:
    """Return an experiment that has only Tune's own state."""
    saved, unreadable = TuneState.newest(folder, names)
    if saved:
        notes = [f"{name} is damaged, so {saved.name} is used, which may be older." for name in unreadable]
        return Experiment(Record.new(folder), notes=notes, tune_state=saved)
    if unreadable:
        raise DamagedRecord(
            f"The trials of {folder} cannot be recovered: {', '.join(unreadable)} is cut short or damaged, "
            "and the experiment has no record. Its checkpoints are untouched: "
            "load them with load_algorithm(), or copy the file from a backup."
        )
    raise ResumeError(
        f"{folder} has nothing to resume: it stopped before it was recorded and before Tune saved any trial. "
        "Launch it again."
    )
