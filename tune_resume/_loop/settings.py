"""A loop's config as text, so that comparing it with a checkpoint's config unpickles nothing."""

import base64
import dataclasses
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy

from tune_resume._common.wording import listed
from tune_resume._rllib.hints import AlgorithmConfig
from tune_resume._rllib.internals import spellings
from tune_resume._rllib.overrides.internals import why_fixed
from tune_resume._rllib.state.internals import is_a, is_config, settings_of
from tune_resume._search.descriptions import Change, describe, describe_space, differences
from tune_resume._secrets import references
from tune_resume.errors import ResumeError
from tune_resume.handles import in_essence

_DEEPEST = 10
_FILLED_IN = ("policies/", "observation_space", "action_space", "rl_module_spec")
_SPECS = (
    "PolicySpec",
    "RLModuleSpec",
    "MultiRLModuleSpec",
    "SingleAgentRLModuleSpec",
    "MultiAgentRLModuleSpec",
)


@dataclass(frozen=True)
class Settings:
    """A description of each value of a config, under a path such as "model/fcnet_hiddens".

    Functions and classes count by their names, since a loop always runs the current code.
    """

    values: dict[str, str]

    @classmethod
    def of(cls, config: AlgorithmConfig) -> "Settings":
        return cls(describe_space(_as_plain(config)))

    @classmethod
    def loads(cls, text: str) -> "Settings":
        return cls(dict(json.loads(base64.b64decode(text))))

    def dumps(self) -> str:
        """Return the text that a loop's points hold in place of a pickled config."""
        values = references.current().keys.hide_texts(self.values)
        return base64.b64encode(json.dumps(values).encode()).decode()

    def is_left_open(self, path: str) -> bool:
        """Tell whether this is a setting that the user has not given, and that building fills in."""
        return path.lstrip("_").startswith(_FILLED_IN) and self.values.get(path, "None") == "None"

    def is_of_release(self, path: str, old: "Settings", usual: "Settings") -> bool:
        """Tell whether a setting has gone with a release of RLlib, or has come with one and is not set."""
        if path not in self.values:
            return True
        return path not in old.values and self.values[path] == usual.values.get(path)

    def changed_since(self, old: "Settings") -> dict[str, Change]:
        """Return the settings that differ, by their paths."""
        changes = differences(old.values, self.values, absent="None")
        return {
            change.name: dataclasses.replace(change, name=f"config[{change.name.lstrip('_')}]")
            for change in changes
        }


def refuse_fixed(
    config: AlgorithmConfig, changed: Mapping[str, Change], is_whole: bool, source: object
) -> None:
    """Refuse the changes that `safe_restore(config=...)` would refuse.

    `source` names the checkpoint, and `is_whole` says whether it carries the whole state.
    """
    lines = []
    for path, change in changed.items():
        if why := _why_fixed(config, path, is_whole):
            lines.append(f"{change} ({why})")
    if lines:
        raise ResumeError(
            listed(f"The config differs from that of {source} in ways that cannot be applied:", lines)
            + "\nPut these back, or train in a new folder, with warm_start() for the weights."
        )


def overrides_in(config: AlgorithmConfig, changed: Mapping[str, Change]) -> dict[str, object]:
    """Return the changed settings with their new values, which must win over a checkpoint's."""
    names = {path.partition("/")[0] for path in changed}
    return {name: value for name, value in settings_of(config).items() if name in names}


def _why_fixed(config: AlgorithmConfig, path: str, is_whole: bool) -> str | None:
    key, *inner = path.split("/")
    if key == "algo_class":
        return "the checkpoint is another algorithm's"
    samples_here = spellings(key)[0] == "num_env_runners" and not vars(config)[key]
    if samples_here and not vars(config).get("create_local_env_runner", True):
        return "a local env runner would not get the checkpoint's connector state"
    why = why_fixed(config, is_whole, key)
    if inner and not why:
        return why_fixed(config, is_whole, key, inner[0])
    return why


def _as_plain(value: Any, depth: int = _DEEPEST) -> Any:
    """Return a value with RLlib's own objects as dicts, which `describe` would name only by their class."""
    value = in_essence(value)
    if not depth:  # a dataclass may refer to itself
        return None
    if is_config(value):
        value = settings_of(value) | {"class": None}  # a config that was stored has this setting too
    elif is_a(value, *_SPECS) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        value = getattr(value, "__dict__", {})

    if isinstance(value, gymnasium.Space | os.PathLike):
        return str(value)
    if isinstance(value, Mapping):
        return {key: _as_plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(describe, value))
    if isinstance(value, list | tuple):
        return [_as_plain(item, depth - 1) for item in value]
    return value.item() if isinstance(value, numpy.generic) else value
