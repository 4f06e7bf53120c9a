"""What the caller of `safe_restore` asked for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ray import tune
from ray.tune.schedulers import FIFOScheduler

from tune_resume._integrations.callbacks.keys import keys_of
from tune_resume._plan.going_back import RewindRequest
from tune_resume._plan.plan import Choices
from tune_resume._plan.problems import Allowed
from tune_resume._ray import search, space
from tune_resume._record.folder import Folder
from tune_resume._resume.changes import Changes
from tune_resume._worker.bundle import Bundle

Code = Literal["recorded", "current"]
_SETTINGS = (
    "metric",
    "mode",
    "num_samples",
    "time_budget_s",
    "checkpoint_config",
    "callbacks",
    "max_failures",
    "fail_fast",
)


@dataclass(frozen=True)
class Script:
    """What `resume_or_start` and `tune-resume run` know of the experiment that a script describes."""

    arguments: Mapping[str, Any]  # these stand in for any that could not be recorded
    settings: Mapping[str, Any]
    options: Mapping[str, object]  # of its `RegistryCallback`, if it has one
    is_run_again: bool  # then what differs comes from chance, the clock or the machine, and not from the user
    runs_own_callbacks: bool = False  # and not the recorded copies

    @classmethod
    def of(cls, call: Mapping[str, Any], options: Mapping[str, object], is_run_again: bool) -> "Script":
        """Describe a script by the arguments that it has for `tune.run`."""
        arguments = {
            "trainable": call["run_or_experiment"],
            "param_space": space.as_dict(call["config"]) or {},
            "stop": call["stop"],
            "searcher": search.as_tune_builds(call["search_alg"], call["max_concurrent_trials"]),
        }
        settings = {name: call[name] for name in _SETTINGS}
        scheduler = call["scheduler"] or FIFOScheduler()
        settings["scheduler"] = tune.create_scheduler(scheduler) if isinstance(scheduler, str) else scheduler
        if call["scheduler"]:
            arguments["scheduler"] = call["scheduler"]
        return cls(arguments, settings, options, is_run_again)


@dataclass(frozen=True)
class Request:
    """The arguments of `safe_restore`, sorted by what they do to the recorded ones."""

    folder: Folder
    choices: Choices
    changes: Changes
    code: Code
    bundle: Bundle  # registrations that win over the recorded ones
    passed: Mapping[str, object]  # `trainable` and `param_space`, which must be this experiment's
    script: Script | None = None  # if the caller describes the experiment again
    going_back: RewindRequest = field(default_factory=RewindRequest)
    allowed: Allowed = field(default_factory=Allowed)
    options: Any = field(default_factory=dict)  # of the callback: those that replace the recorded ones
    launch: int | None = None  # by default the one that ran last
    rejected: Mapping[str, object] = field(default_factory=dict)  # old defaults that this Ray does not take

    @property
    def keys(self) -> dict[str, str]:
        """The trackers' keys in the caller's callbacks, each with its variable."""
        keys = keys_of(self.changes.callbacks)
        if self.script:
            keys |= keys_of(self.script.settings["callbacks"])
        return keys

    @property
    def fallbacks(self) -> Mapping[str, object]:
        """The script's own arguments, for what could not be recorded."""
        return self.script.arguments if self.script else {}

    def supplied(self, unrecorded: Collection[str]) -> dict[str, object]:
        """Return the arguments that come from the caller, and not from the record."""
        needed = {name: value for name, value in self.fallbacks.items() if name in unrecorded}
        return {**needed, **self.passed, **self.changes.replacements()}
