"""`resume_or_start`: one script for the first launch and every requeue."""

import inspect
import logging
from typing import Any, cast

from ray import tune

from tune_resume._plan.tune_state import is_state_file
from tune_resume._ray import contract
from tune_resume._ray.job import refuse_ray_client
from tune_resume._ray.tuner import TunerView
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._run import descriptions
from tune_resume._run.callbacks.keys import keys_of
from tune_resume.callback import RegistryCallback, patience_among
from tune_resume.errors import ResumeError
from tune_resume.restore import RestoredTuner, safe_restore

logger = logging.getLogger(__name__)


def resume_or_start(tuner: tune.Tuner, **restore_options: object) -> tune.Tuner:
    """Return the `Tuner` to fit: `tuner` if its experiment has not started, and otherwise its resume.

    Args:
        tuner: A new `Tuner` with a name. It gets a `RegistryCallback` if it has none.
        restore_options: Those of `safe_restore`. They have no effect at the first launch, and a trial
            goes back only at the first resume that asks for it.

    Raises:
        ResumeError: If the experiment has no name, or has started and cannot resume.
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
    folder, arguments = Folder.at(view.storage_path, view.filesystem) / view.name, view.arguments()
    record = Record.read(folder, cast("int | None", restore_options.get("launch")))
    fallbacks = arguments | {"keys": keys_of(view.callbacks), "save_within_s": patience_among(view.callbacks)}
    options: dict[str, Any] = {"storage_filesystem": folder.filesystem, "_fallbacks": fallbacks}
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
            home = Folder.at(view.staging) if view.staging else folder
            home.write("tuner.pkl", view.add_callback(RegistryCallback()))
        return tuner
    options |= restore_options
    return safe_restore(folder.root, **options)


def _with_this_script(record: Record, view: TunerView, options: dict[str, object]) -> dict[str, object]:
    """Say where the script disagrees with the record, and return the arguments that may follow it."""
    last, arguments = record.latest, view.arguments()
    differences = descriptions.differences(last.space, descriptions.describe_space(arguments["param_space"]))
    if differences:
        logger.warning(
            "param_space differs from the recorded one, which is what resumes:\n%s\n"
            "To change values, pass config=. To start anew, choose another name.",
            "\n".join(differences),
        )
    if (stop := descriptions.describe(arguments["stop"] or None)) != last.stop and "stop" not in options:
        text = "The recorded stopping rule %s stays, not this script's %s. To change it, pass stop=."
        logger.warning(text, last.stop, stop)
    followed = ("trainable",) if differences else ("trainable", "param_space")
    return {name: arguments[name] for name in followed} if options.get("code") == "current" else {}
