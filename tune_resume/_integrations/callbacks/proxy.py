"""What Tune calls in place of one of the user's callbacks."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ray.tune import Callback

from tune_resume._integrations.callbacks.past import Past
from tune_resume._ray.protocols import Trial


class StandIn:
    """Passes every call on to `callback`, which is itself never changed for good."""

    def __init__(self, callback: Callback, past: Past) -> None:
        self.callback, self._past = callback, past

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "callback"), name)

    def remembered(self) -> object:
        """Return what `go_on` needs at the next resume, or None."""
        return None

    def go_on(self, remembered: Any, trials: Mapping[str, Trial]) -> None:
        """Take up the trials of a resume, after the callback's `setup`."""

    @contextlib.contextmanager
    def _state_kept(self, trials: Iterable[Trial]) -> Iterator[None]:
        """Put the callback's state back after a block, whose calls an uninterrupted run would not make."""
        state = None
        with self._past.contained("A callback's state counts what only a resume has told it"):
            if (live := self.callback.get_state()) is not None:
                state = copy.deepcopy(live, {id(trial): trial for trial in trials})
        yield
        if state is not None:
            self.callback.set_state(state)
