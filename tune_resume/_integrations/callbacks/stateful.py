"""Pass each step once to a callback with `get_state` and `set_state`, however often the step runs."""

import contextlib
from collections.abc import Mapping
from typing import Any, TypedDict

from ray.tune import Callback

from tune_resume._integrations.callbacks.past import EarlierResults
from tune_resume._integrations.callbacks.proxy import CallbackProxy
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import ERROR, PAUSED, PENDING

_NOT_RUNNING = (PENDING, PAUSED, ERROR)  # a budget ends a trial without telling callbacks


class _Saved(TypedDict):
    """A callback's state, and what the state has counted of each trial, by the name of its run."""

    state: object
    iterations: dict[str, int]
    running: set[str]


def is_stateful(callback: Callback) -> bool:
    return getattr(type(callback), "get_state", Callback.get_state) is not Callback.get_state


class StatefulProxy(CallbackProxy):
    """Holds back the results that the callback's restored state has counted already."""

    def __init__(self, callback: Callback, past: EarlierResults, name: str) -> None:
        super().__init__(callback, past)
        self._name = name
        self._iterations: dict[Trial, int] = {}  # the last one of each trial that the callback has had
        self._repeating: set[Trial] = set()  # these have not yet passed that iteration again
        self._started: set[Trial] = set()  # in this attempt, and not completed since
        self._interrupted: set[Trial] = set()  # the callback takes these to be running still

    def state_for_resume(self) -> _Saved:
        named = {self._past.run_name(trial): trial for trial in self._iterations}
        running = {trial for trial in self._started if trial.status not in _NOT_RUNNING} | self._interrupted
        return _Saved(
            state=self.callback.get_state(),
            iterations={name: self._iterations[trial] for name, trial in named.items()},
            running={name for name, trial in named.items() if trial in running},
        )

    def on_resume(self, saved: _Saved | None, trials: Mapping[str, Trial]) -> None:
        if not saved:
            return
        if saved["state"] is not None:
            self.callback.set_state(saved["state"])
        named = {self._past.run_name(trial): trial for trial in trials.values()}
        self._iterations = {named[name]: last for name, last in saved["iterations"].items() if name in named}
        self._repeating = set(self._iterations)
        self._interrupted = {named[name] for name in saved["running"] & named.keys()}

    def on_trial_start(self, trial: Trial, trials: list[Trial], **info: object) -> None:
        """Let the callback open what it needs here, without counting a start that only a resume has."""
        was_interrupted = trial in self._interrupted
        self._interrupted.discard(trial)
        self._iterations.setdefault(trial, 0)
        self._started.add(trial)
        with self._state_kept(trials) if was_interrupted else contextlib.nullcontext():
            self.callback.on_trial_start(trial=trial, trials=trials, **info)

    def on_trial_result(self, trial: Trial, result: dict[str, Any], **info: Any) -> None:
        iteration = result.get("training_iteration", 0)
        if trial in self._repeating and iteration <= self._iterations[trial]:
            with self._contained(f"Steps that run again lack what {self._name} adds to results"):
                result.update(self._past.first_run(trial, result) | result)
                self._past.warn_if_changed(self._name, trial, result)
            if isinstance(self.callback, CallbackProxy):  # a tracker must see how the step has come out
                with self._state_kept(info["trials"]):
                    self.callback.on_trial_result(trial=trial, result=result, **info)
            return
        self._repeating.discard(trial)
        self._iterations[trial] = iteration
        self.callback.on_trial_result(trial=trial, result=result, **info)

    def on_trial_complete(self, trial: Trial, **info: object) -> None:
        self._started.discard(trial)
        self._interrupted.discard(trial)
        self.callback.on_trial_complete(trial=trial, **info)
