"""Read an experiment's folder, and decide whether to believe the journal or Tune's own state."""

from tune_resume._checkpoints.names import index_of
from tune_resume._experiment.catch_up import catch_up
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.summary import read_journal
from tune_resume._experiment.tune_state import TuneState, TuneTrial, is_state_file
from tune_resume._record.events import TERMINATED
from tune_resume._record.folder import Folder, malformed_as_damage, storage_errors
from tune_resume._record.record import RECORD, Record
from tune_resume.errors import DamagedRecord, ResumeError

_FILES = (".json", ".pkl", ".txt", "_marker")  # Tune's, beside the trials' folders


def read_experiment(folder: Folder, launch: int | None = None, *, verify: bool = True) -> Experiment:
    """Read an experiment without unpickling anything. Raises `ResumeError` if it has no trials to recover.

    Without `verify`, damage to the journal behind its summary is noticed only when a row from there is used,
    and the trials' folders are looked at only if the journal has gaps.
    """
    with storage_errors(folder), malformed_as_damage(folder):
        record, names = Record.read(folder, launch), folder.names()
        if not record:
            return _unrecorded(folder, names)
        experiment = _recorded(read_journal(record, verify=verify), names)
        if not experiment.tune_state and (verify or experiment.lost_entries):
            catch_up(experiment)
        return experiment


def _recorded(experiment: Experiment, names: list[str]) -> Experiment:
    record, notes = experiment.record, experiment.notes
    if lost := experiment.lost_entries:
        notes.append(f"{lost} entries of the journal in {record.journal} are damaged or missing.")
    # Tune's state matters only if the journal is not whole, or if Ray has run without us since.
    ours = {attempt.state_file for attempt in record.attempts} | set(record.latest.superseded)
    strays = _unknown_trial_folders(experiment, names)
    is_whole = bool(experiment.trials) and not lost
    candidates = [name for name in names if is_state_file(name) and name not in record.latest.superseded]
    if not ours.issuperset(candidates):
        theirs = {attempt.state_file for other in record.others() for attempt in other.attempts}
        candidates = [name for name in candidates if name in ours or name not in theirs]
    saved, unreadable = TuneState.newest(
        experiment.folder, [name for name in candidates if strays or not is_whole or name not in ours]
    )
    if saved and saved.name not in ours and experiment.trials.keys().isdisjoint(t.id for t in saved.trials):
        notes.append(
            f"{saved.name} is from another experiment, launched into this folder without RegistryCallback. "
            "The recorded one resumes."
        )
    elif saved and any(
        _is_ahead(trial, experiment)
        for trial in saved.trials
        if trial.folder in strays or not is_whole or saved.name not in ours
    ):
        notes.append(f"Tune's own {saved.name} knows more than the journal, so the trials are taken from it.")
        experiment.tune_state = saved
        return experiment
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
    return experiment


def _unknown_trial_folders(experiment: Experiment, names: list[str]) -> list[str]:
    """Return the folders with checkpoints that belong to no journaled trial."""
    record, trials = experiment.record, experiment.trials
    if record.other_launches or record.attempts[0].superseded:  # then they are another experiment's
        return []
    lender = experiment.origin.get("checkpoint", "").partition("/")[0]  # under PBT, another trial's folder
    unknown = sorted(set(names) - {RECORD, lender, *(trial.folder for trial in trials.values())})
    listings = {name: (experiment.folder / name).names() for name in unknown if not name.endswith(_FILES)}
    return [
        name
        for name, inside in listings.items()
        if any(index_of(entry) >= 0 for entry in inside)
        and ("params.json" in inside or name.startswith(f"{record.latest.run.trainable}_"))
        and not any(trial_id in name for trial_id in trials)  # a backup that the user has made
    ]


def _is_ahead(saved: TuneTrial, experiment: Experiment) -> bool:
    known = experiment.trials.get(saved.id)
    if known is None or not known.points:
        return True
    return saved.iteration > known.iteration or saved.status == TERMINATED != known.status


def _unrecorded(folder: Folder, names: list[str]) -> Experiment:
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
