"""The changes that a caller asks of a resume, and the finished trials that those let go on."""

import datetime
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ray import tune

from tune_resume._common.nested import flattened
from tune_resume._common.wording import in_short, option
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.trial import TrialState
from tune_resume._ray import resources, search
from tune_resume._record.events import BY_BUDGET, BY_ITSELF, BY_RULE, BY_STOP_ALL
from tune_resume._results.repeats import comparable
from tune_resume._run.arguments import RunArguments
from tune_resume._search.descriptions import Change, describe
from tune_resume._search.stopping import StopRule, is_rule, stopped_by
from tune_resume.errors import ResumeError


@dataclass(frozen=True)
class Changes:
    """The changes that were passed to `safe_restore`. None leaves an argument as it was."""

    stop: StopRule | None = None
    num_samples: int | None = None
    time_budget_s: float | datetime.timedelta | None = None
    max_concurrent_trials: int | None = None
    resources: object = None
    config: Mapping[str, object] | None = None
    callbacks: Sequence[tune.Callback] | None = None

    def __post_init__(self) -> None:
        expectations = {
            "stop": (is_rule, "a dict, a Stopper or a function of (trial_id, result)"),
            "num_samples": (lambda total: _is_count(total) or total == -1, "the new total, or -1 for no end"),
            "time_budget_s": (_is_duration, "a number of seconds above 0"),
            "max_concurrent_trials": (_is_count, "a whole number above 0"),
            "resources": (_is_request, "a dict such as {'cpu': 1, 'gpu': 0}, or a PlacementGroupFactory"),
            "config": (lambda config: isinstance(config, Mapping), "a dict of the values to change"),
            "callbacks": (_are_callbacks, "a list of tune.Callback objects"),
        }
        problems = []
        for name, value in self._given(*expectations).items():
            is_valid, expected = expectations[name]
            if not is_valid(value):
                problems.append(f"{name}={value!r} cannot be used. Pass {expected}.")
        if problems:
            raise ResumeError(*problems)

    def replacements(self) -> dict[str, object]:
        """Return the changes that replace a whole argument."""
        return self._given("stop", "resources", "callbacks")

    def settings(self) -> dict[str, Any]:
        """Return the changes to the run's `Settings`."""
        return self._given("num_samples", "time_budget_s", "max_concurrent_trials")

    def _given(self, *names: str) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name in names and value is not None}

    def describe(self, before: Mapping[str, object], config: Mapping[str, object]) -> list[Change]:
        """Describe each change. `before` has the old values, and `config` the old config."""
        given = self._given(*vars(self).keys() - {"config"})
        changes = [_change(name, before.get(name), new) for name, new in given.items()]
        old_values = flattened(config)
        for key, new in flattened(self.config).items():
            changes.append(_change(f"config[{key}]", old_values.get(key), new))
        return changes

    def reopened(self, experiment: Experiment) -> set[str]:
        """Return the ids of the finished trials that may go on."""
        trials = [
            trial for trial in experiment.trials.values() if trial.has_finished and self._lifts(trial.reason)
        ]
        returned = self._returned(experiment)
        if _has_finished(experiment):
            trials += returned
        else:  # a new config is for the unfinished trials alone, unless it makes a trial longer
            trials += filter(self._lengthens, returned)

        ids = {trial.id for trial in trials}
        if self.stop is not None:
            ids -= stopped_by(self.stop, experiment)
        return ids.union(experiment.unapplied_attempt.requested.reopens)

    def notes_on_returned(self, experiment: Experiment, reopened: Collection[str]) -> list[str]:
        """Name the trials that have returned under another config, and stay finished."""
        names = [trial.name for trial in self._returned(experiment) if trial.id not in reopened]
        if not names or _has_finished(experiment):
            return []
        return [
            f"The new config does not reach the finished {in_short(names, 3)}. "
            "To train longer, pass it again once all trials have finished."
        ]

    def _returned(self, experiment: Experiment) -> list[TrialState]:
        """Return the trials that have ended by themselves, and whose config this changes."""
        if not self.config or (experiment.latest and experiment.latest.run.rllib):
            return []
        return [
            trial
            for trial in experiment.in_order()
            if trial.has_finished and trial.reason == BY_ITSELF and self._changed_in(trial)
        ]

    def _changed_in(self, trial: TrialState) -> list[tuple[object, object]]:
        """Return the old and the new value of each override that changes a trial's config."""
        config = flattened(trial.last_row.values.get("config", trial.config))
        pairs = [(config.get(key), new) for key, new in flattened(self.config).items()]
        return [(old, new) for old, new in pairs if old != json.loads(json.dumps(new, default=str))]

    def _lengthens(self, trial: TrialState) -> bool:
        """Tell whether an override raises a number that the trial has counted up to, such as `epochs`."""
        metrics = comparable(trial.last_row.values, rllib=False)
        counts = {value for value in metrics.values() if type(value) is int}
        counts |= {count + 1 for count in counts}  # it may count from 0
        counts.add(trial.iteration)
        return any(
            type(old) is int and old in counts and isinstance(new, int) and new > old
            for old, new in self._changed_in(trial)
        )

    def reopens_search(self, experiment: Experiment) -> bool:
        """Tell whether a search that a budget or a rule has ended may make trials again."""
        return self._lifts(experiment.closed) or experiment.unapplied_attempt.requested.reopens_search

    def _lifts(self, reason: str | None) -> bool:
        """Tell whether the budget or the rule is replaced that was the `reason` for an end."""
        changes = {BY_BUDGET: self.time_budget_s, BY_STOP_ALL: self.stop, BY_RULE: self.stop}
        return changes.get(reason or "") is not None

    def check_total(self, experiment: Experiment, arguments: RunArguments) -> None:
        """Refuse a `num_samples` that can add no trials."""
        if self.num_samples is None:
            return
        if experiment.origin:
            raise ResumeError(
                "num_samples cannot add trials to a fork, which holds one trial. Fork again for another."
            )
        total = search.count_trials(arguments.searcher, arguments.param_space, self.num_samples)
        existing = len(experiment.trials)
        if total < existing:
            raise ResumeError(
                f"num_samples={self.num_samples} makes {total} trials, and {existing} exist already. "
                "Pass the new total, not the number to add."
            )
        if experiment.closed and not self.reopens_search(experiment):
            argument = "time_budget_s" if experiment.closed == BY_BUDGET else "stop"
            raise ResumeError(
                f"num_samples cannot add trials, because {argument} has ended the experiment. "
                f"Pass a new {option(argument)} too."
            )

    def check_budget(self, experiment: Experiment) -> None:
        """Refuse to take a trial back that would be stopped again at once."""
        if experiment.closed == BY_BUDGET and self.time_budget_s is None:
            raise ResumeError(
                "The trial cannot go on, because the experiment's time budget is spent. "
                f"Pass a new {option('time_budget_s')} too."
            )


def _has_finished(experiment: Experiment) -> bool:
    return all(trial.has_finished or trial.has_failed for trial in experiment.trials.values())


def _change(name: str, old: object, new: object) -> Change:
    return Change(name, _describe(old), _describe(new))


def _describe(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():g}"
    if isinstance(value, tune.PlacementGroupFactory):
        return str(value.bundles)
    return describe(value)


def _is_count(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value > 0


def _is_duration(value: object) -> bool:
    seconds = value.total_seconds() if isinstance(value, datetime.timedelta) else value
    return isinstance(seconds, int | float) and seconds > 0


def _is_request(value: object) -> bool:
    try:
        resources.as_request(value)
    except (TypeError, ValueError, AttributeError):
        return False
    return True


def _are_callbacks(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, tune.Callback) for item in value)
