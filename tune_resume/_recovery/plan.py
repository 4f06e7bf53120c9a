"""What resumes from where, and what is repaired: a pure function of the state and a listing of the files."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

from tune_resume._record.journal import Fact
from tune_resume._record.state import BY_RULE, Point, State, TrialState

Action = Literal["finished", "failed", "skip", "resume", "start"]
_LOGS = re.compile(r"result\.json|progress\.csv|events\.out\.tfevents\.[^/]*")
_ERRORS = ("error.txt", "error.pkl")


@dataclass(frozen=True)
class Choices:
    resume_unfinished: bool = True
    resume_errored: bool = False
    restart_errored: bool = False
    reopen: Collection[str] = ()  # finished trials that a new rule or budget lets go on


@dataclass(frozen=True)
class TrialPlan:
    trial: TrialState
    action: Action
    point: Point  # where it goes on from, or ended
    checkpoints: tuple[Point, ...]  # the complete ones up to there
    set_aside: tuple[str, ...] = ()
    rewrite_logs: bool = False
    note: str | None = None

    @property
    def runs(self) -> bool:
        return self.action in ("resume", "start")


@dataclass(frozen=True)
class Plan:
    trials: tuple[TrialPlan, ...]
    notes: tuple[str, ...]

    def rewinds(self) -> list[Fact]:
        running = (plan for plan in self.trials if plan.runs)
        return [
            {"type": "rewind", "trial": p.trial.id, "point": dataclasses.asdict(p.point)} for p in running
        ]

    def conclusions(self) -> list[Fact]:
        """For trials that a stop of the whole experiment ended and that stay so, though the rest goes on.

        Nobody was told of their end, so HyperBand or a `ConcurrencyLimiter` would wait for them for ever.
        """
        facts: list[Fact] = []
        for trial in (p.trial for p in self.trials if p.action == "finished" and not p.trial.was_concluded):
            ending = {"status": trial.status, "reason": BY_RULE, "result": trial.pickled_result}
            facts.append({"type": "status", "trial": trial.id, **ending})
            facts.append({"type": "logs", "trial": trial.id, "sizes": trial.logs})
        return facts


def make_plan(state: State, files: Mapping[str, int], choices: Choices) -> Plan:
    """`files` has the size of every file of the experiment."""
    folders = by_folder(files)
    plans = [_plan_trial(trial, files, folders[trial.folder], choices) for trial in state.in_order()]
    notes = [plan.note for plan in plans if plan.note]
    if lost := [trial.id for trial in state.trials.values() if not trial.points]:
        notes.append(f"The journal is too damaged to rebuild {', '.join(lost)}. New trials take their place.")
    if failed := sum(plan.action == "failed" for plan in plans):
        notes.append(
            f"{failed} failed trial{'s are' if failed > 1 else ' is'} skipped. "
            "resume_errored=True resumes from the last checkpoint, and restart_errored=True starts again."
        )
    return Plan(tuple(plans), tuple(notes))


def by_folder(files: Mapping[str, int]) -> dict[str, dict[str, int]]:
    folders: dict[str, dict[str, int]] = defaultdict(dict)
    for path, size in files.items():
        folder, _, name = path.partition("/")
        folders[folder][name] = size
    return folders


def is_complete(point: Point, files: Mapping[str, int]) -> bool:
    return point.checkpoint is not None and all(
        files.get(f"{point.checkpoint}/{name}") == size for name, size in point.files.items()
    )


def _plan_trial(
    trial: TrialState, files: Mapping[str, int], own: Mapping[str, int], choices: Choices
) -> TrialPlan:
    complete = [point for point in trial.points if is_complete(point, files)]
    action, note = _action(trial, complete, choices)
    if action not in ("resume", "start"):
        logs = {name: size for name, size in own.items() if _LOGS.fullmatch(name)}
        is_intact = trial.logs is not None and all(own.get(n) == size for n, size in trial.logs.items())
        stale = () if is_intact else tuple(f"{trial.folder}/{name}" for name in logs)
        return TrialPlan(trial, action, trial.points[-1], tuple(complete), stale, not is_intact, note)

    point = complete[-1] if action == "resume" else _start_of(trial, keep_changes=not trial.has_failed)
    newest = trial.points[-1]
    if newest.checkpoint and newest not in complete and (choices.resume_errored or not trial.has_failed):
        fallback = f"goes on from iteration {point.iteration}" if point.checkpoint else "starts again"
        note = f"Trial {trial.name} {fallback}, because {newest.checkpoint} is missing or incomplete."
    entries = sorted({name.partition("/")[0] for name in own})
    # Ray would merge new checkpoints into later folders, and append to the logs.
    stale_entries = [n for n in entries if _LOGS.fullmatch(n) or n in _ERRORS or index_of(n) > point.index]
    stale = tuple(f"{trial.folder}/{name}" for name in stale_entries)
    return TrialPlan(trial, action, point, tuple(complete if action == "resume" else ()), stale, True, note)


def _action(trial: TrialState, complete: list[Point], choices: Choices) -> tuple[Action, str | None]:
    go_on: Action = "resume" if complete else "start"
    if trial.has_failed:
        if choices.resume_errored:
            return go_on, None
        return ("start" if choices.restart_errored else "failed"), None
    if not trial.has_finished:
        return (go_on if choices.resume_unfinished else "skip"), None
    if trial.id not in choices.reopen:
        return "finished", None
    if complete or not trial.rows:
        return go_on, None
    return "finished", f"Trial {trial.name} has no checkpoint to go on from, so it stays finished."


def _start_of(trial: TrialState, keep_changes: bool) -> Point:
    starts = [point for point in trial.points if point.checkpoint is None]
    first = starts[-1] if starts and keep_changes else trial.points[0]
    return Point(first.serial, first.tag, first.pickled_config)


def index_of(path: str) -> int:
    """The number of a checkpoint's folder, and -1 for anything else."""
    match = re.fullmatch(r"checkpoint_(\d+)", path.rpartition("/")[2])
    return int(match[1]) if match else -1
