"""See, in a worker, whether a function trainable asks for its checkpoint."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import wrapt

from tune_resume._common.containment import contained
from tune_resume._ray.hook import Board
from tune_resume._ray.patches import on_import

_LOSS = "A function that never loads its checkpoint goes unnoticed"
_ASKED, _SAVES = "_tune_resume_asked", "_tune_resume_saves"


def watch_checkpoint_use(board: Board) -> None:
    on_import("ray.train._internal.session", functools.partial(_patch, board), _LOSS)


def has_ignored_checkpoint(board: Board, trial: Any) -> bool:
    """Whether the trial was given a checkpoint and reported without having asked for it."""
    return board.has(f"ignored/{trial.trial_id}")


def is_in_train_worker() -> bool:
    """Ray Train's workers have sessions too, with a rank."""
    module = sys.modules.get("ray.train._internal.session")
    return getattr(getattr(module, "_session", None), "world_rank", None) is not None


def _patch(board: Board, module: Any) -> None:
    def get(session: Any) -> Any:
        vars(session)[_ASKED] = True
        return vars(session)["loaded_checkpoint"]

    def reset(original: Callable[..., Any], session: Any, args: Any, options: Any) -> Any:
        vars(session).update({_ASKED: False, _SAVES: None})
        return original(*args, **options)

    def report(original: Callable[..., Any], session: Any, args: Any, options: Any) -> Any:
        with contained(_LOSS):
            if not vars(session).get(_ASKED) and session.world_rank is None:
                _note_report(board, session, options.get("checkpoint", args[1] if len(args) > 1 else None))
        return original(*args, **options)

    wrapt.wrap_function_wrapper(module._TrainSession, "reset", reset)
    wrapt.wrap_function_wrapper(module._TrainSession, "report", report)
    module._TrainSession.loaded_checkpoint = property(
        get, lambda session, checkpoint: vars(session).update(loaded_checkpoint=checkpoint)
    )


def _note_report(board: Board, session: Any, checkpoint: object) -> None:
    state = vars(session)
    if state[_SAVES] is None and state["loaded_checkpoint"]:
        board.is_first(f"ignored/{session.trial_info.id}")
    state[_SAVES] = (state[_SAVES] or 0) + bool(checkpoint)
    if state[_SAVES] == 2:  # a single one may be only the final model
        contained.warn_once(
            "get_checkpoint",
            "The trainable reports checkpoints and has never called get_checkpoint(), "
            "so a resume cannot go on from them. Call it before the training loop, and load what it returns.",
        )
