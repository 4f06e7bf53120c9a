"""Tune's own state files, read as JSON. The pickles inside stay text."""

from __future__ import annotations

import fnmatch
import json
from dataclasses import dataclass
from typing import Any

from tune_resume._record.folder import Folder

_SAVED_STATE = (
    "experiment_state-*.json",
    "basic-variant-state-*.json",
    "search_gen_state-*.json",
    "searcher-state-*.pkl",
    "callback-states-*.pkl",
)


def is_state_file(name: str) -> bool:
    return fnmatch.fnmatchcase(name, _SAVED_STATE[0])


def session_of(state_file: str) -> str:
    """The part of the name that the searcher's and the callbacks' files share."""
    return state_file.removeprefix("experiment_state-").removesuffix(".json")


def is_saved_state(name: str) -> bool:
    """Tune picks the newest of each kind by its name, which holds local time."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in _SAVED_STATE)


@dataclass(frozen=True)
class RayTrial:
    id: str
    folder: str | None
    status: str
    trainable: str
    config: dict[str, Any]
    last_result: dict[str, Any]
    pickled: tuple[str, str]  # as Tune stores it
    stop: dict[str, Any]

    @property
    def iteration(self) -> int:
        iteration = self.last_result.get("training_iteration")
        return iteration if isinstance(iteration, int) else 0


@dataclass(frozen=True)
class RayState:
    name: str
    started: float
    trials: list[RayTrial]
    controller: dict[str, Any]

    @classmethod
    def newest(cls, experiment: Folder, names: list[str]) -> tuple[RayState | None, list[str]]:
        """The readable state that was started last, whatever the time zone, and the unreadable files."""
        states = {name: cls._read(experiment, name) for name in names if is_state_file(name)}
        readable = [state for state in states.values() if state and state.trials]
        newest = max(readable, key=lambda state: state.started, default=None)
        return newest, [name for name, state in states.items() if state is None]

    @classmethod
    def _read(cls, experiment: Folder, name: str) -> RayState | None:
        try:
            saved = json.loads(experiment.read(name) or b"")
            trials = [_trial(*pair) for pair in saved["trial_data"]]
            return cls(name, float(saved["stats"]["start_time"]), trials, dict(saved["runner_data"]))
        except (ValueError, KeyError, TypeError, AttributeError):
            return None


def _trial(state_text: str, metadata_text: str) -> RayTrial:
    state, metadata = json.loads(state_text), json.loads(metadata_text)
    return RayTrial(
        str(state["trial_id"]),
        state["relative_logdir"],
        state["status"],
        state["trainable_name"],
        dict(state["config"]),
        dict(metadata.get("last_result") or {}),
        (state_text, metadata_text),
        state["stopping_criterion"],
    )
