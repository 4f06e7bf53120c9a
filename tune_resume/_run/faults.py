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

    The actor that restores such a trial must not repeat the moment that led to the failure. Marks go by the
    trial's folder, since an RLlib algorithm does not know its trial's id.
    """

    def __init__(self, board: Board, known: Iterable[TrialState], contained: Containment) -> None:
        self._board, self._contained = board, contained
        self._marked: set[str] = set()
        for trial in known:
            if trial.failed_since_checkpoint:
                self._mark(trial.folder)

    def failed(self, folder: str, error: Exception) -> None:
        if not is_lost_node(error):
            self._mark(folder)

    def saved(self, folder: str) -> None:
        if folder in self._marked:
            with self._contained("A trial that has failed once gets new randomness at each restore"):
                self._board.remove(_topic(folder))
                self._marked.remove(folder)

    def _mark(self, folder: str) -> None:
        with self._contained(_LOSS):
            self._board.is_first(_topic(folder))
            self._marked.add(folder)


def _topic(folder: str) -> str:
    return f"failed/{folder}"
