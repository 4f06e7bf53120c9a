"""Tell a function's `OwnCheckpoints` about the loop of a framework. Importing this loads no numpy."""

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from tune_resume._trainables import function_hooks

if TYPE_CHECKING:
    from tune_resume._trainables.own_checkpoints import FollowedLoop, OwnCheckpoints, Position


def own_checkpoints() -> "OwnCheckpoints | None":
    """Return the running function's checkpoints, if it loads them and has no reporting loop of its own."""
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
    from tune_resume._trainables.saving import OWN

    hooks = function_hooks.installed[0]
    running = hooks.trial or hooks.worker
    assert running
    running.tracer.stop()
    variables = FrameVariables()
    variables.show(users_frames(sys._getframe()))

    states: dict[str, object] = {}
    for callback in callbacks:
        kind = type(callback)
        # The others show progress or manage files of this machine.
        if is_users(kind) or kind.__name__.startswith("EarlyStopping"):
            states[f"{kind.__name__} {len(states) + 1}"] = vars(callback)
    own.enter(loop, {**roots, **states, OWN: variables})


class FrameworkLoop:
    """A framework's loop that restores its own place. `has_rest` says that code follows the report."""

    def __init__(self, name: str, has_rest: bool) -> None:
        self.name = name
        self._has_rest = has_rest

    def position(self) -> "Position":
        from tune_resume._trainables.own_checkpoints import Position, Rest

        return Position((self.name,), rest=Rest.UNKNOWN if self._has_rest else Rest.NONE)

    def begin(self, callbacks: Iterable[object], roots: Mapping[str, object]) -> None:
        """Follow this loop from now on, and restore the state that was saved in it."""
        if own := own_checkpoints():
            enter(own, self, callbacks, roots)
            if own.due and own.due.loop == (self.name,):
                own.fill(is_next_pass=True)
