"""A callback with `get_state` and `set_state`, which hears of each step once however often that runs."""

import contextlib
from collections.abc import Mapping
from typing import Any, TypedDict

from ray.tune import Callback

from tune_resume._integrations.callbacks.past import Past
from tune_resume._integrations.callbacks.proxy import StandIn
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import ERROR, PAUSED, PENDING

_NOT_RUNNING = (PENDING, PAUSED, ERROR)  # a budget ends a trial without telling callbacks


class _Remembered(TypedDict):
    """A callback's state, and what that holds of each trial, by the name of its run."""

    state: object
    iterations: dict[str, int]
    running: set[str]


def is_stateful(callback: Callback) -> bool:
    return getattr(type(callback), "get_state", Callback.get_state) is not Callback.get_state


class Stateful(StandIn):
    """Keeps from the callback what its state holds already."""

    def __init__(self, callback: Callback, past: Past, name: str) -> None:
        super().__init__(callback, past)
        self._name = name
        self._heard: dict[Trial, int] = {}  # the last iteration of each trial
        self._repeating: set[Trial] = set()
        self._started: set[Trial] = set()  # in this attempt, and not completed since
        self._interrupted: set[Trial] = set()  # the callback takes these to be running still

    def remembered(self) -> _Remembered:
        named = {self._past.run_name(trial.trial_id): trial for trial in self._heard}
        running = {trial for trial in self._started if trial.status not in _NOT_RUNNING} | self._interrupted
        return _Remembered(
            state=self.callback.get_state(),
            iterations={name: self._heard[trial] for name, trial in named.items()},
            running={name for name, trial in named.items() if trial in running},
        )

    def go_on(self, remembered: _Remembered | None, trials: Mapping[str, Trial]) -> None:
        if not remembered:
            return
        if remembered["state"] is not None:
            self.callback.set_state(remembered["state"])
        named = {self._past.run_name(trial.trial_id): trial for trial in trials.values()}
        self._heard = {named[name]: last for name, last in remembered["iterations"].items() if name in named}
        self._repeating = set(self._heard)
        self._interrupted = {named[name] for name in remembered["running"] & named.keys()}

    def on_trial_start(self, trial: Trial, trials: list[Trial], **info: object) -> None:
        """Let it open what it needs in this process, without counting a start that only a resume has."""
        was_interrupted = trial in self._interrupted
        self._interrupted.discard(trial)
        self._heard.setdefault(trial, 0)
        self._started.add(trial)
        with self._state_kept(trials) if was_interrupted else contextlib.nullcontext():
            self.callback.on_trial_start(trial=trial, trials=trials, **info)

    def on_trial_result(self, trial: Trial, result: dict[str, Any], **info: Any) -> None:
        iteration = result.get("training_iteration", 0)
        if trial in self._repeating and iteration <= self._heard[trial]:
            with self._past.contained(f"Steps that run again lack what {self._name} adds to results"):
                result.update(self._past.first_run(trial, result) | result)
                self._past.warn_if_changed(self._name, trial, result)
            if isinstance(self.callback, StandIn):  # a tracker must see how the step has come out
                with self._state_kept(info["trials"]):
                    self.callback.on_trial_result(trial=trial, result=result, **info)
            return
        self._repeating.discard(trial)
        self._heard[trial] = iteration
        self.callback.on_trial_result(trial=trial, result=result, **info)

    def on_trial_complete(self, trial: Trial, **info: object) -> None:
        self._started.discard(trial)
        self._interrupted.discard(trial)
        self.callback.on_trial_complete(trial=trial, **info)
