"""`resume_or_start`: one script for the first launch and every requeue."""

from __future__ import annotations

import inspect
import logging
from typing import Any

from ray import tune

from tune_resume._plan.tune_state import is_state_file
from tune_resume._ray.support import refuse_ray_client
from tune_resume._ray.tuner import TunerView
from tune_resume._record.record import Record
from tune_resume._run import space
from tune_resume.callback import RegistryCallback
from tune_resume.errors import ResumeError
from tune_resume.restore import RestoredTuner, safe_restore

logger = logging.getLogger(__name__)


def resume_or_start(tuner: Any, **restore_options: Any) -> Any:
    """Return the `Tuner` to fit: `tuner` if its experiment has not started, and otherwise its resume.

    `restore_options` are those of `safe_restore`, and have no effect at the first launch.
    """
    refuse_ray_client()
    inspect.signature(safe_restore).bind("", **restore_options)  # a typo must not wait for the first requeue
    if not isinstance(tuner, tune.Tuner) or isinstance(tuner, RestoredTuner):
        raise ResumeError(
            f"resume_or_start() got a {type(tuner).__name__}. Pass the new tune.Tuner, before fit()."
        )
    view = TunerView(tuner)
    if not view.is_named:
        raise ResumeError(
            "resume_or_start() needs the experiment to have a name, "
            "or each start would get a folder of its own. "
            "Set RunConfig(name=...)."
        )
    folder, arguments = view.folder, view.arguments()
    record = Record.read(folder)
    options = {"storage_filesystem": folder.filesystem, "_spare": arguments}
    if record:
        options |= _with_this_script(record, view, restore_options)
    elif any(
        is_state_file(name) or (folder / name).exists("params.json")
        for name in folder.names()
        if name != "tuner.pkl"
    ):
        logger.warning("%s has trials but no record. They resume with this script's code.", folder)
        options |= {name: arguments[name] for name in ("trainable", "param_space")}
    else:
        if not any(isinstance(callback, RegistryCallback) for callback in view.callbacks):
            view.add_callback(RegistryCallback())
        return tuner
    return safe_restore(folder.root, **options | restore_options)


def _with_this_script(record: Record, view: TunerView, options: dict[str, Any]) -> dict[str, Any]:
    """The record is the authority, so say where the script disagrees with it."""
    last, arguments = record.latest, view.arguments()
    differences = space.differences(last.space, space.describe_space(arguments["param_space"]))
    if differences:
        logger.warning(
            "param_space differs from the recorded one, which is what resumes:\n%s\n"
            "To change values, pass config=. To start anew, choose another name.",
            "\n".join(differences),
        )
    if (stop := space.describe(arguments["stop"] or None)) != last.stop and "stop" not in options:
        logger.warning(
            "The recorded stopping rule %s stays, not this script's %s. To change it, pass stop=.",
            last.stop,
            stop,
        )
    followed = ("trainable",) if differences else ("trainable", "param_space")
    return {name: arguments[name] for name in followed} if options.get("code") == "current" else {}
