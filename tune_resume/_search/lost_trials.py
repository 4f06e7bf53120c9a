"""Keep the loss of a trial's node from the searcher, so that it can hear how the trial ends after a resume.

Tune reports such a trial as failed, and a searcher then forgets it for good.
"""

import contextlib
from collections.abc import Callable

from tune_resume._ray import search
from tune_resume._ray.controller import Controller
from tune_resume._ray.patches import Function, around, patch, patched


class LostTrials:
    """The trials that do not run in this attempt, and that the searcher takes for running."""

    def __init__(self, controller: Controller, on_change: Callable[[], None]) -> None:
        self._controller = controller
        self._search = controller.search_alg
        self._on_change = on_change
        self._ids: list[str] = []
        self._is_watching = False
        self.on_telling: Callable[[str], None] = lambda trial_id: (
            None
        )  # called if the searcher is told after all

    @property
    def can_wait(self) -> bool:
        """Whether there is a searcher, and it does not count the running trials itself."""
        return search.suggests(self._search) and not search.limits_itself(self._search)

    def withholding(self) -> contextlib.AbstractContextManager[None]:
        """Keep a trial's failure from the searcher for a block, and count the trial as lost."""
        return patched(self._search, "on_trial_complete", lambda _: self._withhold)

    def add(self, trial_id: str) -> None:
        """Count a trial as lost, and let another take its place under a concurrency limit."""
        self._ids.append(trial_id)
        search.free_place(self._search, trial_id)
        self._on_change()
        if not self._is_watching:
            self._is_watching = True
            patch(self._search, "next_trial", around(self._next_trial))

    def _withhold(self, trial_id: str, *args: object, **options: object) -> None:
        self.add(trial_id)

    def _next_trial(self, next_trial: Function) -> object:
        """Tell the searcher after all if it suggests nothing while no trial runs, or Tune would hang."""
        trial = next_trial()
        if trial or not self._ids or self._search.is_finished():
            return trial
        if not all(live.is_finished() for live in self._controller.tunes.get_live_trials()):
            return None

        while self._ids:
            trial_id = self._ids.pop()
            search.take_place(self._search, trial_id)
            self._search.on_trial_complete(trial_id, error=True)
            self.on_telling(trial_id)
        self._on_change()
        return next_trial()
