"""What the training loops of all frameworks have in common."""

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from tune_resume._trainables import function_hooks

if TYPE_CHECKING:
    from tune_resume._trainables.own_checkpoints import FollowedLoop, OwnCheckpoints, Position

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


class FrameworkLoop:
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
