"""Resume a Ray Train run inside a trial. Train goes on from checkpoints that Tune knows nothing of.

The run spans three kinds of process. In Train's controller, `recording` stores the last `reports` with the
list of checkpoints. In the trial's actor, `resuming` gives Tune the reports that it missed. In each of
Train's workers, `worker_hooks` and `worker_state` carry that rank's state.
"""

import contextlib
import re
from typing import Any

from tune_resume._common.containment import contained
from tune_resume._integrations.ray_train.recording import LOSS, keep_reports, watch_workers
from tune_resume._ray import train
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import Function, around, patch_on_import

_DEFAULT_NAME = re.compile(train.DEFAULT_RUN_NAME + r"[-_\d]+")
_UNNAMED = "_tune_resume_unnamed"  # an attribute that we give a trial's info: how many runs we have named


def follow_train_runs(kv: ClusterKV, is_resume: bool) -> None:
    """Prepare this process, which may become a trial's actor, Train's controller or one of its workers."""

    def fit(original: Function, trainer: Any, *args: object, **options: object) -> object:
        with contextlib.ExitStack() as exits:
            with contained(LOSS):
                if session := train.current_session():
                    _check_name(trainer.run_config.name)
                if session and is_resume:
                    # Only now, because it imports numpy.
                    from tune_resume._integrations.ray_train.resuming import resumed

                    exits.enter_context(resumed(trainer, session, kv))
            return original(trainer, *args, **options)

    patch_on_import(train.FIT, around(fit))
    keep_reports(kv)
    watch_workers(kv)


def name_train_runs(launch: str) -> None:
    """Rename a run that has Train's default name, the time of day, so that a resume finds it."""

    def fit(original: Function, trainer: Any, *args: object, **options: object) -> object:
        with contained(LOSS):
            session = train.current_session()
            if session and _DEFAULT_NAME.fullmatch(trainer.run_config.name):
                _rename(trainer.run_config, session, launch)
        return original(trainer, *args, **options)

    patch_on_import(train.FIT, around(fit))


def _rename(config: Any, session: Any, launch: str) -> None:
    """Name a run after its trial. From the default storage it also moves into the experiment's."""
    count = vars(session.trial_info).get(_UNNAMED, 0) + 1
    vars(session.trial_info)[_UNNAMED] = count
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
