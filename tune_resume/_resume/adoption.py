"""Read Tune's own saved state: its trials, its search and `tuner.pkl`."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, create_scheduler

from tune_resume._plan.tune_state import RayState, is_saved_state, session_of
from tune_resume._ray import search, stoppers
from tune_resume._record.folder import Folder
from tune_resume._run import space
from tune_resume._run import trial_events as facts
from tune_resume.errors import DamagedRecord, ResumeError

_PICKLE = "CLOUDPICKLE_FALLBACK"
_SPEC_SETTINGS = (
    "checkpoint_config",
    "max_failures",
    "export_formats",
    "trial_name_creator",
    "trial_dirname_creator",
    "num_samples",
    "resources_per_trial",
)


def decode(value: Any, faults: list[Exception] | None = None) -> Any:
    """A part of Tune's state with its pickles loaded. With `faults`, those that fail are noted there."""
    if isinstance(value, list):
        return [decode(item, faults) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("_type") != _PICKLE:
        return {key: decode(item, faults) for key, item in value.items()}
    try:
        return pickle.loads(bytes.fromhex(value["value"]))
    except Exception as error:
        if faults is None:
            raise
        faults.append(error)
        return None


def holds_object_references(state: RayState) -> bool:
    return b"object_ref_deserializer".hex() in state.trials[0].pickled[0]


def load_trials(state: RayState) -> list[Any]:
    trials = []
    for saved in state.trials:
        trial = Trial.from_json_state(saved.pickled[0], stub=True)
        trial.restore_run_metadata(saved.pickled[1])
        trials.append(trial)
    return trials


def refresh_objects(trials: Sequence[Any], configs: facts.Configs) -> None:
    for trial in trials:
        for holder, key, name in space.object_slots(trial._Trial__unresolved_config, trial.config):
            holder[key] = configs.objects.get(name, holder[key])


def saved_search(experiment: Folder, state: RayState, search_alg: Any) -> tuple[Any, dict[str, Any] | None]:
    """The search as Tune saved it with this state, and the experiment's spec if that is there too."""
    names = [name for name in experiment.names() if is_saved_state(name) and session_of(state.name) in name]
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            Path(folder, name).write_bytes(experiment.read(name) or b"")
        try:
            if search.suggests(search_alg):
                search_alg.restore_from_dir(folder)
                return search.pristine(search_alg), search_alg._experiment.spec
            saved = search.as_tune_builds(None, None)
            saved.restore_from_dir(folder)
        except (ImportError, AttributeError):
            raise
        except Exception as error:
            if search.suggests(search_alg):
                raise DamagedRecord(
                    f"The searcher's state of {session_of(state.name)} in {experiment} is missing or "
                    f"damaged ({error!r}). "
                    "Copy it from a backup."
                ) from error
            return search_alg, None
    search_alg._uuid_prefix = saved._uuid_prefix
    search_alg.max_concurrent = saved.max_concurrent
    return search.pristine(search_alg), saved._iterators[0].unresolved_spec


def tuner_of(data: bytes) -> Any:
    from ray.tune.impl.tuner_internal import TunerInternal

    tuner = TunerInternal.__new__(TunerInternal)
    tuner.__dict__.update(pickle.loads(data))
    return tuner


def callbacks_in(tuner_file: bytes) -> list[Any]:
    return list(tuner_of(tuner_file)._run_config.callbacks or [])


def with_callbacks(tuner_file: bytes, callbacks: list[Any]) -> bytes:
    from ray import cloudpickle

    state = pickle.loads(tuner_file)
    state["_run_config"].callbacks = callbacks
    return bytes(cloudpickle.dumps(state))


@dataclass(frozen=True)
class Launch:
    """The launch of an experiment without a record, as far as Tune's files tell."""

    arguments: dict[str, Any]
    notes: list[str]


def reconstruct_launch(
    experiment: Folder, state: RayState, trials: Sequence[Any], tuner_file: bytes | None, param_space: Any
) -> Launch:
    config = tuner_of(tuner_file)._tune_config if tuner_file else None
    run_config = tuner_of(tuner_file)._run_config if tuner_file else None
    controller, first, notes = decode(state.controller), trials[0], []
    given = search.as_tune_builds(config and config.search_alg, config and config.max_concurrent_trials)
    search_alg, spec = saved_search(experiment, state, given)
    if spec is None:
        notes.append(
            "Tune's files do not hold this experiment's search, "
            "so its trials resume and no new ones are made."
        )
    rules, budget = stoppers.without_budget(controller["_stopper"])
    scheduler = config and config.scheduler
    scheduler = (create_scheduler(scheduler) if isinstance(scheduler, str) else scheduler) or FIFOScheduler()
    if config:
        scheduler.set_search_properties(config.metric, config.mode)
    else:
        notes.append(
            "Without a readable tuner.pkl, any scheduler and callbacks of the launch are unknown and not "
            "used."
        )
    settings = {
        "metric": controller["_metric"],
        "mode": config and config.mode,
        "time_budget_s": budget,
        "fail_fast": controller["_fail_fast"],
        "reuse_actors": controller["_reuse_actors"],
        "checkpoint_config": first.run_metadata.checkpoint_manager.checkpoint_config,
        "max_failures": first.max_failures,
        "log_to_file": tuple(first.log_to_file) if any(first.log_to_file) else False,
        "num_samples": 0,
        **{name: spec[name] for name in _SPEC_SETTINGS if spec},
        **{name: getattr(run_config, name) for name in ("verbose", "sync_config") if run_config},
    }
    if param_space is None:
        remaining = (
            search.count_trials(search_alg, spec["config"], settings["num_samples"]) - len(trials)
            if spec
            else 0
        )
        param_space = _rebuilt_space(spec["config"], trials, remaining) if spec else {}
    arguments = {
        "param_space": param_space,
        "stop": first.stopping_criterion or (run_config.stop if run_config else rules or None),
        "searcher": search_alg,
        "scheduler": scheduler,
        "settings": settings,
    }
    return Launch(arguments, notes)


def _rebuilt_space(config: dict[str, Any], trials: Sequence[Any], remaining: int) -> Any:
    """Tune saves the space without its objects, but the trials have those that they use."""
    slots = (
        slot for trial in trials for slot in space.object_slots(trial._Trial__unresolved_config, trial.config)
    )
    objects = {name: holder[key] for holder, key, name in slots}

    def value_of(name: str) -> Any:
        if name not in objects and remaining > 0:
            raise ResumeError(
                f"{remaining} trials are still to be made, and param_space has objects or sample_from "
                "functions that Tune did not save. Pass it again: safe_restore(path, param_space=...)."
            )
        return objects.get(name)

    return space.filled(config, value_of)
