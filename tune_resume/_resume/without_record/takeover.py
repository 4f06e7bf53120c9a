"""Resume from Tune's own state: an experiment without a record, or one whose journal is behind."""

import json
import pickle
from collections.abc import Iterator

from tune_resume._common.wording import option
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.tune_state import TuneState
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._pickles.store import PickleStore, cannot_load
from tune_resume._ray import contract, job, saved, search, space
from tune_resume._ray.trials import from_tunes_state, unresolved_config
from tune_resume._ray.tuner import TunerFile
from tune_resume._resume.without_record import adoption
from tune_resume._run.arguments import RunArguments
from tune_resume._run.recording.baseline import store_baseline
from tune_resume._worker import names
from tune_resume.errors import MissingRegistration, ResumeError


def take_over(
    experiment: Experiment, state: TuneState, store: PickleStore, parts: dict[str, object]
) -> tuple[dict[str, object], str, list[str]]:
    """Make Tune's trials the experiment's. Returns the completed `parts`, the baseline's hash and notes."""
    contract.require("takeover")
    if saved.holds_object_references(state.trials[0].pickled[0]):
        if "param_space" not in parts:
            raise ResumeError(
                "param_space held object references, which died with their cluster. "
                "Pass it again: safe_restore(path, param_space=...)."
            )
        job.start_ray()  # Tune's state cannot be read without it
    folder, notes = experiment.folder, list[str]()
    tuner_file = None if experiment.latest else folder.read("tuner.pkl")
    try:
        trials, tuner = [from_tunes_state(*trial.pickled) for trial in state.trials], _if_whole(tuner_file)
    except Exception as error:
        trainable = parts.get("trainable", experiment.trainable)
        faults = dict.fromkeys(_everything_missing(state, tuner_file, trainable, str(folder)))
        raise (MissingRegistration(*faults) if faults else cannot_load(state.name, error)) from error
    if tuner and (keys := tuner.other_keys(parts.get("param_space"))):
        raise ResumeError(
            f"param_space has other keys than the launch's: {', '.join(keys)}. "
            f"Pass the same one, or change values with {option('config')}."
        )
    learned: dict[str, object] = {}
    if not experiment.latest:
        learned, notes = adoption.reconstruct_launch(folder, state, trials, tuner, parts.get("param_space"))
        learned |= {"trainable": experiment.trainable} | ({"tuner": tuner_file} if tuner else {})
        learned = {name: value for name, value in learned.items() if name not in parts}
    elif search.suggests(parts["searcher"]):
        learned["searcher"] = adoption.saved_search(folder, state, parts["searcher"])[0]
    for name, value in learned.items():
        store.put(name, value)
    arguments = RunArguments.of(parts | learned)
    configs = ConfigPickler(space.resolvers_of(arguments.param_space), store.blobs)
    for trial in trials:  # they get the objects of the space as it is now
        for holder, key, name in space.object_slots(unresolved_config(trial), trial.config):
            holder[key] = configs.objects.get(name, holder[key])
    baseline = store_baseline(experiment, trials, configs, arguments.scheduler, look_ahead=True)
    return parts | learned, baseline, notes


def _if_whole(tuner_file: bytes | None) -> TunerFile | None:
    try:
        return TunerFile(tuner_file or b"")
    except (EOFError, pickle.UnpicklingError):
        return None


def _everything_missing(
    state: TuneState, tuner_file: bytes | None, trainable: object, folder: str
) -> Iterator[str]:
    for trial in state.trials:
        faults: list[Exception] = []
        saved.decode([json.loads(text) for text in trial.pickled], faults)
        yield from (str(cannot_load("An object in the trials' configs", fault)) for fault in faults)
    try:
        _if_whole(tuner_file)
    except Exception as fault:
        yield str(cannot_load("A callback, searcher or scheduler in tuner.pkl", fault))
    configs = {f"Trial {trial.folder or trial.id}": saved.decode(trial.config, []) for trial in state.trials}
    yield from names.missing_at_resume(trainable, configs, folder).values()
