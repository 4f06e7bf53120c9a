"""What the actor of an RLlib trial adds to Tune's saves and restores.

It fails the trial only where going on would give up a state that is still in storage.
"""

import contextlib
import logging
import uuid
from collections.abc import Iterator
from pathlib import Path

from tune_resume._common import generators
from tune_resume._common.containment import contained
from tune_resume._common.wording import in_short
from tune_resume._ray import trainables
from tune_resume._ray.hook import Board
from tune_resume._ray.patches import Function, patched
from tune_resume._record.folder import Folder
from tune_resume._record.outages import contained_unless_passing
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig
from tune_resume._rllib.state import internals
from tune_resume._rllib.state.carrier import Carrier, SavedState, read_state
from tune_resume._rllib.state.class_trial import ClassTrial
from tune_resume._rllib.state.loading import NOT_RESTORED, restoring_whole
from tune_resume._rllib.state.pieces import PieceWriter
from tune_resume._rllib.state.revival import Outcome, Terms
from tune_resume._rllib.state.settings import fingerprint

logger = logging.getLogger(__name__)

CODE = "the code"
_PARTIAL = "A checkpoint holds only what RLlib saves, so the resume from it is not exact."
_NOT_SAVED = "Checkpoints hold only what RLlib saves, so a resume is not exact"


def digests_of(config: AlgorithmConfig, code: str) -> dict[str, int]:
    """Return a digest of each setting, and one of the code."""
    return {
        name: fingerprint(value) for name, value in (internals.settings_of(config) | {CODE: code}).items()
    }


class AlgorithmTrial(ClassTrial):
    """Carries the whole state of an RLlib algorithm. `has_new_code` says so where no digest does."""

    def __init__(
        self,
        algorithm: Algorithm,
        board: Board,
        settings: dict[str, int],
        keeps_buffers: bool,
        has_new_code: bool = False,
    ) -> None:
        super().__init__(algorithm, board)
        self._known_changes = {CODE} if has_new_code else set()
        self._settings, self._keeps_buffers = settings, keeps_buffers
        self._carrier: Carrier | None = None
        self._is_prepared = False

    def prepare(self) -> None:
        with contained(_NOT_SAVED):
            if self._carrier:
                self._carrier.here.adopt()
            elif not self._is_prepared:
                self._is_prepared = True
                self._carrier = Carrier(self._trainable, self._settings, self._keeps_buffers)

    def digest_of(self, value: object) -> int | None:
        """Return a digest of a value as it would be saved, or None if it cannot be."""
        return self._carrier.here.baseline.describe(value).digest if self._carrier else None

    def add_to(self, checkpoint: Path) -> None:
        with contained(_NOT_SAVED):
            folder, index = trainables.next_checkpoint(self._trainable)
            pieces = PieceWriter(Folder.at(*folder), index)
            not_carried = self._carrier.save(checkpoint, pieces, self._name) if self._carrier else []
            for line in not_carried:
                contained.warn_once(line, line)

    @contextlib.contextmanager
    def restoring(self, place: trainables.Location) -> Iterator[None]:
        checkpoint, after = Folder.at(*place), dict[str, object]()

        def around(load: Function) -> Function:
            def load_checkpoint(folder: object) -> None:
                state, terms, reasons = None, None, list[str]()
                with contained_unless_passing(NOT_RESTORED):
                    state = read_state(Path(folder)) if isinstance(folder, str) else None
                    if state and self._carrier:
                        terms, reasons = self._terms(state, self._carrier)
                    elif not state:
                        contained.warn_once("partial", _PARTIAL)
                if not (state and terms and self._carrier):
                    load(folder)
                    self._reseed_if_asked()
                    return
                with restoring_whole(self._trainable, self._carrier, state, checkpoint, terms) as outcome:
                    load(folder)
                after.update(outcome.generators)
                with contained("The log does not say what a resume begins anew"):
                    self._tell(reasons, outcome)

            return load_checkpoint

        with patched(self._trainable, "load_checkpoint", around):
            yield
        if after:  # the user's own loading may have drawn numbers
            generators.put_back(after)

    def _terms(self, state: SavedState, carrier: Carrier) -> tuple[Terms, list[str]]:
        """Return the terms of a restore, and the reasons why it does not bring the moment back."""
        changed, is_own = carrier.changes(state) | self._known_changes, state.trial == self._name
        has_failed, asked = self._has_failed(), self._new_seed()
        causes = {
            f"{in_short(sorted(name.lstrip('_') for name in changed))} changed": bool(changed),
            "it is a clone": not is_own,
            "it failed": has_failed,
            "it is reseeded": bool(asked),
        }
        reasons = [reason for reason, holds in causes.items() if holds]
        # It is derived, so that the same restore after a kill gives the same steps.
        seed = f"{state.token}/{self._name}/{sorted(self._settings.items())}{asked}"
        return Terms(changed, uuid.uuid4().hex if has_failed else seed if reasons else None, is_own), reasons

    def _tell(self, reasons: list[str], outcome: Outcome) -> None:
        if reasons:
            anew = in_short(["the episodes", "the random generators", *outcome.anew])
            text = "Trial %s keeps what it has learned. As %s, these begin anew: %s."
            logger.warning(text, self._name, " and ".join(reasons), anew)
        if outcome.lost:
            logger.warning("Trial %s resumes without %s.", self._name, in_short(outcome.lost))
