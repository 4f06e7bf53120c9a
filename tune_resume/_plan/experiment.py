"""The state of an experiment, as the journal's facts add up to it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tune_resume._record.journal import Fact, JournalReader
from tune_resume._record.record import Record

PENDING, RUNNING, PAUSED, TERMINATED, ERROR = "PENDING", "RUNNING", "PAUSED", "TERMINATED", "ERROR"

# Why a trial ended.
BY_ITSELF = "itself"
BY_RULE = "rule"
BY_SCHEDULER = "scheduler"
BY_STOP_ALL = "stop_all"  # a stopping rule ended the whole experiment
BY_BUDGET = "budget"
SKIPPED = "skipped"  # by resume_unfinished=False
NODE_LOST = "node_lost"


@dataclass(slots=True)  # like Point not frozen, which would slow the reading of a large journal
class Row:
    clock: int  # orders the facts of all trials
    values: dict[str, Any]
    judged: bool  # whether the scheduler was asked about it
    # Pickles of what JSON has altered in `values`. None in a row that is known only as JSON.
    exact: str | None = None
    exact_config: str = ""


@dataclass(slots=True)
class Point:
    """Where a trial can go on from: its start, a checkpoint, or another trial's checkpoint under PBT."""

    serial: int
    tag: str
    pickled_config: str
    checkpoint: str | None = None  # relative to the experiment
    files: dict[str, int] = field(default_factory=dict)
    index: int = -1  # of the trial's own newest checkpoint folder
    rows: int = 0
    iteration: int = 0
    metrics: dict[str, Any] | None = None  # where they are not those of the last row
    extra: bool = False  # saved by the clock or on a signal: not one that the user asked for


@dataclass(frozen=True, slots=True)
class Failure:
    attempt: int
    time: str
    text: str


@dataclass(slots=True)
class TrialState:
    id: str
    name: str = ""
    folder: str = ""
    ordinal: int = 0
    bracket: int | None = None  # ASHA's
    config: dict[str, Any] = field(default_factory=dict)  # as JSON
    status: str = PENDING
    reason: str | None = None
    created: int = 0
    ended: int = 0
    told: int = 0  # when the searcher was told that it had ended, which happens once
    points: list[Point] = field(default_factory=list)
    rows: dict[int, Row] = field(default_factory=dict)  # by position; damage leaves holes
    undone: list[Row] = field(default_factory=list)  # rolled back after the scheduler had seen them
    failures: list[Failure] = field(default_factory=list)
    logs: dict[str, int] | None = None  # the sizes of its log files when it ended
    pickled_result: str | None = None
    is_paused: bool = False  # also after a stop of the whole experiment, as its scheduler still thinks so
    cut: dict[int, Row] = field(default_factory=dict)  # rolled back, until it reports again
    exact_metrics: dict[int, str] = field(default_factory=dict)  # by the serial of a point that has its own
    highest_index: int = -1  # of the checkpoint folders that were ever journaled

    @property
    def last_row(self) -> Row:
        return self.rows[max(self.rows)] if self.rows else Row(0, {}, False)

    @property
    def missing_rows(self) -> int:
        return max(max(self.rows, default=-1) + 1, self.points[-1].rows if self.points else 0) - len(
            self.rows
        )

    @property
    def last_result(self) -> dict[str, Any]:
        return self.last_row.values

    @property
    def iteration(self) -> int:
        return int(self.last_result.get("training_iteration", 0))

    @property
    def has_failed(self) -> bool:
        return self.status == ERROR and self.reason != NODE_LOST

    @property
    def has_finished(self) -> bool:
        return self.status == TERMINATED and self.reason != SKIPPED

    @property
    def was_concluded(self) -> bool:
        """When a whole experiment is stopped, Tune tells neither the searcher nor the scheduler."""
        return self.status in (TERMINATED, ERROR) and self.reason not in (BY_STOP_ALL, BY_BUDGET)

    def row_at(self, point: Point) -> Row:
        """The metrics of a point's checkpoint."""
        if point.metrics is not None:
            return Row(0, point.metrics, False, self.exact_metrics.get(point.serial))
        return self.rows.get(point.rows - 1) or Row(0, {"training_iteration": point.iteration}, False)


@dataclass(frozen=True)
class Snapshot:
    """A pickle of the searcher and the scheduler, which knows every fact before it."""

    clock: int
    name: str
    digest: str


@dataclass
class State:
    trials: dict[str, TrialState] = field(default_factory=dict)
    snapshots: list[Snapshot] = field(default_factory=list)
    closed: str | None = None  # BY_STOP_ALL or BY_BUDGET: no more trials are created
    elapsed_s: float = 0.0
    clock: int = 0
    baseline_clock: int = 0  # the recorded searcher knows the facts up to here
    last_entry: int = 0
    lost_entries: int = 0
    checksums: dict[str, dict[str, int]] = field(default_factory=dict)  # checkpoint -> file -> CRC-32
    notes: list[tuple[int, str]] = field(default_factory=list)  # for the user, each with its attempt

    @classmethod
    def read(cls, record: Record) -> State:
        journal = JournalReader(record)
        state = cls(last_entry=journal.last, lost_entries=journal.lost)
        start = next((attempt for attempt in reversed(record.attempts) if attempt.baseline), None)
        if start:
            state.rebase(json.loads(record.blobs.get(start.baseline, "the trials")), start.number)
        for entry in journal:
            state.elapsed_s = entry.elapsed_s
            if not start or entry.attempt >= start.number:
                state.apply(entry.facts, entry.attempt)
        return state

    def rebase(self, facts: Iterable[Fact], attempt: int) -> None:
        self.trials, self.snapshots, self.closed, self.checksums = {}, [], None, {}
        self.apply(facts, attempt)
        self.baseline_clock = self.clock

    def in_order(self) -> list[TrialState]:
        """Without trials of which damage left too little to rebuild them."""
        return sorted((t for t in self.trials.values() if t.points), key=lambda trial: trial.ordinal)

    def apply(self, facts: Iterable[Fact], attempt: int) -> None:
        for fact in facts:
            self.clock += 1
            kind = fact["type"]
            if kind == "snapshot":
                self.snapshots.append(Snapshot(self.clock, fact["name"], fact["digest"]))
                continue
            if kind == "closed":
                self.closed = fact["reason"]
                continue
            if kind == "note":
                self.notes.append((attempt, str(fact["text"])))
                continue
            trial = self.trials.get(fact["trial"])
            if trial is None:
                trial = self.trials[fact["trial"]] = TrialState(fact["trial"], created=self.clock)
            if kind == "row":
                self._add_row(trial, fact)
            elif kind == "point":
                self._add_point(trial, fact)
            elif kind == "status":
                self._set_status(trial, fact)
            elif kind == "logs":
                trial.logs = fact["sizes"]
            elif kind == "failure":
                trial.failures.append(Failure(attempt, fact["time"], fact["text"]))
            elif kind == "rewind":
                _rewind(trial, fact)
            elif kind == "realign":
                _realign(trial, fact["rows"])

    def _add_row(self, trial: TrialState, fact: Fact) -> None:
        row = Row(self.clock, fact["values"], fact["judged"], fact.get("exact"), fact.get("exact_config", ""))
        previous = trial.rows.get(fact["position"] - 1)
        if fact.get("same_config"):
            row.values["config"] = previous.values.get("config") if previous else trial.config
            row.exact_config = previous.exact_config if previous else ""
        if fact.get("from_log"):  # it was reported long before it was journaled
            row.clock = previous.clock if previous else trial.created
        elif trial.cut:
            trial.cut = {}
        trial.rows[fact["position"]] = row

    def _add_point(self, trial: TrialState, fact: Fact) -> None:
        # Every point says who its trial is, so that no single entry is needed to rebuild it.
        trial.name, trial.folder, trial.ordinal = fact["name"], fact["folder"], fact["ordinal"]
        trial.bracket = fact.get("bracket", trial.bracket)
        trial.config = fact.get("config", trial.config)
        trial.points.append(point := Point(**fact["point"]))
        trial.highest_index = max(trial.highest_index, point.index)
        if "exact" in fact:
            trial.exact_metrics[point.serial] = fact["exact"]
        if "checksums" in fact:
            self.checksums[str(point.checkpoint)] = fact["checksums"]

    def _set_status(self, trial: TrialState, fact: Fact) -> None:
        trial.status, trial.reason = fact["status"], fact.get("reason")
        if trial.reason not in (BY_STOP_ALL, BY_BUDGET):
            trial.is_paused = trial.status == PAUSED
        trial.pickled_result, trial.logs, trial.ended = fact.get("result"), None, self.clock
        if trial.was_concluded and not trial.told:
            trial.told = self.clock


def _rewind(trial: TrialState, fact: Fact) -> None:
    point = Point(**fact["point"])
    trial.points = [*(earlier for earlier in trial.points if earlier.serial < point.serial), point]
    cut = {position: trial.rows.pop(position) for position in sorted(trial.rows) if position >= point.rows}
    trial.cut |= cut
    was_interrupted = trial.status in (PENDING, RUNNING, PAUSED)
    trial.undone = (
        [*trial.undone, *(r for r in cut.values() if not r.values.get("done"))] if was_interrupted else []
    )
    if trial.last_result.get("done"):
        trial.last_result["done"] = False
    trial.status = PAUSED if trial.is_paused else PENDING
    trial.reason = trial.logs = trial.pickled_result = None


def _realign(trial: TrialState, rows: int) -> None:
    """The trial has gone on from another place than it was rewound to."""
    trial.rows = {
        position: row for position, row in sorted((trial.rows | trial.cut).items()) if position < rows
    }
    standing = {id(row) for row in trial.rows.values()}
    trial.undone, trial.cut = [row for row in trial.undone if id(row) not in standing], {}
    trial.points = [point for point in trial.points if point.rows <= rows] or trial.points[:1]
    if trial.last_result.get("done"):
        trial.last_result["done"] = False
