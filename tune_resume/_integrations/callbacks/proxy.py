"""The base classes of what Tune calls in place of one of the user's callbacks."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ray.tune import Callback

from tune_resume._integrations.callbacks.past import EarlierResults
from tune_resume._ray.protocols import Trial


class CallbackProxy:
    """Passes every call on to `callback`, which is itself never changed for good."""

    def __init__(self, callback: Callback, past: EarlierResults) -> None:
        self.callback = callback
        self._past = past
        self._contained = past.contained

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "callback"), name)

    def state_for_resume(self) -> object:
        """Return what `on_resume` needs at the next resume, or None."""
        return None

    def on_resume(self, saved: Any, trials: Mapping[str, Trial]) -> None:
        """Take up the trials of a resume, after the callback's `setup`."""

    @contextlib.contextmanager
    def _state_kept(self, trials: Iterable[Trial]) -> Iterator[None]:
        """Put the callback's state back after a block, whose calls an uninterrupted run would not make."""
        state = None
        with self._contained("A callback's state counts what only a resume has told it"):
            if (live := self.callback.get_state()) is not None:
                state = copy.deepcopy(live, {id(trial): trial for trial in trials})
        yield
        if state is not None:
            self.callback.set_state(state)


class TrackerProxy(CallbackProxy):
    """A proxy of a callback that keeps a run for each trial.

    `is_cut_short` tells whether the attempt is being stopped, so that its unfinished trials will go on.
    """

    def __init__(self, callback: Callback, past: EarlierResults, is_cut_short: Callable[[], bool]) -> None:
        super().__init__(callback, past)
        self._is_cut_short = is_cut_short
        self._open: set[Trial] = set()  # the trials whose runs have started and not ended
        self._trials: Iterable[Trial] = ()  # those of the resume

    def _is_skipped(self, trial: Trial) -> bool:
        """Tell whether a trial of the resume ends without having started. The callback would fail over it."""
        return trial not in self._open and trial.trial_id in self._past.plans
