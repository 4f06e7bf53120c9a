"""Whether an experiment will resume, and how. The fields are those of `tune-resume doctor --json`."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from tune_resume._cli.reports.advice import advice_on
from tune_resume._cli.reports.failures import FailureGroup, failure_groups
from tune_resume._cli.reports.progress import Progress
from tune_resume._plan.plan import Choices, TrialPlan, plan_resume
from tune_resume._plan.problems import NOTHING_ALLOWED, Allowed, Problem, problems_of, run_it_again
from tune_resume._record.record import Record
from tune_resume._record.source import Source
from tune_resume.errors import ResumeError


@dataclass(frozen=True)
class Step:
    """What a resume does with one trial."""

    trial: str
    action: str
    checkpoint: str | None
    iteration: int | None  # None where Tune's files do not tell
    repeats: int | None  # iterations that were reported after the checkpoint
    set_aside: tuple[str, ...]
    rewrite_logs: bool


@dataclass(frozen=True)
class Diagnosis:
    """All that `doctor` has to say of an experiment."""

    experiment: str
    verdict: str  # "refused", "running", "resumes" or "nothing to resume"
    verified: bool
    driver: str | None
    failed_trials: int
    trials_to_create: int | None
    plan: list[Step]
    notes: tuple[str, ...]
    findings: list[Problem]
    failures: list[FailureGroup]

    @property
    def is_fine(self) -> bool:
        return self.verdict != "refused" and not self.failed_trials


def diagnose(progress: Progress, choices: Choices, allowed: Allowed = NOTHING_ALLOWED) -> Diagnosis:
    """Plan a resume as `safe_restore` would, and find its problems, without unpickling anything."""
    experiment, is_verified = progress.experiment, not progress.experiment.tune_state
    choices = dataclasses.replace(choices, reopen=set(experiment.unacted.requested.reopens))
    if experiment.loop:
        choices = Choices(resume_errored=True)  # as its script does
    notes = [run_it_again(experiment)] if experiment.loop else []
    # A live driver may delete a checkpoint while it is being read.
    plan = plan_resume(experiment, choices, reads_files=not progress.driver)
    will_run = progress.creates_trials or any(trial.runs for trial in plan.trials)
    problems = [*problems_of(experiment, allowed=allowed), *advice_on(experiment, will_run)]
    if any(problem.level == "problem" for problem in problems):
        verdict = "refused"
    else:
        verdict = "running" if progress.driver else "resumes" if will_run else "nothing to resume"
    return Diagnosis(
        experiment=str(experiment.folder),
        verdict=verdict,
        verified=is_verified and not any(problem.topic == "ray" for problem in problems),
        driver=str(progress.driver) if progress.driver else None,
        failed_trials=sum(trial.has_failed for trial in experiment.in_order()),
        trials_to_create=progress.trials_to_create,
        plan=[_step(trial) for trial in plan.trials],
        notes=(*notes, *plan.notes),
        findings=problems,
        failures=failure_groups(progress, experiment.files, list(_origins(experiment.record))),
    )


def _step(plan: TrialPlan) -> Step:
    point = plan.point
    iteration = int(point.iteration) or None if point.checkpoint else 0
    repeats = None if iteration is None else max(plan.trial.iteration - iteration, 0)
    repeats = repeats if plan.runs else 0
    ends = (f"{plan.trial.folder}/{name}" for name in (plan.logs.shortened if plan.logs else ()))
    repairs = tuple(sorted([*plan.set_aside, *ends])), plan.logs is not None and bool(plan.trial.rows)
    return Step(str(plan.trial.id), plan.action, point.checkpoint, iteration, repeats, *repairs)


def _origins(record: Record) -> Iterator[str]:
    for digest in {digest for attempt in record.attempts for digest in attempt.sources}:
        with contextlib.suppress(ResumeError):  # reported as damage, if a resume needs it
            yield Source.read(digest, record.blobs).origin
