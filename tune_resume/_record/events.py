"""The events that the journal holds. `docs/dev/record.md` describes each.

An event is stored as a JSON object whose keys are the names of its fields, so those names must not change.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, get_args

from tune_resume._common.nested import from_known_fields

# The statuses of a trial, as Tune spells them.
PENDING = "PENDING"
RUNNING = "RUNNING"
PAUSED = "PAUSED"
TERMINATED = "TERMINATED"
ERROR = "ERROR"

# Why a trial ended.
BY_ITSELF = "itself"
BY_RULE = "rule"
BY_SCHEDULER = "scheduler"
BY_BUDGET = "budget"
NODE_LOST = "node_lost"
BY_STOP_ALL = "stop_all"  # a stopping rule ended the whole experiment
BY_FORK = "fork"  # closes the search for good: a fork holds one trial
SKIPPED = "skipped"  # by resume_unfinished=False

LogMarks = dict[str, list[int]]
"""Where log files end: for each name, the size and the CRC-32 of the bytes up to there."""


@dataclass(frozen=True, slots=True)
class Point:
    """Where a trial can go on from: its start, a checkpoint, or another trial's checkpoint under PBT."""

    serial: int  # counts the trial's points
    tag: str
    pickled_config: str
    checkpoint: str | None = None  # relative to the experiment
    files: dict[str, int] = field(default_factory=dict)  # the checkpoint's, with their sizes
    index: int = -1  # of the trial's own newest checkpoint folder
    rows: int = 0
    iteration: int = 0
    metrics: dict[str, Any] | None = None  # where they are not those of the last row
    extra: bool = False  # saved by the clock or on a signal: not one that the user asked for


@dataclass(frozen=True, slots=True)
class PointReached:
    """A trial was created, saved, or given a new config. Each names the trial, in case of damage."""

    type: ClassVar = "point"
    trial: str
    name: str
    folder: str
    ordinal: int
    point: Point
    config: dict[str, object] | None = None  # if it is new
    bracket: int | None = None  # ASHA's
    exact: str | None = None  # what JSON has altered in the point's metrics
    checksums: dict[str, int] | None = None  # file -> CRC-32
    branch: int = 0  # only in a baseline, which has no rewinds to count


@dataclass(frozen=True, slots=True)
class ResultReported:
    """A trial reported the result at this position of its history."""

    type: ClassVar = "row"
    trial: str
    position: int
    values: dict[str, Any]
    judged: bool  # whether the scheduler was asked about it
    same_config: bool = False  # as in the row before, and so left out
    exact: str | None = None  # pickles of what JSON has altered in `values`
    exact_config: str = ""
    from_log: bool = False  # taken from result.json by a resume
    logs: LogMarks | None = None  # of those that have grown since the row before
    tally: str = ""  # now and then, a pickle of Tune's `metric_analysis` of the results so far


@dataclass(frozen=True, slots=True)
class StatusChanged:
    """A trial has a new status. One that has ended has a reason and a pickle of its last result."""

    type: ClassVar = "status"
    trial: str
    status: str
    reason: str | None = None
    result: str | None = None


@dataclass(frozen=True, slots=True)
class LogsWritten:
    """The logs of a trial that has ended have these sizes."""

    type: ClassVar = "logs"
    trial: str
    sizes: dict[str, int] | None
    checksums: dict[str, int] | None = None  # file -> CRC-32


@dataclass(frozen=True, slots=True)
class FilesStaged:
    """Callbacks write these files in the trial's staging folder, so a resume puts them there again."""

    type: ClassVar = "staged"
    trial: str
    names: list[str]


@dataclass(frozen=True, slots=True)
class LogsCut:
    """A resume cut a trial's logs after this many rows, where the files that were open had these sizes."""

    type: ClassVar = "cut"
    trial: str
    rows: int
    sizes: dict[str, int]


@dataclass(frozen=True, slots=True)
class TrialFailed:
    """A trial raised or died. Tune may still retry it."""

    type: ClassVar = "failure"
    trial: str
    time: str
    text: str
    node_lost: bool = False  # and so it is not the trial's fault
    is_withheld: bool = False  # from the searcher, which then hears how the trial ends after a resume


@dataclass(frozen=True, slots=True)
class SearcherTold:
    """The searcher was told of a withheld failure after all, since it would not go on without that."""

    type: ClassVar = "told"
    trial: str


@dataclass(frozen=True, slots=True)
class TrialRewound:
    """A resume rolled a trial back to a point."""

    type: ClassVar = "rewind"
    trial: str
    point: Point


@dataclass(frozen=True, slots=True)
class TrialRealigned:
    """A rewound trial turned out to go on after this many rows."""

    type: ClassVar = "realign"
    trial: str
    rows: int


@dataclass(frozen=True, slots=True)
class StepRepeated:
    """A step ran again after a resume. The event sums up all that the attempt has compared of the trial."""

    type: ClassVar = "repeat"
    trial: str
    steps: int
    iteration: int  # of the first difference, or else of this step
    metric: str = ""  # the first that differs
    first: str = ""  # the metric's two values, as text
    again: str = ""
    identical: int = 0  # how many metrics were the same in every step
    differing: int = 0  # how many were not
    others: list[str] = field(default_factory=list)  # the first few that differ, apart from `metric`


@dataclass(frozen=True, slots=True)
class _PickleSaved:
    """A pickle was written to a file among the record's snapshots."""

    name: str
    digest: str


class SnapshotSaved(_PickleSaved):
    """The searcher and the scheduler were pickled, knowing every event before."""

    type: ClassVar = "snapshot"


class CallbacksSaved(_PickleSaved):
    """The states of the user's callbacks were pickled, knowing every event before."""

    type: ClassVar = "callbacks"


class SearcherSaved(_PickleSaved):
    """A searcher was pickled, so that snapshots need only say what it has heard since."""

    type: ClassVar = "searcher"


@dataclass(frozen=True, slots=True)
class SearchClosed:
    """No more trials are created, for this reason. None opens the search again."""

    type: ClassVar = "closed"
    reason: str | None


@dataclass(frozen=True, slots=True)
class NoteTaken:
    """The user was told something that `status`, `doctor` and the next resume repeat."""

    type: ClassVar = "note"
    text: str


TrialEvent = (
    PointReached
    | ResultReported
    | StatusChanged
    | LogsWritten
    | LogsCut
    | FilesStaged
    | TrialFailed
    | SearcherTold
    | TrialRewound
    | TrialRealigned
    | StepRepeated
)
Snapshot = SnapshotSaved | CallbacksSaved | SearcherSaved
Event = TrialEvent | Snapshot | SearchClosed | NoteTaken
_CLASSES: dict[str, type[Event]] = {cls.type: cls for cls in get_args(Event)}
TYPES = tuple(_CLASSES)


def to_json(event: Event) -> dict[str, object]:
    """Return an event's type and those of its fields that do not have their default."""
    values: dict[str, object] = {"type": event.type}
    for name, member in event.__dataclass_fields__.items():
        value = getattr(event, name)
        if isinstance(value, Point):
            value = {key: getattr(value, key) for key in value.__dataclass_fields__}
        if value is not member.default:
            values[name] = value
    return values


def from_json(stored: list[dict[str, Any]]) -> list[Event]:
    """Return the events that `to_json` gave, without the types and fields that a later release added."""
    events = []
    for values in stored:
        if "point" in values:
            values["point"] = from_known_fields(Point, values["point"])
        if cls := _CLASSES.get(values.pop("type")):
            events.append(from_known_fields(cls, values))
    return events
