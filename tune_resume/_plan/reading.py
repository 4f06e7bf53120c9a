"""Read an experiment's folder, and decide whose account of the trials to believe."""

from __future__ import annotations

from dataclasses import dataclass

from tune_resume._plan.experiment import TERMINATED, State
from tune_resume._plan.plan import index_of
from tune_resume._plan.tune_state import RayState, is_state_file
from tune_resume._record.folder import Folder, malformed_as_damage, storage_errors
from tune_resume._record.record import RECORD, Record
from tune_resume.errors import DamagedRecord, ResumeError

_FILES = (".json", ".pkl", ".txt", "_marker")  # Tune's, beside the trials' folders


@dataclass(frozen=True)
class Survey:
    experiment: Folder
    record: Record | None
    state: State
    ray_state: RayState | None  # set when the trials must be taken from it, and not from the journal
    notes: tuple[str, ...] = ()


def survey(experiment: Folder) -> Survey:
    with storage_errors(experiment), malformed_as_damage(experiment):
        return _read(experiment)


def _read(experiment: Folder) -> Survey:
    record, names = Record.read(experiment), experiment.names()
    if record is None:
        return _unrecorded(experiment, names)
    state = State.read(record)
    notes = [text for attempt, text in state.notes if attempt == record.latest.number]
    if state.lost_entries:
        notes.append(
            f"{state.lost_entries} entries of the journal in {record.journal} are damaged or missing."
        )
    # Tune's state matters only if the journal is not whole, or if Ray has run without us since.
    ours = {attempt.state_file for attempt in record.attempts} | set(record.latest.superseded)
    strays = _unknown_trial_folders(experiment, names, record, state)
    is_whole = bool(state.trials) and not state.lost_entries
    candidates = [name for name in names if is_state_file(name) and name not in record.latest.superseded]
    ray_state, unreadable = RayState.newest(
        experiment, [n for n in candidates if strays or not is_whole or n not in ours]
    )
    if (
        ray_state
        and ray_state.name not in ours
        and state.trials.keys().isdisjoint(t.id for t in ray_state.trials)
    ):
        notes.append(
            f"{ray_state.name} is from another experiment, "
            "launched into this folder without RegistryCallback. "
            "The recorded one resumes."
        )
    elif ray_state and _is_ahead(
        ray_state, state, only=strays if is_whole and ray_state.name in ours else None
    ):
        notes.append(
            f"Tune's own {ray_state.name} knows more than the journal, so the trials are taken from it."
        )
        return Survey(experiment, record, state, ray_state, tuple(notes))
    if strays:
        notes.append(
            f"Neither the journal nor Tune's state knows the trials in {', '.join(strays)}, as in a copy "
            "of a running experiment. Those folders stay as they are, and new trials take their place."
        )
    if not state.in_order() and (unreadable or state.trials or state.lost_entries):
        raise DamagedRecord(
            f"The trials of {experiment} cannot be recovered: the journal in {record.journal} is damaged, "
            "and Tune has no readable state. Copy either from a backup, or launch under a new name."
        )
    return Survey(experiment, record, state, None, tuple(notes))


def _unknown_trial_folders(experiment: Folder, names: list[str], record: Record, state: State) -> list[str]:
    """Those with checkpoints. Where the folder was launched into again, they are the earlier experiment's."""
    if record.generation > 1 or record.attempts[0].superseded:
        return []
    unknown = sorted(set(names) - {RECORD, *(trial.folder for trial in state.trials.values())})
    listings = {name: (experiment / name).names() for name in unknown if not name.endswith(_FILES)}
    return [
        name
        for name, inside in listings.items()
        if any(index_of(entry) >= 0 for entry in inside)
        and ("params.json" in inside or name.startswith(f"{record.latest.trainable}_"))
        and not any(trial_id in name for trial_id in state.trials)  # a backup that the user has made
    ]


def _unrecorded(experiment: Folder, names: list[str]) -> Survey:
    ray_state, unreadable = RayState.newest(experiment, names)
    if ray_state:
        notes = [
            f"{name} is damaged, so {ray_state.name} is used, which may be older." for name in unreadable
        ]
        return Survey(experiment, None, State(), ray_state, tuple(notes))
    if unreadable:
        raise DamagedRecord(
            f"The trials of {experiment} cannot be recovered: "
            f"{', '.join(unreadable)} is cut short or damaged, "
            "and the experiment has no record. Its checkpoints are untouched: "
            "load them with load_algorithm(), "
            "or copy the file from a backup."
        )
    raise NeverStarted(
        f"{experiment} has nothing to resume: "
        "it stopped before it was recorded and before Tune saved any trial. "
        "Launch it again."
    )


class NeverStarted(ResumeError):
    """Neither we nor Tune saved anything."""


def _is_ahead(ray_state: RayState, state: State, only: list[str] | None) -> bool:
    """`only` narrows it to the trials in those folders."""

    def knows_more(trial_id: str, status: str, iteration: int) -> bool:
        known = state.trials.get(trial_id)
        if known is None or not known.points:
            return True
        return iteration > known.iteration or status == TERMINATED != known.status

    trials = (trial for trial in ray_state.trials if only is None or trial.folder in only)
    return any(knows_more(trial.id, trial.status, trial.iteration) for trial in trials)
