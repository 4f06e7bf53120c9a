"""What one launch or resume ran. Each attempt is complete, so a resume needs only the newest."""

from __future__ import annotations

import dataclasses
import json
import socket
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any


def utc_now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Attempt:
    """Fields from `places` on may be missing from a stored attempt, and then have their defaults."""

    number: int = 1
    kind: str = "launch"  # or "resume", or "plain" for Ray's own restore
    time: str = field(default_factory=utc_now)
    host: str = field(default_factory=socket.gethostname)
    python: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    code: str = "current"  # where this attempt's source came from
    changes: list[str] = field(default_factory=list)  # "name: old -> new"

    # For readers that unpickle nothing.
    trainable: str = ""
    rllib: bool = False
    metric: str = ""
    mode: str = ""
    total_trials: int = 0
    space: dict[str, str] = field(default_factory=dict)  # param_space, as path -> description
    stop: str = ""
    names: dict[str, list[str]] = field(default_factory=dict)  # category -> registered names
    unresolved: list[str] = field(default_factory=list)  # "category/name" that the driver did not know

    # Hashes of blobs.
    parts: dict[str, str] = field(default_factory=dict)  # argument -> its pickle
    unrecorded: dict[str, str] = field(default_factory=dict)  # argument -> why it has no pickle
    sources: list[str] = field(default_factory=list)
    artifacts: dict[str, str] = field(default_factory=dict)  # index -> "module:file name", or ""
    baseline: str = ""  # facts taken from Ray's own state, which replace the journal so far

    options: dict[str, Any] = field(default_factory=dict)  # RegistryCallback's
    first_entry: int = 1  # earlier attempts' entries from this number on were written too late
    budget_start_s: float = 0.0  # the running time at which the time budget began
    reopens: list[str] = field(default_factory=list)  # finished trials that a change lets go on
    reopens_search: bool = False
    state_file: str = ""  # the name under which Ray saves its state
    superseded: list[str] = field(default_factory=list)  # the state files that were there before

    places: dict[str, str] = field(default_factory=dict)  # "module:path" -> the artifact that it makes there
    checkpoint_frequency: int = 0
    # Environment variables that the script or the job set. None stands for a value that is withheld.
    driver_variables: dict[str, str | None] = field(default_factory=dict)
    worker_variables: dict[str, str | None] = field(default_factory=dict)
    removed_variables: list[str] = field(default_factory=list)
    inherited_variables: list[str] = field(default_factory=list)  # those that the source names
    directory: str = ""  # where the workers started; only a hint
    runtime_env: list[str] = field(default_factory=list)  # the job's settings that are not recorded

    @property
    def artifact_places(self) -> dict[str, str]:
        return {place: digest for digest, place in self.artifacts.items() if place} | self.places

    @property
    def withheld_variables(self) -> list[str]:
        both = (*self.driver_variables.items(), *self.worker_variables.items())
        return sorted({name for name, value in both if value is None})

    def to_json(self) -> bytes:
        return json.dumps(dataclasses.asdict(self), indent=1).encode()

    @classmethod
    def from_json(cls, data: bytes) -> Attempt | None:
        """None if the text is not a whole attempt."""
        try:
            values = json.loads(data)
        except (ValueError, RecursionError):
            return None
        model = dataclasses.asdict(cls())
        if not isinstance(values, dict):
            return None
        values = {name: model[name] for name in list(model)[list(model).index("places") :]} | values
        if any(type(values.get(name)) is not type(default) for name, default in model.items()):
            return None
        return cls(**{name: values[name] for name in model})
