"""See, in a worker, whether a function trainable asks for its checkpoint."""

from collections.abc import Callable
from typing import Any

from tune_resume._common.containment import contained
from tune_resume._ray import train
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import Function, around, patch_on_import

# Attributes that we give the session.
_ASKED = "_tune_resume_asked"
_SAVES = "_tune_resume_saves"  # how many checkpoints it has reported without asking, or None before a report

listeners: list[Callable[[], object]] = []  # the process-wide patch calls these whenever the function asks


def watch_checkpoint_use(kv: ClusterKV) -> None:
    """Leave a mark for each trial that ignores its checkpoint, and warn of one that never asks."""

    def get(session: object) -> object:
        count_as_asked(session)
        for listener in listeners:
            listener()
        return vars(session)["loaded_checkpoint"]

    def reset(original: Function, session: object, *args: object, **options: object) -> object:
        vars(session).update({_ASKED: False, _SAVES: None})
        return original(session, *args, **options)

    def report(original: Function, session: object, *args: object, **options: object) -> object:
        with contained("A function that never loads its checkpoint goes unnoticed"):
            if not has_asked_for_checkpoint(session) and not train.is_in_train_worker():
                checkpoint = options.get("checkpoint", args[1] if len(args) > 1 else None)
                _note_report(kv, session, checkpoint)
        return original(session, *args, **options)

    watched = property(get, lambda session, checkpoint: vars(session).update(loaded_checkpoint=checkpoint))
    patch_on_import(train.RESET, around(reset))
    patch_on_import(train.REPORT, around(report))
    patch_on_import(train.LOADED_CHECKPOINT, lambda _: watched)


def count_as_asked(session: object) -> None:
    """Note that the function has asked for its checkpoint, or that we have loaded it for the function."""
    vars(session)[_ASKED] = True


def has_asked_for_checkpoint(session: object) -> bool:
    return bool(vars(session).get(_ASKED))


def has_ignored_checkpoint(kv: ClusterKV, trial_id: str) -> bool:
    """Tell whether the trial was given a checkpoint and reported without having asked for it."""
    return bool(kv.get(f"ignored/{trial_id}"))


def _note_report(kv: ClusterKV, session: Any, checkpoint: object) -> None:
    state = vars(session)
    if state[_SAVES] is None and state["loaded_checkpoint"]:
        kv.is_first(f"ignored/{session.trial_info.id}")
    state[_SAVES] = (state[_SAVES] or 0) + bool(checkpoint)
    if state[_SAVES] == 2:  # a single one may be only the final model
        contained.warn_once(
            "get_checkpoint",
            "The trainable reports checkpoints and has never called get_checkpoint(), "
            "so a resume cannot go on from them. Call it before the training loop, and load what it returns.",
        )
