"""The loops of XGBoost and of Hugging Face's `Trainer`, and what those of all frameworks have in common."""

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tune_resume._common.containment import contained
from tune_resume._ray.patches import Function, patch
from tune_resume._trainables import function_hooks

if TYPE_CHECKING:
    from tune_resume._trainables.own_checkpoints import FollowedLoop, OwnCheckpoints, Position

XGBOOST = "xgboost.callback:CallbackContainer"
TRANSFORMERS = "transformers.trainer_callback:CallbackHandler"
LOSS = "Checkpoints hold only what a framework saves, so a resume is not exact"


def own_checkpoints() -> "OwnCheckpoints | None":
    """Return those of the running function, if it loads them and has no loop of its own that reports."""
    hooks = function_hooks.installed[0]
    running = hooks.trial or hooks.worker
    if not running or not running.tracer.has_asked or running.tracer.is_in_charge:
        return None
    return None if hooks.trial and hooks.trial.loops.is_used else running.own


def enter(
    own: "OwnCheckpoints", loop: "FollowedLoop", callbacks: Iterable[object], roots: Mapping[str, object]
) -> None:
    """Follow a framework's loop, with the variables of the functions around it and some of its callbacks."""
    from tune_resume._state.variables import is_users
    from tune_resume._trainables.frames import FrameVariables, users_frames
    from tune_resume._trainables.state import OWN

    hooks = function_hooks.installed[0]
    running = hooks.trial or hooks.worker
    assert running
    running.tracer.stop()
    variables = FrameVariables()
    variables.show(users_frames(sys._getframe()))
    # The others show progress or manage files of this machine.
    kept = [one for one in callbacks if is_users(type(one)) or type(one).__name__.startswith("EarlyStopping")]
    states = {f"{type(one).__name__} {number + 1}": vars(one) for number, one in enumerate(kept)}
    own.enter(loop, {**roots, **states, OWN: variables})


class _Loop:
    """A framework's loop that keeps its own place."""

    def __init__(self, name: str, has_rest: bool) -> None:
        self.name = name
        self._has_rest = has_rest

    def position(self) -> "Position":
        from tune_resume._trainables.own_checkpoints import Position, Rest

        return Position((self.name,), rest=Rest.UNKNOWN if self._has_rest else Rest.NONE)

    def begin(self, callbacks: Iterable[object], roots: Mapping[str, object]) -> None:
        if own := own_checkpoints():
            enter(own, self, callbacks, roots)
            if own.due and own.due.loop == (self.name,):
                own.fill(is_next_pass=True)


def follow_boosting(container_class: type) -> None:
    def beginning(original: Function) -> Function:
        def before_training(container: Any, *args: object, **options: object) -> object:
            model = original(container, *args, **options)
            with contained(LOSS):
                is_last = (
                    type(container.callbacks[-1]).__module__.startswith("ray.")
                    if container.callbacks
                    else True
                )
                _Loop("XGBoost", has_rest=not is_last).begin(container.callbacks, {})
            return model

        return before_training

    def ending(original: Function) -> Function:
        def after_iteration(*args: object, **options: object) -> object:
            stops = original(*args, **options)
            if own := own_checkpoints():
                own.end_pass()
            return stops

        return after_iteration

    patch(container_class, "before_training", beginning)
    patch(container_class, "after_iteration", ending)


def follow_transformers(handler_class: type) -> None:
    """The `Trainer` restores the generators and its place in the data by itself."""

    def beginning(original: Function) -> Function:
        def on_train_begin(handler: Any, *args: object, **options: object) -> object:
            control = original(handler, *args, **options)
            with contained(LOSS):
                _Loop("Trainer", has_rest=False).begin(handler.callbacks, {"model": handler.model})
            return control

        return on_train_begin

    patch(handler_class, "on_train_begin", beginning)
