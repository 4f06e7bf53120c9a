"""Whether an experiment will resume, and how. The fields are those of `tune-resume doctor --json`."""

from dataclasses import dataclass, replace

from tune_resume._cli.reports.advice import advice_on
from tune_resume._cli.reports.failures import FailureGroup, failure_groups
from tune_resume._experiment.progress import Progress
from tune_resume._plan.plan import Choices, TrialPlan, plan_resume
from tune_resume._plan.problems import Allowed, Problem, problems_of, run_it_again


@dataclass(frozen=True)
class Step:
    """What a resume does with one trial."""

    trial: str
    action: str
    checkpoint: str | None
    iteration: int | None  # None where Tune's files do not tell
    repeats: int | None  # iterations that were reported after the checkpoint
    set_aside: list[str]
    rewrite_logs: bool


@dataclass(frozen=True)
class Diagnosis:
    """Everything that `doctor` shows of an experiment."""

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
        """Whether the command exits with 0."""
        return self.verdict != "refused" and not self.failed_trials


def diagnose(progress: Progress, choices: Choices, allowed: Allowed) -> Diagnosis:
    """Plan a resume as `safe_restore` would, and find its problems, without unpickling anything."""
    experiment = progress.experiment
    choices = replace(choices, reopen=set(experiment.unapplied_attempt.requested.reopens))
    notes = []
    if experiment.loop:
        choices = Choices(resume_errored=True)  # as its script does
        notes.append(run_it_again(experiment))

    # A live driver may delete a checkpoint while it is being read.
    plan = plan_resume(experiment, choices, reads_files=not progress.driver)
    will_run = progress.creates_trials or any(trial.runs for trial in plan.trials)
    problems = [*problems_of(experiment, allowed=allowed), *advice_on(experiment, will_run)]

    if any(problem.level == "problem" for problem in problems):
        verdict = "refused"
    elif progress.driver:
        verdict = "running"
    else:
        verdict = "resumes" if will_run else "nothing to resume"

    return Diagnosis(
        experiment=str(experiment.folder),
        verdict=verdict,
        verified=not experiment.tune_state and not any(problem.topic == "ray" for problem in problems),
        driver=str(progress.driver) if progress.driver else None,
        failed_trials=sum(trial.has_failed for trial in experiment.in_order()),
        trials_to_create=progress.trials_to_create,
        plan=[_step(trial) for trial in plan.trials],
        notes=(*notes, *plan.notes),
        findings=problems,
        failures=failure_groups(progress),
    )


def _step(plan: TrialPlan) -> Step:
    trial = plan.trial
    checkpoint = plan.point.checkpoint
    iteration: int | None = 0
    if checkpoint:
        iteration = int(plan.point.iteration) or None  # an estimated point has 0 where the files do not tell
    repeats: int | None = 0
    if plan.runs:
        repeats = None if iteration is None else max(trial.iteration - iteration, 0)

    set_aside = list(plan.set_aside)
    if plan.logs:
        set_aside += [f"{trial.folder}/{name}" for name in plan.logs.shortened]
    rewrite_logs = plan.logs is not None and bool(trial.rows)
    return Step(str(trial.id), plan.action, checkpoint, iteration, repeats, sorted(set_aside), rewrite_logs)
