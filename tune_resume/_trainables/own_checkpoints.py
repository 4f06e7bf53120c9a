"""The state beside the checkpoints that a function saves itself.

The state is captured at the report, and again at the end of that pass if more follows, such as a
scheduler's step. At a resume, a value that training had changed is filled if it is still as the set-up made
it. A value that the user's code has loaded only gets what the rest of the pass did to it.
"""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tune_resume._checkpoints.names import pass_end_piece
from tune_resume._common.containment import contained
from tune_resume._record.outages import contained_unless_passing
from tune_resume._state.fingerprints import fingerprint
from tune_resume._trainables.options import NOT_RESTORED, NOT_SAVED
from tune_resume._trainables.saving import Key, PieceLocation, SavedState, digests_of
from tune_resume._trainables.training import Captured, Training

if TYPE_CHECKING:
    from tune_resume._state.in_files import Place
    from tune_resume._state.snapshot import Leaf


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
    details: Any = None  # for the `FollowedLoop` to read
    rest: Rest = Rest.NONE


class FollowedLoop(Protocol):
    """The loop that the function is in."""

    def position(self) -> Position:
        """Return where the loop is, with `Rest.UNKNOWN` if statements of the pass are left."""


class OwnCheckpoints:
    """Saves and fills for one start of a function. A `LoopTracer` or a framework's hooks say when.

    Args:
        on_pass_end: Is called once the state of the last checkpoint is final.
    """

    def __init__(self, training: Training, on_pass_end: Callable[[], None] = lambda: None) -> None:
        self.training = training
        self.loop: FollowedLoop | None = None
        position = training.given.state.position if training.given else None
        # The position to go on from, until the first report.
        self.due = position if isinstance(position, Position) else None
        self._has_generators = not self.due  # whether the generators are set for the next steps
        self._on_pass_end = on_pass_end
        self._rest = self.due.rest if self.due else Rest.NONE
        self._open: Captured | None = None  # at the report, while its pass goes on

    @property
    def is_pass_open(self) -> bool:
        """Whether the function has saved in this pass, and statements of the pass are left."""
        return self._open is not None

    @property
    def rest_matters(self) -> bool:
        return self._rest is Rest.MATTERS

    def enter(self, loop: FollowedLoop, roots: Mapping[str, object]) -> None:
        """Follow a loop that is about to take its first pass."""
        self.loop = loop
        with contained(NOT_SAVED):
            self.training.take_baseline(roots, owns_checkpoint=False, stores_drawn=False)

    def leave(self) -> None:
        """Stop following the loop, and let go of its objects."""
        self.loop = None
        self._open = None
        self.training.close()

    def fill(self, is_next_pass: bool) -> None:
        """Restore what the checkpoint lacks: as at the report, or for the next pass as that pass ended."""
        given = self.training.given
        with contained_unless_passing(NOT_RESTORED):
            assert given and self.due
            saved = given.state
            if is_next_pass and self.due.rest is not Rest.NONE:
                saved = given.at_pass_end or saved
                self._rest = saved.position.rest
            if is_next_pass and saved is given.state and self._rest not in (Rest.NONE, Rest.IDLE):
                self.training.warn(
                    f"goes on without what follows the report of {given.checkpoint.name} in its pass. "
                    "If that changes anything, as a scheduler's step does, report at the end of the pass."
                )

            at_report = digests_of(given.state.snapshot)

            def is_loaded(key: Key, leaf: "Leaf", digest: int | None) -> bool:
                # A value that is just as at the report may still lack what the rest of the pass did to it.
                return not leaf.is_unchanged and digest not in (leaf.built, at_report.get(key, leaf.built))

            if self.training.state:
                self.training.store.fill(saved, is_loaded)
            self._resume_generators(saved)

    def skip_fill(self) -> None:
        """Restore only the generators, so that the steps do not repeat the draws of the first ones."""
        with contained(NOT_RESTORED):
            assert self.training.given
            self._resume_generators(self.training.given.state)

    def before_report(self) -> None:
        """End the resume, if this is the first report."""
        if not self._has_generators:
            self.skip_fill()
            if self.due and self.due.loop:
                self.training.warn(
                    "has only what it loads itself, as it was not seen to enter its loop again."
                )
        self.due = None

    def capture(
        self, home: PieceLocation, files: Path | None, known: Mapping[bytes, "Place"] | None = None
    ) -> Captured:
        """Capture the state at a report with a checkpoint. Hand it to `write`."""
        position = self.loop.position() if self.loop else Position(())
        if position.rest is not Rest.NONE and self._rest is not Rest.NONE:
            position.rest = self._rest
        return self.training.store.capture(home, position, files, known)

    def write(self, captured: Captured) -> None:
        """Store a captured state, and keep it for `end_pass` if statements of the pass are left."""
        self._open = None
        self.training.store.write_beside(captured)
        if captured.state.position.rest not in (Rest.NONE, Rest.LONG):
            self._open = captured

    def end_pass(self) -> None:
        """Capture again, now that the pass in which the function saved is over."""
        before = self._open
        if not before:
            return
        with contained(NOT_SAVED):
            position = Position(before.state.position.loop, before.state.position.details)
            after = self.training.store.capture(before.home, position, known=before.state.in_files.places)
            has_changed = _digests_in(after.state) != _digests_in(before.state)
            is_expected = self._rest is not Rest.IDLE
            self._rest = Rest.MATTERS if has_changed or self.rest_matters else Rest.IDLE
            position.rest = self._rest
            if has_changed or is_expected:
                self.training.store.write_beside(after, pass_end_piece(before.home.number))
        self._open = None
        self._on_pass_end()

    def give_up_on_pass(self, where: str) -> None:
        """Stop waiting for the end of a pass, which takes too long to trace."""
        if self._open:
            self._rest = Rest.LONG
            self._open = None
            text = (
                f"Much of the loop at {where} follows its checkpoint, and a resume goes on without what that "
                "changes. For an exact resume, save and report at the end of the pass."
            )
            contained.warn_once(text, text)
            self._on_pass_end()

    def _resume_generators(self, saved: SavedState) -> None:
        self.training.resume_generators(saved)
        self._has_generators = True


def _digests_in(state: SavedState) -> object:
    return digests_of(state.snapshot), fingerprint(state.generators)
