"""An attempt describes one launch or resume. Each is complete, so a resume needs only the newest.

The names of the fields are the keys of the stored JSON. `docs/dev/record.md` describes them.
"""

from __future__ import annotations

import json
import re
import socket
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Literal, TypedDict

from tune_resume._common.named import Named
from tune_resume._common.nested import from_known_fields
from tune_resume._secrets.references import Place

# Every stored attempt has these. Any other field may be missing, and then has its default.
_REQUIRED = frozenset(
    "number kind time host python packages code changes trainable rllib metric mode total_trials "  # noqa: SIM905
    "space stop names unresolved parts unrecorded sources artifacts baseline options first_entry "
    "budget_start_s reopens reopens_search state_file superseded".split()
)


Carried = Literal["whole", "no_buffer", "off"]
"""How much of the state that checkpoints leave out is carried."""


class Options(TypedDict):
    """The options of `RegistryCallback` that stay in force at a resume."""

    include: list[str]
    exclude: list[str]
    metrics: Literal["sanitize", "raise", "off"]
    checkpoint_every_s: float | None
    state: Carried
    keep_all_state: bool
    save_within_s: dict[str, float]  # signal name -> seconds, where the user has chosen
    stalled_after: float | None  # in seconds


class Rewind(TypedDict, total=False):
    """The point that an attempt takes a trial back to, on purpose. It is empty if there is none."""

    trial: str
    serial: int
    seed: str  # of its new randomness, or ""


class Origin(TypedDict, total=False):
    """Where a fork came from. It is empty in any other attempt."""

    experiment: str  # only a hint
    trial: str
    checkpoint: str
    iteration: int
    launch: str  # the `launch_key` of the experiment


def default_options() -> Options:
    """Return the options of a callback that was given none."""
    return Options(
        include=[],
        exclude=[],
        metrics="sanitize",
        checkpoint_every_s=600,
        state="whole",
        keep_all_state=False,
        save_within_s={},
        stalled_after=None,
    )


def utc_now() -> str:
    """Return the time in ISO format, to the second."""
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


@dataclass(frozen=True)
class RunSummary:
    """What an attempt runs, for readers that unpickle nothing."""

    trainable: str = ""
    rllib: bool = False
    metric: str = ""
    mode: str = ""
    total_trials: int = 0
    space: dict[str, str] = field(default_factory=dict)  # param_space, as path -> description
    searched: list[str] = field(default_factory=list)  # those of its paths that the search fills in
    defaults: list[str] = field(default_factory=list)  # its keys whose values are RLlib's defaults
    stop: str = ""  # a description
    stop_limits: dict[str, float] = field(default_factory=dict)  # if the stopping rule is a dict
    time_budget_s: float = 0.0
    checkpoint_frequency: int = 0

    @property
    def iteration_limit(self) -> int:
        """The iteration at which the stopping rule ends a trial, or 0 if it names none."""
        return int(self.stop_limits.get("training_iteration", 0))


@dataclass(frozen=True)
class Software:
    """The Python and the packages under which an attempt runs."""

    python: str = ""
    packages: dict[str, str] = field(default_factory=dict)  # name -> version
    # The top-level modules of each package. Without them, `packages` has only the ones that were imported.
    package_modules: dict[str, list[str]] = field(default_factory=dict)
    package_origins: dict[str, str] = field(default_factory=dict)  # of those that are not from an index
    script_imports: dict[str, list[str]] = field(default_factory=dict)  # function -> the modules it imports


@dataclass(frozen=True)
class Environment:
    """The environment variables of an attempt, and where its workers start."""

    # Those that the script or the job set. None stands for a value that is withheld.
    driver_variables: dict[str, str | None] = field(default_factory=dict)
    worker_variables: dict[str, str | None] = field(default_factory=dict)
    removed_variables: list[str] = field(default_factory=list)
    inherited_variables: list[str] = field(default_factory=list)  # from the shell, and read by the code
    absent_variables: list[str] = field(default_factory=list)  # that the trials may read, and were unset
    needed_variables: list[str] = field(default_factory=list)  # that the trials read, and are withheld
    directory: str = ""  # where the workers started; only a hint
    runtime_env: list[str] = field(default_factory=list)  # the job's settings that are not recorded

    @property
    def withheld_variables(self) -> list[str]:
        both = (*self.driver_variables.items(), *self.worker_variables.items())
        return sorted({name for name, value in both if value is None})


@dataclass(frozen=True)
class Requested:
    """What the user has asked one resume to do differently."""

    changes: list[str] = field(default_factory=list)  # a line for each, for `status`
    reopens: list[str] = field(default_factory=list)  # finished trials that a change lets go on
    reopens_search: bool = False
    rewind: Rewind = field(default_factory=Rewind)
    rewind_asked: str = ""  # how the caller asked to go back, so that a requeued script does so only once


_GROUPS = {"run": RunSummary, "software": Software, "environment": Environment, "requested": Requested}


@dataclass(frozen=True)
class Attempt:
    """One launch or resume. Its file is one flat JSON object, which has the fields of the four groups too."""

    number: int = 1
    kind: str = "launch"  # or "resume", "fork", or "plain" for Ray's own restore
    time: str = field(default_factory=utc_now)
    host: str = field(default_factory=socket.gethostname)
    uid: str = ""  # random, and empty in a fork's first attempt
    origin: Origin = field(default_factory=Origin)
    loop: str = ""  # the script that runs a hand-written loop, where Tune does not run the experiment
    options: Options = field(default_factory=default_options)

    run: RunSummary = field(default_factory=RunSummary)
    software: Software = field(default_factory=Software)
    environment: Environment = field(default_factory=Environment)
    requested: Requested = field(default_factory=Requested)

    # What is stored among the blobs, by its hash.
    parts: dict[str, str] = field(default_factory=dict)  # argument -> its pickle
    unrecorded: dict[str, str] = field(default_factory=dict)  # argument -> why it has no pickle
    sources: list[str] = field(default_factory=list)
    artifacts: dict[str, str] = field(default_factory=dict)  # index -> "module:file name", or ""
    places: dict[str, str] = field(default_factory=dict)  # "module:path" -> the artifact that it makes there
    baseline: str = ""  # events taken from Tune's own state, which replace the journal so far

    # Where the source comes from.
    code: str = "current"  # or "recorded"
    recording: str = "first"  # attempts that run one recording of the project share this, and their output
    invocation: str = ""  # of a launch: a short digest of its script, arguments and variables

    # What a resume has to find again.
    names: dict[str, list[str]] = field(default_factory=dict)  # category -> registered names
    unresolved: list[str] = field(default_factory=list)  # "category/name" that the driver did not know
    named: list[Named] = field(default_factory=list)  # actors and placement groups
    secrets: dict[str, Place] = field(default_factory=dict)  # where each can be found
    mlflow_stores: dict[str, str] = field(default_factory=dict)  # a tracking URI -> what it has meant

    # Where it begins.
    first_entry: int = 1  # earlier attempts' entries from this number on were written too late
    budget_start_s: float = 0.0  # the running time at which the time budget began
    state_file: str = ""  # the name under which Ray saves its state
    superseded: list[str] = field(default_factory=list)  # the state files that were there before

    @property
    def launch_key(self) -> str:
        """Identifies an experiment by its first attempt. A fork has the key of its original."""
        return self.origin.get("launch") or f"{self.time}{self.host}"

    @property
    def artifact_places(self) -> dict[str, str]:
        """The index of the artifact that the code makes at each "module:path" in the project."""
        return {place: digest for digest, place in self.artifacts.items() if place} | self.places

    @classmethod
    def of(cls, /, **stored: object) -> Attempt:
        """Build an attempt from fields as its file has them."""
        stored |= {name: from_known_fields(group, stored) for name, group in _GROUPS.items()}
        return from_known_fields(cls, stored)

    def to_json(self) -> bytes:
        return json.dumps(self._flat(), indent=1).encode()

    @classmethod
    def from_json(cls, data: bytes) -> Attempt | None:
        """Read a stored attempt. Returns None if the text is not a whole one."""
        try:
            stored = json.loads(data)
            options = stored["options"]
            stored["options"] = {key: options.get(key, usual) for key, usual in default_options().items()}
            stored.setdefault("stop_limits", _limits_in_description(stored["stop"]))
        except (ValueError, RecursionError, TypeError, KeyError, AttributeError):
            return None
        is_typed = all(type(stored.get(name, usual)) is type(usual) for name, usual in cls()._flat().items())
        if is_typed and stored.keys() >= _REQUIRED:
            return cls.of(**stored)
        return None

    def _flat(self) -> dict[str, object]:
        """Return the fields as the file has them, with those of the groups at the top level."""
        fields = dict(vars(self))
        for name in _GROUPS:
            fields |= vars(fields.pop(name))
        return fields


def _limits_in_description(stop: str) -> dict[str, float]:
    """Formats 1 and 2 have the limit only in the description of the stopping rule."""
    match = re.search(r"'training_iteration': (\d+)[,.}]", stop)
    return {"training_iteration": int(match[1])} if match else {}
