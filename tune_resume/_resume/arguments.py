"""Apply a resume's changes to the arguments and the record's parts, so that they stay in force."""

from __future__ import annotations

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Any

from tune_resume._pickles.store import PickleStore
from tune_resume._plan.experiment import State
from tune_resume._plan.reading import Survey
from tune_resume._ray import registry as tune_registry
from tune_resume._ray import search
from tune_resume._resume.changes import Changes
from tune_resume._run import space
from tune_resume._run import trial_events as facts
from tune_resume.errors import ResumeError

OWN_PARTS = ("stop", "callbacks", "resources")  # `config` is merged into its part, and the rest are settings


@dataclass(frozen=True)
class Course:
    log: list[str]
    reopens: list[str]
    reopens_search: bool


def change_course(changes: Changes, found: Survey, parts: PickleStore, arguments: dict[str, Any]) -> Course:
    state, overrides = found.state, arguments.get("config") or {}
    if problems := changes.problems(state, arguments["searcher"], arguments["param_space"]):
        raise ResumeError(*problems)
    log = changes.describe(
        _before(changes, found, arguments), space.merged(arguments["param_space"], overrides)
    )
    changed = {}
    if settings := {name: v for name, v in changes.given().items() if name not in (*OWN_PARTS, "config")}:
        changed["settings"] = arguments["settings"] | settings
    if changes.config:
        changed["config"] = space.merged(overrides, _checked_overrides(changes, state, parts, arguments))
    for name, value in changed.items():
        arguments[name] = value
        parts.put(name, value)
    reopens, reopens_search = changes.reopened(state), changes.reopens_search(state)
    last = found.record and found.record.latest
    if last and state.last_entry < last.first_entry:  # it was killed before it could act on its changes
        reopens, reopens_search = reopens | set(last.reopens), reopens_search or last.reopens_search
    return Course(log, sorted(reopens), reopens_search)


def _before(changes: Changes, found: Survey, arguments: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = arguments["settings"]
    before = {
        "max_concurrent_trials": search.concurrency_of(arguments["searcher"]),
        "resources": settings.get("resources_per_trial"),
        "stop": found.ray_state and found.ray_state.trials[0].stop,
    }
    if found.record:
        earlier = PickleStore(found.record.blobs, found.record.latest.parts)
        for name in changes.given().keys() & OWN_PARTS & earlier.digests.keys():
            with contextlib.suppress(ResumeError):  # a thing that no longer loads can still be replaced
                before[name] = earlier.get(name, dry=True)
    return before | settings


def _checked_overrides(
    changes: Changes, state: State, parts: PickleStore, arguments: dict[str, Any]
) -> dict[str, Any]:
    param_space, trainable = arguments["param_space"], arguments["trainable"]
    config, sampled = space.unsearched(param_space), dict[str, Any]()
    for trial in state.in_order()[-1:]:
        pickles = facts.Configs(space.resolvers_of(param_space), parts.blobs)
        config, _, sampled = pickles.loads(trial.points[-1].pickled_config, dry=True)
    is_rllib = tune_registry.is_rllib(trainable)
    problems = changes.config_problems(param_space, sampled, is_rllib)
    if is_rllib and not problems:
        from tune_resume._rllib.overrides import translate

        config = space.merged(config, arguments.get("config") or {})
        spelled = translate(tune_registry.trainable_class(trainable), config, dict(changes.config or {}))
        changes = dataclasses.replace(changes, config=spelled)
        problems = changes.config_problems(param_space, sampled, is_rllib)  # a synonym may be searched
    if problems:
        raise ResumeError(*problems)
    return dict(changes.config or {})
