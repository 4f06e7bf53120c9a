"""Work out, from Tune's own files, how an experiment without a record was launched."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler, create_scheduler
from ray.tune.search import SearchAlgorithm

from tune_resume._experiment.tune_state import TuneState, is_saved_state, session_of
from tune_resume._ray import saved, search, space, stoppers
from tune_resume._ray.trials import unresolved_config
from tune_resume._ray.tuner import TunerFile
from tune_resume._record.folder import Folder
from tune_resume.errors import DamagedRecord, ResumeError

_FROM_SPEC = (
    *("checkpoint_config", "max_failures", "export_formats", "trial_name_creator", "trial_dirname_creator"),
    *("num_samples", "resources_per_trial"),
)


def saved_search(
    folder: Folder, state: TuneState, search_alg: SearchAlgorithm
) -> tuple[SearchAlgorithm, dict[str, Any] | None]:
    """Return the search as Tune saved it with this state, and the experiment's spec if that is there too."""
    names = [name for name in folder.names() if is_saved_state(name) and session_of(state.name) in name]
    with tempfile.TemporaryDirectory() as local:
        for name in names:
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


def reconstruct_launch(
    folder: Folder, state: TuneState, trials: Sequence[Trial], tuner: TunerFile | None, param_space: object
) -> tuple[dict[str, object], list[str]]:
    """Return the launch's arguments, as far as the files tell, and notes on what they do not."""
    config, run_config = (tuner.tune_config, tuner.run_config) if tuner else (None, None)
    (stopper, settings), first, notes = saved.stopper_and_settings(state.controller), trials[0], []
    given = search.as_tune_builds(config and config.search_alg, config and config.max_concurrent_trials)
    search_alg, spec = saved_search(folder, state, given)
    if spec is None:
        notes.append(
            "Tune's files do not hold this experiment's search, "
            "so its trials resume and no new ones are made."
        )
    scheduler = config and config.scheduler
    scheduler = (create_scheduler(scheduler) if isinstance(scheduler, str) else scheduler) or FIFOScheduler()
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
        **{name: spec[name] for name in _FROM_SPEC if spec},
        **{name: getattr(run_config, name) for name in ("verbose", "sync_config") if run_config},
    }
    if param_space is None and spec:
        remaining = search.count_trials(search_alg, spec["config"], spec["num_samples"]) - len(trials)
        param_space = _rebuilt_space(spec["config"], trials, remaining)
    stop = first.stopping_criterion or (run_config.stop if run_config else stoppers.rules_in(stopper) or None)
    arguments = {"param_space": param_space or {}, "stop": stop, "settings": settings}
    return arguments | {"searcher": search_alg, "scheduler": scheduler}, notes


def _rebuilt_space(config: object, trials: Sequence[Trial], remaining: int) -> object:
    """Fill the space, which Tune saves without its objects, with those that the trials use."""
    slots = (slot for trial in trials for slot in space.object_slots(unresolved_config(trial), trial.config))
    objects = {name: holder[key] for holder, key, name in slots}

    def value_of(name: str) -> object:
        if name not in objects and remaining > 0:
            raise ResumeError(
                f"{remaining} trials are still to be made, and param_space has objects or sample_from "
                "functions that Tune did not save. Pass it again: safe_restore(path, param_space=...)."
            )
        return objects.get(name)

    return space.filled(config, value_of)
