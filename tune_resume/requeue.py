"""`resume_or_start`: one script for the first launch and every requeue."""

import inspect
import logging
from collections.abc import Mapping
from typing import Any, cast

from ray import tune

from tune_resume._code.invocation import is_run_again
from tune_resume._experiment.locate import has_trials
from tune_resume._ray import contract
from tune_resume._ray.job import refuse_ray_client
from tune_resume._ray.tuner import TunerView
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._resume.request import Script
from tune_resume._run.recording.attempts import made_here
from tune_resume._search import descriptions
from tune_resume.callback import RegistryCallback
from tune_resume.errors import ResumeError
from tune_resume.restore import RestoredTuner, request_of, safe_restore

logger = logging.getLogger(__name__)


def resume_or_start(tuner: tune.Tuner, **restore_options: object) -> tune.Tuner:
    """Start an experiment or resume it, so that one script serves the first job and every requeue.

    If the experiment has finished, `fit()` only returns its results.

    Example:
        ```python
        tuner = tune.Tuner("PPO", param_space=config, run_config=tune.RunConfig(name="exp"))
        resume_or_start(tuner).fit()
        ```

    Args:
        tuner: A new `Tuner` whose `RunConfig` has a name. It gets a `RegistryCallback` if it has none.
        **restore_options: Keyword arguments of `safe_restore`. They have no effect at the first launch. A
            trial goes back only once, however often the script runs with the same `checkpoint`.

    Returns:
        `tuner` if its experiment has not started, and otherwise what `safe_restore` returns.

    Raises:
        ResumeError: If the experiment has no name or cannot resume, or if it was launched with another
            trainable, space, metric, searcher or scheduler.
    """
    refuse_ray_client()
    inspect.signature(safe_restore).bind("", **restore_options)  # a typo must not wait for the first requeue
    if not isinstance(tuner, tune.Tuner) or isinstance(tuner, RestoredTuner):
        raise ResumeError(
            f"resume_or_start() got a {type(tuner).__name__}. Pass the new tune.Tuner, before fit()."
        )
    contract.require("requeue")
    view = TunerView(tuner)
    if not view.is_named:
        raise ResumeError(
            "resume_or_start() needs the experiment to have a name, "
            "or each start would get a folder of its own. "
            "Set RunConfig(name=...)."
        )

    folder = view.folder
    call = view.arguments()
    record = Record.read(folder, cast("int | None", restore_options.get("launch")))
    if record or has_trials(folder):
        return restored_for(script_of(call, record), folder, record, restore_options)
    if not any(isinstance(callback, RegistryCallback) for callback in view.callbacks):
        home = Folder.at(view.staging) if view.staging else folder
        home.write("tuner.pkl", view.add_callback(RegistryCallback()))
    return tuner


def script_of(call: Mapping[str, Any], record: Record | None) -> Script:
    """Describe the script that has these arguments for `tune.run`, and whose experiment has this record."""
    recorders = [callback for callback in call["callbacks"] if isinstance(callback, RegistryCallback)]
    options: Mapping[str, object] = recorders[0].options if recorders else {}
    return Script.of(call, options, is_run_again=record is not None and _is_run_again(record))


def restored_for(
    script: Script, folder: Folder, record: Record | None, restore_options: Mapping[str, object]
) -> RestoredTuner:
    """Return what `safe_restore` would for an experiment that a script describes again."""
    options: dict[str, object] = {"storage_filesystem": folder.filesystem}
    if not record:
        logger.warning("%s has trials but no record. They resume with this script's code.", folder)
        options |= {name: script.arguments[name] for name in ("trainable", "param_space")}
    elif restore_options.get("code") == "current":
        options |= _current_arguments(record, script.arguments)
    call = inspect.signature(safe_restore).bind(folder.root, **{**options, **restore_options})
    call.apply_defaults()
    return RestoredTuner(request_of(call.arguments, script))


def _is_run_again(record: Record) -> bool:
    """Tell whether this is the launch over again, and not a later call in a process that has run it."""
    has_run_here = any(attempt.uid in made_here for attempt in record.attempts)
    return not has_run_here and is_run_again(record.attempts[0], record.blobs)


def _current_arguments(record: Record, arguments: Mapping[str, Any]) -> dict[str, object]:
    """Return the script's arguments that take the place of the recorded ones, under code="current"."""
    space = descriptions.describe_space(arguments["param_space"])
    if descriptions.differences(record.latest.run.space, space):  # by chance, or by an override
        return {"trainable": arguments["trainable"]}
    return {name: arguments[name] for name in ("trainable", "param_space")}
