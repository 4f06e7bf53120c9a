"""What one launch or resume ran. Each attempt is complete, so a resume needs only the newest."""

from __future__ import annotations

import dataclasses
import json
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


def _default_options() -> Options:
    return Options(
        include=[],
        exclude=[],
        metrics="sanitize",
        checkpoint_every_s=600,
        state="whole",
        keep_all_state=False,
        save_within_s={},
    )


def utc_now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Attempt:
    """One launch or resume: what it ran, and where its pickles and its source are among the blobs."""

    number: int = 1
    kind: str = "launch"  # or "resume", "fork", or "plain" for Ray's own restore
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
    baseline: str = ""  # events taken from Tune's own state, which replace the journal so far

    options: Options = field(default_factory=_default_options)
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
    inherited_variables: list[str] = field(default_factory=list)  # from the shell, and read by the code
    absent_variables: list[str] = field(default_factory=list)  # that the trials may read, and were unset
    needed_variables: list[str] = field(default_factory=list)  # that the trials read, and are withheld
    secrets: dict[str, Place] = field(default_factory=dict)  # where each can be found again
    directory: str = ""  # where the workers started; only a hint
    runtime_env: list[str] = field(default_factory=list)  # the job's settings that are not recorded

    rewind: Rewind = field(default_factory=Rewind)
    rewind_asked: str = ""  # how the caller asked to go back, so that a requeued script does so only once
    origin: Origin = field(default_factory=Origin)
    uid: str = ""  # random, and empty in a fork's first attempt
    loop: str = ""  # the script that runs a hand-written loop, where Tune does not run the experiment

    # The top-level modules of each of `packages`. Without them, those are only the ones that were imported.
    package_modules: dict[str, list[str]] = field(default_factory=dict)
    package_origins: dict[str, str] = field(default_factory=dict)  # of those that are not from an index
    script_imports: dict[str, list[str]] = field(default_factory=dict)  # function -> the modules it imports
    recording: str = "first"  # attempts that run one recording of the project share this, and their output
    invocation: str = ""  # of a launch: a short digest of its script, arguments and variables

    named: list[Named] = field(default_factory=list)  # the actors and placement groups that a resume needs
    mlflow_stores: dict[str, str] = field(default_factory=dict)  # a tracking URI -> what it has meant

    @property
    def launch_key(self) -> str:
        """What tells a first attempt from those of other experiments. A fork has that of its original."""
        return self.origin.get("launch") or f"{self.time}{self.host}"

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
        """Read a stored attempt. Returns None if the text is not a whole one."""
        try:
            values, defaults = json.loads(data), vars(cls())
            options = {key: values["options"].get(key, usual) for key, usual in _default_options().items()}
        except (ValueError, RecursionError, TypeError, KeyError, AttributeError):
            return None
        is_typed = all(type(values.get(name, usual)) is type(usual) for name, usual in defaults.items())
        is_whole = is_typed and values.keys() >= _REQUIRED
        return from_known_fields(cls, values | {"options": options}) if is_whole else None
