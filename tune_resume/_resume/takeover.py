"""Resume from Tune's own state: an experiment without a record, or one whose journal is behind."""

from __future__ import annotations

import json
import pickle
from collections.abc import Iterator
from typing import Any

from tune_resume._pickles.store import PickleStore, cannot_load
from tune_resume._plan.reading import Survey
from tune_resume._plan.tune_state import RayState
from tune_resume._ray import search
from tune_resume._ray.support import start_ray
from tune_resume._record.journal import Fact
from tune_resume._resume import adoption
from tune_resume._run import space
from tune_resume._run import trial_events as facts
from tune_resume._run.baseline import baseline
from tune_resume._worker import names as _names
from tune_resume.errors import MissingRegistration, ResumeError


def take_over(
    found: Survey, saved: RayState, parts: PickleStore, arguments: dict[str, Any], notes: list[str]
) -> list[Fact]:
    """Complete `arguments` and `parts` from Tune's files, and return the trials as facts."""
    is_unrecorded = found.record is None
    if adoption.holds_object_references(saved):
        if "param_space" not in arguments:
            raise ResumeError(
                "param_space held object references, which died with their cluster. "
                "Pass it again: safe_restore(path, param_space=...)."
            )
        start_ray()  # Tune's state cannot be read without it
    learned: dict[str, Any] = {"trainable": saved.trials[0].trainable} if "trainable" not in arguments else {}
    tuner_file = found.experiment.read("tuner.pkl") if is_unrecorded else None
    try:
        trials, tuner_file = adoption.load_trials(saved), _if_whole(tuner_file)
    except Exception as error:
        faults = _everything_missing(
            saved, tuner_file, (arguments | learned)["trainable"], str(found.experiment)
        )
        raise (
            MissingRegistration(*dict.fromkeys(faults)) if faults else cannot_load(saved.name, error)
        ) from error
    if is_unrecorded:
        launch = adoption.reconstruct_launch(
            found.experiment, saved, trials, tuner_file, arguments.get("param_space")
        )
        learned |= {name: value for name, value in launch.arguments.items() if name not in arguments}
        learned |= {"tuner": tuner_file} if tuner_file else {}
        notes += launch.notes
    elif search.suggests(arguments["searcher"]):
        learned["searcher"] = adoption.saved_search(found.experiment, saved, arguments["searcher"])[0]
    for name, value in learned.items():
        parts.put(name, value)
    arguments.update(learned)
    configs = facts.Configs(space.resolvers_of(arguments["param_space"]), parts.blobs)
    adoption.refresh_objects(trials, configs)
    return baseline(trials, found.experiment, configs, arguments["scheduler"], found.state, look_ahead=True)


def _if_whole(tuner_file: bytes | None) -> bytes | None:
    try:
        pickle.loads(tuner_file or b"")
    except (EOFError, pickle.UnpicklingError):
        return None
    return tuner_file


def _everything_missing(
    saved: RayState, tuner_file: bytes | None, trainable: Any, experiment: str
) -> list[str]:
    def classes() -> Iterator[str]:
        for trial in saved.trials:
            faults: list[Exception] = []
            adoption.decode([json.loads(text) for text in trial.pickled], faults)
            yield from (str(cannot_load("An object in the trials' configs", fault)) for fault in faults)
        try:
            _if_whole(tuner_file)
        except Exception as fault:
            yield str(cannot_load("A callback, searcher or scheduler in tuner.pkl", fault))

    configs = {
        f"Trial {trial.folder or trial.id}": adoption.decode(trial.config, []) for trial in saved.trials
    }
    return [*classes(), *_names.missing_at_resume(trainable, configs, experiment).values()]
