"""Tune's state file holds every trial, finished or not, and turning many trials into text is slow.

A resume therefore serializes the finished trials bit by bit, while the others already run.
"""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from tune_resume._common.progress import counted
from tune_resume._ray.controller import Controller
from tune_resume._ray.protocols import Trial

AT_ONCE = 20  # so few trials are not worth putting off


class StateFileWriter:
    """Serializes the trials that Tune's state still lacks. Until then the last attempt's file stays."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self.pending = deque[Trial]()  # those that are yet to be serialized
        self._afterwards: Callable[[], None] | None = None

    def begin(self, trials: Sequence[Trial], afterwards: Callable[[], None]) -> None:
        """Queue the trials. `afterwards` is called once all are serialized."""
        self.pending = deque(trials)
        self._afterwards = afterwards
        if len(trials) <= AT_ONCE:
            self.finish()

    @contextlib.contextmanager
    def working_after(self) -> Iterator[None]:
        """Work for as long as the block took, once a trial runs, so that the loop keeps half its speed."""
        began = time.monotonic()
        yield
        if self.pending and self._controller.running_trials:
            deadline = 2 * time.monotonic() - began
            while self.pending and time.monotonic() < deadline:
                self._controller.serialize(self.pending.popleft())
            if not self.pending:
                self.finish()

    def finish(self) -> None:
        for _ in counted("Preparing the results of finished trials", range(len(self.pending))):
            self._controller.serialize(self.pending.popleft())
        if afterwards := self._afterwards:
            self._afterwards = None
            afterwards()
