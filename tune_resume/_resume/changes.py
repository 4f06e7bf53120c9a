"""What a resume changes on purpose."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from ray import tune

from tune_resume._plan.experiment import BY_BUDGET, BY_RULE, BY_STOP_ALL, State
from tune_resume._ray import resources, search, stoppers
from tune_resume._run import space
from tune_resume.errors import ResumeError, did_you_mean


@dataclass(frozen=True)
class Changes:
    """None leaves a thing as it was."""

    stop: Any = None
    num_samples: int | None = None
    time_budget_s: float | datetime.timedelta | None = None
    max_concurrent_trials: int | None = None
    resources: Any = None
    config: Mapping[str, Any] | None = None
    callbacks: Any = None

    def __post_init__(self) -> None:
        expectations = {
            "stop": (stoppers.is_rule, "a dict, a Stopper or a function of (trial_id, result)"),
            "num_samples": (lambda n: _is_count(n) or n == -1, "the new total, or -1 for no end"),
            "time_budget_s": (_is_duration, "a number of seconds above 0"),
            "max_concurrent_trials": (_is_count, "a whole number above 0"),
            "resources": (_is_request, "a dict such as {'cpu': 1, 'gpu': 0}, or a PlacementGroupFactory"),
            "config": (lambda config: isinstance(config, Mapping), "a dict of the values to change"),
            "callbacks": (_are_callbacks, "a list of tune.Callback objects"),
        }
        problems = [
            f"{name}={value!r} cannot be used. Pass {expectations[name][1]}."
            for name, value in self.given().items()
            if not expectations[name][0](value)
        ]
        if problems:
            raise ResumeError(*problems)

    def given(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) is not None}

    def describe(self, before: Mapping[str, Any], config: Mapping[str, Any]) -> list[str]:
        """`before` has the same names; `config` is the one that the overrides go on top of."""
        pairs = {name: (before.get(name), value) for name, value in self.given().items() if name != "config"}
        old_values = dict(space.leaves(config))
        for path, value in space.leaves(self.config or {}):
            pairs[f"config[{'/'.join(map(str, path))}]"] = old_values.get(path), value
        return [f"{name}: {_describe(old)} -> {_describe(new)}" for name, (old, new) in pairs.items()]

    def reopened(self, state: State) -> set[str]:
        """The finished trials that may go on."""
        reasons = set()
        if self.stop is not None:
            reasons |= {BY_RULE, BY_STOP_ALL}
        if self.time_budget_s is not None:
            reasons.add(BY_BUDGET)
        still_stopped = stoppers.stopped_by(self.stop, state) if self.stop is not None else set()
        return {t.id for t in state.trials.values() if t.has_finished and t.reason in reasons} - still_stopped

    def reopens_search(self, state: State) -> bool:
        return {BY_BUDGET: self.time_budget_s, BY_STOP_ALL: self.stop}.get(state.closed or "") is not None

    def problems(self, state: State, search_alg: Any, param_space: dict[str, Any]) -> list[str]:
        problems = []
        if self.num_samples is not None:
            total, existing = (
                search.count_trials(search_alg, param_space, self.num_samples),
                len(state.trials),
            )
            if total < existing:
                problems.append(
                    f"num_samples={self.num_samples} makes {total} trials, and {existing} exist already. "
                    "Pass the new total, not the number to add."
                )
            elif state.closed and not self.reopens_search(state):
                argument = "time_budget_s" if state.closed == BY_BUDGET else "stop"
                problems.append(
                    f"num_samples cannot add trials, because {argument} has ended the experiment. "
                    f"Pass a new {argument}= too."
                )
        return problems

    def config_problems(
        self, param_space: dict[str, Any], sampled: Iterable[str], is_rllib: bool
    ) -> list[str]:
        """`sampled` has the keys that trials were given, as a searcher can have a space of its own."""
        searched = [path for path, value in space.leaves(param_space) if space.is_searched(value)]
        searched += [tuple(key.split("/")) for key in sampled]
        problems = []
        for path, value in space.leaves(self.config or {}):
            name = "config" + "".join(f'["{key}"]' for key in path)
            if any(path[: len(other)] == other[: len(path)] for other in searched) or space.is_searched(
                value
            ):
                problems.append(
                    f"{name} cannot change at a resume, because it is searched. Launch a new experiment."
                )
            elif (
                not is_rllib
                and len(path) == 1
                and path[0] not in param_space
                and (hint := did_you_mean(str(path[0]), map(str, param_space)))
            ):
                problems.append(f"{name} is not in param_space, so nothing would read it.{hint}")
        return problems


def _describe(value: Any) -> str:
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():g}"
    return str(value.bundles) if isinstance(value, tune.PlacementGroupFactory) else space.describe(value)


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value > 0


def _is_duration(value: Any) -> bool:
    seconds = value.total_seconds() if isinstance(value, datetime.timedelta) else value
    return isinstance(seconds, int | float) and seconds > 0


def _is_request(value: Any) -> bool:
    try:
        resources.as_request(value)
    except (TypeError, ValueError, AttributeError):
        return False
    return True


def _are_callbacks(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, tune.Callback) for item in value)
