"""Reads Tune's own state files as JSON. The pickles inside them stay text."""

from __future__ import annotations

import json
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tune_resume._record.folder import Folder

_SAVED_STATE = (
    "experiment_state-*.json",
    "basic-variant-state-*.json",
    "search_gen_state-*.json",
    "searcher-state-*.pkl",
    "callback-states-*.pkl",
)


def is_state_file(name: str) -> bool:
    """Tell whether a file holds the state of Tune's controller, and so its trials."""
    return fnmatchcase(name, _SAVED_STATE[0])


def session_of(state_file: str) -> str:
    """Return the part of the name that the searcher's and the callbacks' files share."""
    return state_file.removeprefix("experiment_state-").removesuffix(".json")


def misleading_state(names: list[str], current: str) -> list[str]:
    """Return the files of other sessions that Tune could take for those of the state file `current`.

    Tune picks the last name, and the names hold the local time. A state file that sorts before `current`
    misleads nobody, and stays because a user may hold its path.
    """
    others = [name for name in names if is_saved_state(name) and session_of(current) not in name]
    if current not in names:
        return others
    return [name for name in others if not is_state_file(name) or name > current]


def is_saved_state(name: str) -> bool:
    """Tell whether a file holds the state of Tune's controller, search or callbacks."""
    return any(fnmatchcase(name, pattern) for pattern in _SAVED_STATE)


@dataclass(frozen=True)
class TuneTrial:
    """A trial as Tune last saved it."""

    id: str
    folder: str | None
    status: str
    trainable: str
    config: dict[str, object]
    last_result: dict[str, object]
    pickled: tuple[str, str]  # as Tune stores it
    stop: dict[str, object]

    @property
    def iteration(self) -> int:
        iteration = self.last_result.get("training_iteration")
        return iteration if isinstance(iteration, int) else 0


@dataclass(frozen=True)
class TuneState:
    """One `experiment_state-*.json`."""

    name: str
    started: float
    trials: list[TuneTrial]
    controller: dict[str, object]

    @property
    def metric(self) -> str | None:
        return str(self.controller.get("_metric") or "") or None

    @classmethod
    def newest(cls, experiment: Folder, names: list[str]) -> tuple[TuneState | None, list[str]]:
        """Return the readable state that was started last, in any time zone, and the unreadable files."""
        states = {name: cls._read(experiment, name) for name in names if is_state_file(name)}
        readable = [state for state in states.values() if state and state.trials]
        newest = max(readable, key=lambda state: state.started, default=None)
        return newest, [name for name, state in states.items() if state is None]

    @classmethod
    def _read(cls, experiment: Folder, name: str) -> TuneState | None:
        data = experiment.read(name)
        try:
            saved = json.loads(data or b"")
            trials = [_trial(*pair) for pair in saved["trial_data"]]
            return cls(name, float(saved["stats"]["start_time"]), trials, dict(saved["runner_data"]))
        except (ValueError, KeyError, TypeError, AttributeError):
            return None


def _trial(state_text: str, metadata_text: str) -> TuneTrial:
    state = json.loads(state_text)
    metadata = json.loads(metadata_text)
    return TuneTrial(
        str(state["trial_id"]),
        state["relative_logdir"],
        state["status"],
        state["trainable_name"],
        dict(state["config"]),
        dict(metadata.get("last_result") or {}),
        (state_text, metadata_text),
        state["stopping_criterion"],
    )
