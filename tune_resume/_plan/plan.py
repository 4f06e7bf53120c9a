"""Plans where each trial goes on from and what is repaired, from an experiment and a list of its files."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from tune_resume._checkpoints.inspection import Inspection, ReadingInspection, by_folder, is_complete
from tune_resume._checkpoints.set_aside import folders_after, last_kept_in_place, stale_after
from tune_resume._common.progress import counted
from tune_resume._common.wording import in_short, option
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.trial import TrialState
from tune_resume._logs.cuts import LogPlan, are_logs_whole, plan_logs
from tune_resume._record.events import (
    BY_RULE,
    Event,
    LogsCut,
    LogsWritten,
    Point,
    StatusChanged,
    TrialRewound,
)

Action = Literal["finished", "failed", "skip", "resume", "start"]
_ERROR_FILES = ("error.txt", "error.pkl")
_TRUSTING = Inspection()


@dataclass(frozen=True)
class Choices:
    """Which trials the user wants to go on."""

    resume_unfinished: bool = True
    resume_errored: bool = False
    restart_errored: bool = False
    reopen: Collection[str] = ()  # trials that a new rule or budget lets go on, or that were taken back


@dataclass(frozen=True)
class TrialPlan:
    """What a resume does with one trial."""

    trial: TrialState
    action: Action
    point: Point  # where it goes on from, or ended
    checkpoints: tuple[Point, ...]  # the complete ones up to there
    set_aside: tuple[str, ...] = ()
    logs: LogPlan | None = None  # unless they stay as they are
    note: str | None = None
    last_kept: int = -1  # the highest number of a checkpoint that is set aside and stays in its place

    @property
    def last_index(self) -> int:
        """The number after which the trial's next checkpoint comes."""
        return max(self.point.index, self.last_kept)

    @property
    def own_checkpoints(self) -> list[Point]:
        """The last point of each of its checkpoints, without those that PBT has lent it."""
        points = {str(point.checkpoint): point for point in self.checkpoints}
        return [point for path, point in points.items() if path.startswith(f"{self.trial.folder}/")]

    @property
    def runs(self) -> bool:
        """Whether the resume runs the trial."""
        return self.action in ("resume", "start")


@dataclass(frozen=True)
class Plan:
    """What a resume does with every trial, and what the user should know of that."""

    trials: tuple[TrialPlan, ...]
    notes: tuple[str, ...]

    @property
    def starting_points(self) -> list[Point]:
        """Where the trials that run go on from."""
        return [plan.point for plan in self.trials if plan.runs]

    def rewinds(self) -> list[Event]:
        """Return the events that roll each trial that runs back to its point."""
        return [TrialRewound(plan.trial.id, plan.point) for plan in self.trials if plan.runs]

    def cuts(self) -> list[Event]:
        """Return the events that say where the logs are cut."""
        return [
            LogsCut(plan.trial.id, plan.logs.rows, dict(plan.logs.open_sizes))
            for plan in self.trials
            if plan.logs
        ]

    def conclusions(self) -> Iterator[Event]:
        """Yield a proper end for each trial that a stop of the whole experiment ended, and that stays so.

        Nobody was told of their end, so HyperBand or a `ConcurrencyLimiter` would wait for them for ever.
        """
        for plan in self.trials:
            trial = plan.trial
            if plan.action == "finished" and not trial.was_concluded:
                yield StatusChanged(trial.id, trial.status, BY_RULE, trial.pickled_result)
                yield LogsWritten(trial.id, trial.logs, trial.log_checksums)


def plan_resume(experiment: Experiment, choices: Choices, *, reads_files: bool = True) -> Plan:
    """Plan a resume from the experiment's folder, for Tune, for a loop or for `doctor`.

    Without `reads_files` the checkpoints and logs are trusted, since they can be large.
    """
    inspection = ReadingInspection(experiment.folder, experiment.checksums) if reads_files else _TRUSTING
    files = experiment.files if experiment.trials else {}
    plan = make_plan(experiment, files, choices, inspection)
    return Plan(plan.trials, (*experiment.notes_on_files, *plan.notes))


def make_plan(
    experiment: Experiment, files: Mapping[str, int], choices: Choices, inspection: Inspection = _TRUSTING
) -> Plan:
    """Plan a resume. `files` has the size of every file of the experiment."""
    folders = by_folder(files)
    plans = [
        _plan_trial(experiment, trial, files, folders[trial.folder], choices, inspection)
        for trial in counted("Checking the trials' files", experiment.in_order())
    ]

    notes = [plan.note for plan in plans if plan.note]
    if lost := [trial.id for trial in experiment.trials.values() if not trial.points]:
        notes.append(f"The journal is too damaged to rebuild {', '.join(lost)}. New trials take their place.")
    if names := [plan.trial.name for plan in plans if _lacks_final_checkpoint(plan)]:
        notes.append(
            f"The last checkpoint of the finished {in_short(names, 3)} is missing or incomplete, "
            "so the results give an earlier one, or none."
        )
    if failed := sum(plan.action == "failed" for plan in plans):
        notes.append(
            f"{failed} failed trial{'s are' if failed > 1 else ' is'} skipped. "
            f"{option('resume_errored', True)} resumes from the last checkpoint, and "
            f"{option('restart_errored', True)} starts again."
        )
    return Plan(tuple(plans), tuple(notes))


def _lacks_final_checkpoint(plan: TrialPlan) -> bool:
    has_saved = plan.point.checkpoint is not None
    return plan.action == "finished" and has_saved and plan.point not in plan.checkpoints[-1:]


def _plan_trial(
    experiment: Experiment,
    trial: TrialState,
    files: Mapping[str, int],
    own: Mapping[str, int],
    choices: Choices,
    inspection: Inspection,
) -> TrialPlan:
    """Plan one trial. `own` has the files in its folder, and `files` those of the whole experiment."""
    is_local = experiment.folder.is_local
    newest = trial.points[-1]
    complete = [point for point in trial.points if is_complete(point, files)]
    faults: dict[str | None, str] = {}
    action = _action(trial, complete, choices)
    if action == "resume":
        complete, faults = _up_to_best_checkpoint(complete, inspection)
        action = _action(trial, complete, choices)

    if action not in ("resume", "start"):  # only its logs may need a repair
        note = None
        if action == "finished" and trial.id in choices.reopen:
            note = f"Trial {trial.name} has no checkpoint to go on from, so it stays finished."
        # An object store keeps checksums of its own, but another launch may have written to the same names.
        needs_reading = is_local or experiment.record.other_launches
        if are_logs_whole(trial, own, inspection if needs_reading else _TRUSTING):
            logs = None
        else:  # the last row is written again, as TensorBoard's summary of the trial is made from it
            logs = plan_logs(trial, max(trial.rows, default=0), own, inspection)
        stale = tuple(f"{trial.folder}/{name}" for name in logs.dropped) if logs else ()
        return TrialPlan(trial, action, newest, tuple(complete), stale, logs, note, last_kept_in_place(own))

    point = complete[-1] if action == "resume" else _start_of(trial)

    # Tell the user what the trial loses by going on from there.
    notes = []
    if newest.checkpoint and newest not in complete and (choices.resume_errored or not trial.has_failed):
        fallback = f"goes on from iteration {point.iteration}" if point.checkpoint else "starts again"
        fault = faults.get(newest.checkpoint, "is missing or incomplete")
        notes.append(f"Trial {trial.name} {fallback}, because {newest.checkpoint} {fault}.")
    if point.checkpoint in faults:
        notes.append(
            f"Trial {trial.name} has no whole checkpoint. It goes on from {point.checkpoint}, which "
            f"{faults[point.checkpoint]}. What that held begins anew."
        )
    elif point.checkpoint and (parts := inspection.given_up(point.checkpoint)):
        notes.append(
            f"Trial {trial.name} goes on from {point.checkpoint}, which has given up its large parts to save "
            f"room. These begin anew, unless they are just as they are built: {in_short(parts)}."
        )

    # Ray would merge new checkpoints into later folders, and append to the logs.
    logs = plan_logs(trial, point.rows, own, inspection)
    errors = [name for name in _ERROR_FILES if name in own]
    later = [] if _has_only_its_own(trial, own) else stale_after(point.index, own, in_place=not is_local)
    stale = tuple(sorted(f"{trial.folder}/{name}" for name in (*logs.dropped, *errors, *later)))
    kept = tuple(complete) if action == "resume" else ()
    last_kept = -1 if later and is_local else last_kept_in_place(own, later)  # a move frees the numbers
    return TrialPlan(trial, action, point, kept, stale, logs, " ".join(notes) or None, last_kept)


def _up_to_best_checkpoint(
    complete: list[Point], inspection: Inspection
) -> tuple[list[Point], dict[str | None, str]]:
    """Return the points up to the one to go on from, and the fault of each checkpoint that was looked at.

    The best checkpoint is the newest whole one. Checkpoints share pieces, so none may be whole. The second
    best is the newest that lacks only pieces, since it still has the weights. A checkpoint that has given
    up its large parts is second best too, unless it is the last: then the trial was taken back to it, or
    nothing older has those parts either.
    """
    faults: dict[str | None, str] = {}
    second_best = 0  # as a count of points
    for count in range(len(complete), 0, -1):
        point = complete[count - 1]
        if fault := inspection.damaged_file(point):
            faults[point.checkpoint] = fault
            continue
        if fault := inspection.lost_piece(point):
            faults[point.checkpoint] = fault
        elif count == len(complete) or not inspection.given_up(str(point.checkpoint)):
            return complete[:count], faults
        second_best = max(second_best, count)
    return complete[:second_best], faults


def _has_only_its_own(trial: TrialState, own: Collection[str]) -> bool:
    """Tell whether the checkpoint folders are the trainable's own, as Tune has at most begun its first."""
    if trial.highest_index >= 0 or not folders_after(last_kept_in_place(own) + 1, own):
        return False
    return not any(row.values.get("checkpoint_dir_name") for row in trial.rows.values())


def _action(trial: TrialState, complete: list[Point], choices: Choices) -> Action:
    go_on: Action = "resume" if complete else "start"
    is_reopened = trial.id in choices.reopen
    if trial.has_failed:
        if choices.resume_errored:
            return go_on
        return "start" if choices.restart_errored else "failed"
    if trial.has_finished:
        return go_on if is_reopened and (complete or not trial.rows) else "finished"
    return go_on if choices.resume_unfinished or is_reopened else "skip"


def _start_of(trial: TrialState) -> Point:
    """Return the point where a trial starts again: with its last config, or its first after a failure."""
    starts = [point for point in trial.points if point.checkpoint is None]
    first = starts[-1] if starts and not trial.has_failed else trial.points[0]
    return Point(first.serial, first.tag, first.pickled_config)
