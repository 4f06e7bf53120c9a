"""Finds the trials that have stalled, and knows which of their later results are repeats."""

import logging
import time
from collections import Counter
from typing import Any

import ray
from ray.tune import TuneError

from tune_resume._common.containment import ignored
from tune_resume._common.durations import in_words
from tune_resume._ray.controller import Controller
from tune_resume._ray.protocols import Trial
from tune_resume._results.encoding import as_json
from tune_resume._results.repeats import comparable
from tune_resume._run.stalls.stacks import stacks_of

logger = logging.getLogger(__name__)

RETRIES = 3  # from one checkpoint; a further stall is a failure like any other
LEAST_START_S = 60.0  # a new process needs time for its imports, however quick its steps are
_CHECK_EVERY_S = 0.5
_LONGEST_TICK_S = 5.0  # after a longer one the job was suspended, or the driver was busy


class TrialStalled(TuneError):  # type: ignore[misc]
    """The failure of a trial that was killed for reporting nothing."""

    preempted = False  # Ray's word for a failure that does not count against the trial


class Stalls:
    """Watches the actors of a controller. With a limit of None it does nothing."""

    def __init__(self, controller: Controller, limit_s: float | None, is_rllib: bool) -> None:
        self._controller = controller
        self._limit_s = limit_s
        self._is_rllib = is_rllib
        self._checked_at = time.monotonic()
        self._waited_s: dict[ray.ObjectRef, float] = {}
        self._killed: dict[Trial, TrialStalled] = {}  # until Tune has noticed
        self._counts = Counter[tuple[Trial, str | None]]()  # by the checkpoint that the trial goes back to
        self._first_results: dict[Trial, str] = {}
        self._seen: dict[
            Trial, tuple[int, dict[str, Any]]
        ] = {}  # the last step to pass over, the last result

    def check(self) -> None:
        """Kill the actor of each trial that has kept Tune waiting for too long."""
        tick_s = time.monotonic() - self._checked_at
        if not self._limit_s or tick_s < _CHECK_EVERY_S:
            return
        self._checked_at += tick_s
        tick_s = min(tick_s, _LONGEST_TICK_S)
        calls = self._controller.awaited_calls()
        self._waited_s = {call: self._waited_s.get(call, -tick_s) + tick_s for call in calls}

        for call, trial in calls.items():
            has_started = trial in self._controller.running_trials
            limit_s = self._limit_s if has_started else max(self._limit_s, LEAST_START_S)
            if self._waited_s[call] > limit_s and trial not in self._killed and not _is_answered(call):
                stacks = stacks_of(self._controller.placement_group_of(trial))
                if not _is_answered(call):
                    self._kill(trial, limit_s, stacks)

    def take_failure(self, trial: Trial) -> TrialStalled | None:
        """Return the failure to report for a trial, if its actor has died because it had stalled."""
        return self._killed.pop(trial, None)

    def passes_over(self, trial: Trial, result: dict[str, Any]) -> bool:
        """Tell whether Tune has had this result before the trial stalled."""
        if not self._limit_s:
            return False
        iteration = result.get("training_iteration", 0)
        is_repeat = not result.get("should_checkpoint") and not result.get("done")
        if iteration == 1:  # without a checkpoint, a function may as well go on from files of its own
            with ignored():
                metrics = as_json(comparable(result, rllib=self._is_rllib))
                is_repeat &= self._first_results.setdefault(trial, metrics) == metrics

        last_seen, last_result = self._seen.get(trial, (0, {}))
        if is_repeat and 0 < iteration <= last_seen:
            trial.run_metadata.last_result = last_result  # the restore has put the checkpoint's there
            return True
        self._seen.pop(trial, None)
        return False

    def _kill(self, trial: Trial, limit_s: float, stacks: str) -> None:
        start = trial, trial.checkpoint.path if trial.checkpoint else None
        self._counts[start] += 1
        cause = f"reported nothing for {in_words(limit_s)}"
        failure = TrialStalled(f"{stacks}\nTrialStalled: The trial has {cause}.")
        failure.preempted = self._counts[start] <= RETRIES

        outcome = "It goes on from its last checkpoint" if trial.checkpoint else "It starts again"
        if not failure.preempted:
            outcome = f"That is a failure, after {RETRIES} retries that got no further"
        elif trial not in self._seen:
            # The step whose save hangs is shown again, or that save would never be asked for.
            last_seen = trial.last_result.get("training_iteration", 0) - trial.is_saving
            self._seen[trial] = last_seen, trial.last_result
        logger.warning("Trial %s has %s. %s. Its error.txt has the stacks.", trial, cause, outcome)
        self._killed[trial] = failure
        self._controller.kill_actor(trial)


def _is_answered(call: ray.ObjectRef) -> bool:
    return bool(ray.wait([call], timeout=0)[0])
