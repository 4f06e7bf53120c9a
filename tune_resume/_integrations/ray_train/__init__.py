"""A Ray Train run inside a trial. Train goes on from checkpoints of its own, of which Tune knows nothing."""

import contextlib
import re
from typing import Any

from tune_resume._common.containment import contained
from tune_resume._integrations.ray_train.recording import keep_reports, watch_workers
from tune_resume._ray import train
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import Function, patch_on_import

LOSS = "The history of a trial that runs Ray Train may lack the last results before an interruption"

_DEFAULT_NAME = re.compile(train.DEFAULT_RUN_NAME + r"[-_\d]+")
_UNNAMED = "_tune_resume_unnamed"  # an attribute that we give a trial's info: how many runs we have named


def follow_train_runs(kv: ClusterKV, is_resume: bool) -> None:
    """Prepare this process, which may become a trial's actor, Train's controller or one of its workers."""

    def following(original: Function) -> Function:
        def fit(trainer: Any, *args: object, **options: object) -> object:
            with contextlib.ExitStack() as exits:
                with contained(LOSS):
                    if session := train.current_session():
                        _check_name(trainer.run_config.name)
                    if session and is_resume:
                        # Only now, because it imports numpy.
                        from tune_resume._integrations.ray_train.resuming import resumed

                        exits.enter_context(resumed(trainer, session, kv, LOSS))
                return original(trainer, *args, **options)

        return fit

    patch_on_import(train.FIT, following)
    keep_reports(kv, LOSS)
    watch_workers(kv, LOSS)


def name_train_runs(launch: str) -> None:
    """Give a run that has Train's default name, the time of day, one that each start of its trial finds."""

    def naming(original: Function) -> Function:
        def fit(trainer: Any, *args: object, **options: object) -> object:
            with contained(LOSS):
                session = train.current_session()
                if session and _DEFAULT_NAME.fullmatch(trainer.run_config.name):
                    _rename(trainer.run_config, session, launch)
            return original(trainer, *args, **options)

        return fit

    patch_on_import(train.FIT, naming)


def _rename(config: Any, session: Any, launch: str) -> None:
    """A run with the default storage too goes into the experiment, so that it outlasts its machine."""
    count = vars(session.trial_info)[_UNNAMED] = vars(session.trial_info).get(_UNNAMED, 0) + 1
    config.name = f"train-{launch}-{session.trial_info.id}-{count}"
    place = config.storage_path, config.storage_filesystem
    if train.has_default_storage(config):
        place = f"{session.storage.experiment_fs_path}/train", session.storage.storage_filesystem
    train.move_run(config, *place)


def _check_name(name: str) -> None:
    if _DEFAULT_NAME.fullmatch(name):
        contained.warn_once(
            "Train's name",
            "A trial's Ray Train run is named by the time of day, so a resume cannot find its checkpoints. "
            "Give ray.train.RunConfig a name that holds ray.tune.get_context().get_trial_id().",
        )
