"""Tune's state file holds every trial, finished or not. A resume prepares it while the others already run."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from tune_resume._common.progress import counted
from tune_resume._ray.controller import Controller
from tune_resume._ray.protocols import Trial

AT_ONCE = 20  # so few trials are not worth putting off


class StateFileWriter:
    """The trials that Tune's state still lacks. While there are any, that of the last attempt stays."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._trials = deque[Trial]()
        self._afterwards: Callable[[], None] | None = None

    def __bool__(self) -> bool:
        return bool(self._trials)

    def begin(self, trials: Sequence[Trial], afterwards: Callable[[], None]) -> None:
        self._trials, self._afterwards = deque(trials), afterwards
        if len(trials) <= AT_ONCE:
            self.finish()

    @contextlib.contextmanager
    def worked_off_after(self) -> Iterator[None]:
        """Work for as long as the block took, once a trial runs, so that the loop keeps half its speed."""
        began = time.monotonic()
        yield
        if self._trials and self._controller.running_trials:
            deadline = 2 * time.monotonic() - began
            while self._trials and time.monotonic() < deadline:
                self._controller.serialize(self._trials.popleft())
            if not self._trials:
                self.finish()

    def finish(self) -> None:
        for _ in counted("Preparing the results of finished trials", range(len(self._trials))):
            self._controller.serialize(self._trials.popleft())
        afterwards, self._afterwards = self._afterwards, None
        if afterwards:
            afterwards()
