"""What the caller of `safe_restore` asked for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tune_resume._integrations.callbacks.keys import keys_of
from tune_resume._plan.going_back import RewindRequest
from tune_resume._plan.plan import Choices
from tune_resume._plan.problems import Allowed
from tune_resume._record.folder import Folder
from tune_resume._resume.changes import Changes
from tune_resume._worker.bundle import Bundle

Code = Literal["recorded", "current"]


@dataclass(frozen=True)
class Script:
    """What `resume_or_start` knows of its `Tuner`."""

    arguments: Mapping[str, object]  # these stand in for any that could not be recorded
    settings: Mapping[str, Any]
    options: Mapping[str, object]  # of its `RegistryCallback`, if it has one
    keys: Mapping[str, str]  # of its trackers
    is_run_again: bool  # then what differs comes from chance, the clock or the machine, and not from the user


@dataclass(frozen=True)
class Request:
    """The arguments of `safe_restore`, sorted by what they do to the recorded ones."""

    folder: Folder
    choices: Choices
    changes: Changes
    code: Code
    bundle: Bundle  # registrations that win over the recorded ones
    passed: Mapping[str, object]  # `trainable` and `param_space`, which must be this experiment's
    script: Script | None = None  # if the caller is `resume_or_start`
    going_back: RewindRequest = field(default_factory=RewindRequest)
    allowed: Allowed = field(default_factory=Allowed)
    save_within_s: dict[str, float] = field(default_factory=dict)  # if any, in place of the recorded
    launch: int | None = None  # by default the one that ran last

    @property
    def keys(self) -> dict[str, str]:
        """The trackers' keys in the caller's callbacks, each with its variable."""
        keys = keys_of(self.changes.callbacks)
        if self.script:
            keys |= self.script.keys
        return keys

    @property
    def fallbacks(self) -> Mapping[str, object]:
        """The script's own arguments, for what could not be recorded."""
        return self.script.arguments if self.script else {}

    def supplied(self, unrecorded: Collection[str]) -> dict[str, object]:
        """Return the arguments that come from the caller, and not from the record."""
        needed = {name: value for name, value in self.fallbacks.items() if name in unrecorded}
        return {**needed, **self.passed, **self.changes.replacements()}
