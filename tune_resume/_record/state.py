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

    @property
    def last_result(self) -> dict[str, Any]:
        return self.rows[max(self.rows)].values if self.rows else {}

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

    def metrics_at(self, point: Point) -> dict[str, Any]:
        if point.metrics is not None:
            return point.metrics
        row = self.rows.get(point.rows - 1)
        return row.values if row else {"training_iteration": point.iteration}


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
        self.trials, self.snapshots, self.closed = {}, [], None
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

    def _add_row(self, trial: TrialState, fact: Fact) -> None:
        values = fact["values"]
        if fact.get("same_config"):
            previous = trial.rows.get(fact["position"] - 1)
            values["config"] = previous.values.get("config") if previous else trial.config
        trial.rows[fact["position"]] = Row(self.clock, values, fact["judged"])

    def _add_point(self, trial: TrialState, fact: Fact) -> None:
        # Every point says who its trial is, so that no single entry is needed to rebuild it.
        trial.name, trial.folder, trial.ordinal = fact["name"], fact["folder"], fact["ordinal"]
        trial.bracket = fact.get("bracket", trial.bracket)
        trial.config = fact.get("config", trial.config)
        trial.points.append(Point(**fact["point"]))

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
    cut = [trial.rows.pop(position) for position in sorted(trial.rows) if position >= point.rows]
    was_interrupted = trial.status in (PENDING, RUNNING, PAUSED)
    trial.undone = [*trial.undone, *(r for r in cut if not r.values.get("done"))] if was_interrupted else []
    if trial.last_result.get("done"):
        trial.last_result["done"] = False
    trial.status = PAUSED if trial.is_paused else PENDING
    trial.reason = trial.logs = trial.pickled_result = None
