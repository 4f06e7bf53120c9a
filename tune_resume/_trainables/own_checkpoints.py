"""The state beside the checkpoints that a function saves itself.

It is captured at the report, and again at the end of that pass if more follows, such as a scheduler's step.
At a resume, a value that training had changed is filled if it is still as the set-up made it. One that the
user's code has loaded only gets what the rest of the pass did to it.
"""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from tune_resume._checkpoints.names import pass_end_piece
from tune_resume._common.containment import contained
from tune_resume._record.outages import contained_unless_passing
from tune_resume._state.fingerprints import fingerprint
from tune_resume._state.in_files import Place
from tune_resume._state.snapshot import Leaf
from tune_resume._trainables.saving import Home, SavedState
from tune_resume._trainables.state import Key, digests_of
from tune_resume._trainables.training import NOT_RESTORED, NOT_SAVED, Captured, Training


class Rest(enum.Enum):
    """What is known of the statements that follow the report in a pass. It is stored by name."""

    NONE = enum.auto()
    UNKNOWN = enum.auto()
    IDLE = enum.auto()  # they have changed nothing so far
    MATTERS = enum.auto()
    LONG = enum.auto()  # too long to trace


@dataclass
class Position:
    """Where in its loop a function saved. It is stored by name."""

    loop: tuple[object, ...]  # tells the loop from others
    details: Any = None  # for the one who follows that loop
    rest: Rest = Rest.NONE


class FollowedLoop(Protocol):
    """The loop that the function is in."""

    def position(self) -> Position:
        """Return where it is, with `Rest.UNKNOWN` if statements of the pass are left."""


class OwnCheckpoints:
    """Saves and fills for one start of a function. A `LoopTracer` or a framework's hooks say when.

    Args:
        on_pass_end: Is called once the state of the last checkpoint is final.
    """

    def __init__(self, training: Training, on_pass_end: Callable[[], None] = lambda: None) -> None:
        self.training = training
        self.loop: FollowedLoop | None = None
        position = training.given.state.position if training.given else None
        self.due = position if isinstance(position, Position) else None  # until the first report
        self._has_gone_on = not self.due
        self._on_pass_end = on_pass_end
        self._rest = self.due.rest if self.due else Rest.NONE
        self._open: Captured | None = None  # at the report, while its pass goes on

    @property
    def is_pass_open(self) -> bool:
        return self._open is not None

    @property
    def rest_matters(self) -> bool:
        return self._rest is Rest.MATTERS

    def enter(self, loop: FollowedLoop, roots: Mapping[str, object]) -> None:
        """Follow a loop that is about to take its first pass."""
        self.loop = loop
        with contained(NOT_SAVED):
            self.training.follow(roots, is_ours=False, keeps_drawn=False)

    def leave(self) -> None:
        self.loop = None
        self._open = None
        self.training.close()

    def fill(self, is_next_pass: bool) -> None:
        """Bring back what the checkpoint forgot: as at the report, or as that pass ended."""
        given = self.training.given
        with contained_unless_passing(NOT_RESTORED):
            assert given and self.due
            saved = given.state
            if is_next_pass and self.due.rest is not Rest.NONE:
                saved = given.at_pass_end or saved
                self._rest = saved.position.rest
            if is_next_pass and saved is given.state and self._rest not in (Rest.NONE, Rest.IDLE):
                self.training.say(
                    f"goes on without what follows the report of {given.checkpoint.name} in its pass. "
                    "If that changes anything, as a scheduler's step does, report at the end of the pass."
                )
            at_report = digests_of(given.state.snapshot)

            def is_users(key: Key, leaf: Leaf, digest: int | None) -> bool:
                return (
                    not leaf.is_unchanged
                    and digest != leaf.built
                    and digest != at_report.get(key, leaf.built)
                )

            if self.training.state:
                self.training.fill(saved, is_users)
            self._go_on_drawing(saved)

    def skip_fill(self) -> None:
        """Bring back only the generators, so that the steps do not repeat the draws of the first ones."""
        with contained(NOT_RESTORED):
            assert self.training.given
            self._go_on_drawing(self.training.given.state)

    def before_report(self) -> None:
        if not self._has_gone_on:
            self.skip_fill()
            if self.due and self.due.loop:
                self.training.say(
                    "has only what it loads itself, as it was not seen to enter its loop again."
                )
        self.due = None

    def capture(self, home: Home, files: Path | None, known: Mapping[bytes, Place] | None = None) -> Captured:
        """Capture the state at a report with a checkpoint. Hand it to `write`."""
        position = self.loop.position() if self.loop else Position(())
        if position.rest is not Rest.NONE and self._rest is not Rest.NONE:
            position.rest = self._rest
        return self.training.capture(home, position, files, known)

    def write(self, captured: Captured) -> None:
        self._open = None
        self.training.write_beside(captured)
        if captured.state.position.rest not in (Rest.NONE, Rest.LONG):
            self._open = captured

    def end_pass(self) -> None:
        """Capture again, now that the pass in which the function saved is over."""
        before = self._open
        if not before:
            return
        with contained(NOT_SAVED):
            position = Position(before.state.position.loop, before.state.position.details)
            after = self.training.capture(before.home, position, known=before.state.in_files.places)
            has_changed = _outline_of(after.state) != _outline_of(before.state)
            is_expected = self._rest is not Rest.IDLE
            self._rest = Rest.MATTERS if has_changed or self.rest_matters else Rest.IDLE
            position.rest = self._rest
            if has_changed or is_expected:
                self.training.write_beside(after, pass_end_piece(before.home.number))
        self._open = None
        self._on_pass_end()

    def give_up_on_pass(self, where: str) -> None:
        if self._open:
            self._rest = Rest.LONG
            self._open = None
            text = (
                f"Much of the loop at {where} follows its checkpoint, and a resume goes on without what that "
                "changes. For an exact resume, save and report at the end of the pass."
            )
            contained.warn_once(text, text)
            self._on_pass_end()

    def _go_on_drawing(self, saved: SavedState) -> None:
        self.training.go_on_drawing(saved)
        self._has_gone_on = True


def _outline_of(state: SavedState) -> object:
    return digests_of(state.snapshot), fingerprint(state.generators)
