"""Resume from Tune's own files, where an experiment has no record or its journal is behind them.

Tune's trials become a baseline in the record, so the rest of the resume runs as for any other experiment.
Without a record, the arguments of the launch are worked out from the same files.
"""

import json
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, create_scheduler
from ray.tune.search import SearchAlgorithm

from tune_resume._common.wording import option
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.tune_state import TuneState, is_saved_state, session_of
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._pickles.store import PickleStore, cannot_load
from tune_resume._ray import contract, job, saved, search, space, stoppers
from tune_resume._ray.trials import from_tunes_state, unresolved_config
from tune_resume._ray.tuner import TunerFile
from tune_resume._record.folder import Folder
from tune_resume._run.arguments import RunArguments
from tune_resume._run.recording.baseline import store_baseline
from tune_resume._worker import names
from tune_resume.errors import DamagedRecord, MissingRegistration, ResumeError

_FROM_SPEC = (
    "checkpoint_config",
    "max_failures",
    "export_formats",
    "trial_name_creator",
    "trial_dirname_creator",
    "num_samples",
    "resources_per_trial",
)


def take_over(
    experiment: Experiment, state: TuneState, store: PickleStore, parts: dict[str, object]
) -> tuple[dict[str, object], str, list[str]]:
    """Make Tune's trials the experiment's. Returns the completed `parts`, the baseline's digest and notes."""
    contract.require("takeover")
    if saved.holds_object_references(state.trials[0].pickled[0]):
        if "param_space" not in parts:
            raise ResumeError(
                "param_space held object references, which died with their cluster. "
                "Pass it again: safe_restore(path, param_space=...)."
            )
        job.start_ray()  # Tune's state cannot be read without it

    folder = experiment.folder
    tuner_file = None if experiment.latest else folder.read("tuner.pkl")
    try:
        trials = [from_tunes_state(*trial.pickled) for trial in state.trials]
        tuner = _load_tuner(tuner_file)
    except Exception as error:
        trainable = parts.get("trainable", experiment.trainable)
        faults = dict.fromkeys(_everything_missing(state, tuner_file, trainable, str(folder)))
        if faults:
            raise MissingRegistration(*faults) from error
        raise cannot_load(state.name, error) from error
    if tuner and (keys := tuner.other_keys(parts.get("param_space"))):
        raise ResumeError(
            f"param_space has other keys than the launch's: {', '.join(keys)}. "
            f"Pass the same one, or change values with {option('config')}."
        )

    learned: dict[str, object] = {}
    notes: list[str] = []
    if not experiment.latest:
        learned, notes = _reconstruct_launch(folder, state, trials, tuner, parts.get("param_space"))
        learned["trainable"] = experiment.trainable
        if tuner:
            learned["tuner"] = tuner_file
        learned = {name: value for name, value in learned.items() if name not in parts}
    elif search.suggests(parts["searcher"]):
        learned["searcher"] = _saved_search(folder, state, parts["searcher"])[0]
    for name, value in learned.items():
        store.put(name, value)

    parts = parts | learned
    arguments = RunArguments.of(parts)
    configs = ConfigPickler.for_space(arguments.param_space, store.blobs)
    for trial in trials:  # they get the objects of the space as it is now
        for holder, key, name in space.object_slots(unresolved_config(trial), trial.config):
            holder[key] = configs.objects.get(name, holder[key])
    baseline = store_baseline(experiment, trials, configs, arguments.scheduler, look_ahead=True)
    return parts, baseline, notes


def _load_tuner(tuner_file: bytes | None) -> TunerFile | None:
    """Return the contents of `tuner.pkl`, or None if the file is missing or torn."""
    try:
        return TunerFile(tuner_file or b"")
    except (EOFError, pickle.UnpicklingError):
        return None


def _everything_missing(
    state: TuneState, tuner_file: bytes | None, trainable: object, folder: str
) -> Iterator[str]:
    """Yield a message for each object and each name that Tune's files need, and this process lacks."""
    for trial in state.trials:
        faults: list[Exception] = []
        saved.decode([json.loads(text) for text in trial.pickled], faults)
        for fault in faults:
            yield str(cannot_load("An object in the trials' configs", fault))
    try:
        _load_tuner(tuner_file)
    except Exception as error:
        yield str(cannot_load("A callback, searcher or scheduler in tuner.pkl", error))
    configs = {f"Trial {trial.folder or trial.id}": saved.decode(trial.config, []) for trial in state.trials}
    yield from names.missing_at_resume(trainable, configs, folder).values()


def _saved_search(
    folder: Folder, state: TuneState, search_alg: SearchAlgorithm
) -> tuple[SearchAlgorithm, dict[str, Any] | None]:
    """Return the search as Tune saved it with this state, and the experiment's spec if that is there too."""
    with tempfile.TemporaryDirectory() as local:
        for name in folder.names():
            if is_saved_state(name) and session_of(state.name) in name:
                Path(local, name).write_bytes(folder.read(name) or b"")
        try:
            spec = search.load_saved(search_alg, local)
        except (ImportError, AttributeError):
            raise
        except Exception as error:
            if search.suggests(search_alg):
                raise DamagedRecord(
                    f"The searcher's state of {session_of(state.name)} in {folder} is missing or "
                    f"damaged ({error!r}). Copy it from a backup."
                ) from error
            return search_alg, None
    return search.pristine(search_alg), spec


def _reconstruct_launch(
    folder: Folder, state: TuneState, trials: Sequence[Trial], tuner: TunerFile | None, param_space: object
) -> tuple[dict[str, object], list[str]]:
    """Return the launch's arguments, as far as the files tell, and notes on what they do not."""
    config = tuner.tune_config if tuner else None
    first = trials[0]
    stopper, settings = saved.stopper_and_settings(state.controller)
    notes = []

    given = search.as_tune_builds(config and config.search_alg, config and config.max_concurrent_trials)
    search_alg, spec = _saved_search(folder, state, given)
    if spec is None:
        notes.append(
            "Tune's files do not hold this experiment's search, "
            "so its trials resume and no new ones are made."
        )

    scheduler = (config and config.scheduler) or FIFOScheduler()
    if isinstance(scheduler, str):
        scheduler = create_scheduler(scheduler)
    if config:
        scheduler.set_search_properties(config.metric, config.mode)
    else:
        notes.append(
            "Without a readable tuner.pkl, "
            "any scheduler and callbacks of the launch are unknown and not used."
        )

    budget_s = stoppers.budget_left_s(stopper)
    settings |= {
        "mode": config and config.mode,
        "time_budget_s": None if budget_s is None else max(budget_s, 1e-3),
        "checkpoint_config": first.run_metadata.checkpoint_manager.checkpoint_config,
        "max_failures": first.max_failures,
        "log_to_file": tuple(first.log_to_file) if any(first.log_to_file) else False,
        "num_samples": 0,
    }
    if spec:
        settings |= {name: spec[name] for name in _FROM_SPEC}
    if tuner:
        settings |= {"verbose": tuner.run_config.verbose, "sync_config": tuner.run_config.sync_config}

    if param_space is None and spec:
        remaining = search.count_trials(search_alg, spec["config"], spec["num_samples"]) - len(trials)
        param_space = _rebuilt_space(spec["config"], trials, remaining)
    stop = first.stopping_criterion
    if not stop:
        stop = tuner.run_config.stop if tuner else stoppers.rules_in(stopper) or None
    arguments = {
        "param_space": param_space or {},
        "stop": stop,
        "settings": settings,
        "searcher": search_alg,
        "scheduler": scheduler,
    }
    return arguments, notes


def _rebuilt_space(config: object, trials: Sequence[Trial], remaining: int) -> object:
    """Fill the space, which Tune saves without its objects, with those that the trials use."""
    objects = {}
    for trial in trials:
        for holder, key, name in space.object_slots(unresolved_config(trial), trial.config):
            objects[name] = holder[key]

    def value_of(name: str) -> object:
        if name not in objects and remaining > 0:
            raise ResumeError(
                f"{remaining} trials are still to be made, and param_space has objects or sample_from "
                "functions that Tune did not save. Pass it again: safe_restore(path, param_space=...)."
            )
        return objects.get(name)

    return space.filled(config, value_of)
