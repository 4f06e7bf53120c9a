"""Which failures are a trial's own fault, and the marks that tell its next actor of them."""

import re
from collections.abc import Iterable

from tune_resume._common.containment import Containment
from tune_resume._plan.trial import TrialState
from tune_resume._ray.hook import Board

# Ray calls an actor unavailable until it notices that the node is gone. A crash it notices at once.
_NOT_ITS_FAULT = re.compile(
    r"node (has|was) (died|terminated|preempted)|NodeDiedError|actor \w+ is unavailable|receives a SIGTERM"
)
_LOSS = "A trial that has failed may be restored with the same randomness, and fail in the same way"


def is_lost_node(error: Exception) -> bool:
    """Tell whether a trial has failed because its node died or was preempted."""
    return bool(getattr(error, "preempted", False) or _NOT_ITS_FAULT.search(str(error) or repr(error)))


class FaultMarks:
    """Keeps a mark on the board for each trial that has failed by its own fault since its last checkpoint.

    The actor that restores such a trial must not repeat the moment that led to the failure.
    """

    def __init__(self, board: Board, known: Iterable[TrialState], contained: Containment) -> None:
        self._board, self._contained = board, contained
        self._marked: set[str] = set()
        for trial in known:
            if trial.failed_since_checkpoint:
                self._mark(trial.id)

    def failed(self, trial_id: str, error: Exception) -> None:
        if not is_lost_node(error):
            self._mark(trial_id)

    def saved(self, trial_id: str) -> None:
        if trial_id in self._marked:
            with self._contained("A trial that has failed once gets new randomness at each restore"):
                self._board.remove(_topic(trial_id))
                self._marked.remove(trial_id)

    def _mark(self, trial_id: str) -> None:
        with self._contained(_LOSS):
            self._board.is_first(_topic(trial_id))
            self._marked.add(trial_id)


def _topic(trial_id: str) -> str:
    return f"failed/{trial_id}"
