"""Read an experiment, bring its code back and plan its resume. This refuses, and never writes."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ray import tune

from tune_resume._checkpoints.inspection import Inspection, ReadingInspection
from tune_resume._common.wording import listed
from tune_resume._environment import variables as environment
from tune_resume._environment.packages import has_met_other_ray, other_ray
from tune_resume._environment.withholding import secrets_of
from tune_resume._experiment.catch_up import catch_up
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.reading import read_experiment
from tune_resume._pickles.store import PickleStore
from tune_resume._plan.going_back import WentBack
from tune_resume._plan.lacking_secrets import lacking_secrets
from tune_resume._plan.plan import Plan, make_plan
from tune_resume._plan.problems import Problem, problems_of, refuse_over, run_it_again
from tune_resume._ray import contract, job
from tune_resume._record.attempt import Attempt
from tune_resume._resume import checks
from tune_resume._resume.arguments import apply_changes, describe_changes, load_parts
from tune_resume._resume.code import CurrentCode, RecordedCode
from tune_resume._resume.other_ray import placeholders
from tune_resume._resume.other_ray.pickles import verify_pickles
from tune_resume._resume.request import Request
from tune_resume._resume.script import compare_with_script
from tune_resume._resume.without_record.takeover import take_over
from tune_resume._run.arguments import RunArguments
from tune_resume._run.recording.attempts import worth_recording
from tune_resume._run.recording.environment import ResumedSurroundings
from tune_resume._secrets import references
from tune_resume._worker.registrations import Registrations, undone_afterwards
from tune_resume._worker.setup import Setup
from tune_resume.errors import ResumeError


@dataclass(frozen=True)
class PreparedResume:
    """All that a resume has read and decided before it writes anything."""

    request: Request
    experiment: Experiment
    last: Attempt  # an empty one if the experiment has no record
    arguments: RunArguments  # with the changes
    store: PickleStore  # the same, as pickles for the next attempt
    registrations: Registrations
    code: RecordedCode | CurrentCode
    surroundings: ResumedSurroundings
    baseline: str  # its hash, if the trials come from Tune's state
    went_back: WentBack
    changes: list[str]
    concluded: set[str]  # the trials of whose end the search has heard
    reopens: list[str]  # finished trials that may go on
    reopens_search: bool
    plan: Plan
    will_run: bool  # any trial
    needs: dict[str, float]  # the most of each resource that a trial needs
    notes: list[str]  # for the user

    def setup(self, attempt: Attempt, sources: dict[str, bool]) -> Setup:
        """Return what the workers of this resume install."""
        return replace(
            Setup.of(attempt, self.store.blobs, sources, resumed_at=time.time()),
            registrations=self.registrations,
            directory=self.last.directory,
            unset=self.surroundings.unset_in_workers(),
        )


def prepare(request: Request, exits: contextlib.ExitStack, dry: bool) -> PreparedResume:
    """Prepare a resume, whose code and registrations stay in force until `exits` closes.

    A dry one needs no cluster. Raises `ResumeError` if the experiment cannot resume.
    """
    contract.require("recording")
    contract.require("resuming")
    experiment, changes = read_experiment(request.folder, request.launch), request.changes
    if experiment.loop:
        raise ResumeError(f"{experiment.folder} cannot be resumed from its path. {run_it_again(experiment)}")
    last, in_process = experiment.latest or Attempt(), Registrations.capture()
    supplied = request.supplied(last.unrecorded)
    problems = problems_of(experiment, supplied, request.code == "recorded", request.allowed)
    chosen = environment.portable(job.variables()) | {name: key for key, name in request.keys.items()}
    secrets = exits.enter_context(references.using(secrets_of(last, request.folder, chosen)))
    is_finished = all(trial.has_finished for trial in experiment.trials.values())  # then it may need none
    lacking = () if is_finished else lacking_secrets(experiment, secrets, supplied=supplied)
    notes = _warnings([*problems, *lacking, *checks.foreign_arguments(experiment, request.passed)])

    code = _choose_code(request, experiment, supplied, in_process)
    store = PickleStore(experiment.record.blobs, dict(last.parts), dict(last.unrecorded))
    for name, value in supplied.items():  # while the caller's modules are imported, or they would not pickle
        store.put(name, value)
    surroundings = ResumedSurroundings(last)
    notes += [] if dry else surroundings.notes()
    for context in (environment.applied(surroundings.for_driver()), undone_afterwards(), code.active()):
        exits.enter_context(context)
    notes += _warnings(compare_with_script(request, experiment, in_process))
    if has_met_other_ray(experiment.record.attempts):
        exits.enter_context(placeholders.as_at_launch(experiment, store))
    if releases := other_ray(last):
        anew = in_process if request.code == "current" else Registrations()
        notes += verify_pickles(
            experiment, store, supplied, (anew | request.bundle.registrations).entries, releases[0]
        )

    # Loaded again, what was supplied refers to the recorded modules. But the caller may look at its
    # callbacks and stoppers afterwards, so those are never copies.
    as_given = (*store.unrecorded, *changes.replacements()) if code.replaces_imports else supplied
    parts, baseline = load_parts(store, {n: value for n, value in supplied.items() if n in as_given}, dry), ""
    if experiment.tune_state:
        request.bundle.apply_here()
        parts, baseline, learned = take_over(experiment, experiment.tune_state, store, parts)
        catch_up(experiment)
        notes += learned
    recorded, arguments = Registrations(store.registrations(dry=dry)), RunArguments.of(parts)
    request.bundle.apply_here()
    combined = code.combine(recorded, in_process) | request.bundle.registrations
    if experiment.latest and isinstance(code, CurrentCode):
        reused = {name: value for name, value in parts.items() if name not in (*supplied, "tuner")}
        notes += code.cannot_follow(reused, recorded, Registrations.capture() | request.bundle.registrations)
    name = tune.Experiment.get_trainable_name(arguments.trainable)
    registrations = worth_recording(combined, arguments.trainable, name)
    registrations.apply()

    concluded = {t.id for t in experiment.in_order() if t.was_concluded}
    went_back = request.going_back.take(experiment, bool(changes.config) or request.code == "current")
    if went_back.reopens:
        changes.check_budget(experiment)
    changed = describe_changes(changes, arguments, experiment)
    arguments = apply_changes(changes, arguments, experiment, store)
    reopens = {*changes.reopened(experiment), *went_back.reopens}
    reopens_search = changes.reopens_search(experiment)
    # Checkpoints can be large, so they are read only for the plan that is carried out.
    inspection = Inspection() if dry else ReadingInspection(experiment.folder, experiment.checksums)
    plan = make_plan(experiment, experiment.files, replace(request.choices, reopen=reopens), inspection)
    notes += [*went_back.notes, *(f"Changed {change}" for change in changed)]
    notes += changes.notes_on_returned(experiment, reopens)
    notes += [*store.warnings, *experiment.notes_on_files, *plan.notes]
    configs = checks.configs_to_run(experiment, plan, arguments, not experiment.closed or reopens_search)
    if configs:
        points = [trial.point for trial in plan.trials if trial.runs]
        refuse_over(lacking_secrets(experiment, secrets, points, supplied))
    notes += _warnings(checks.missing_names(experiment, arguments.trainable, configs))
    return PreparedResume(
        request=request,
        experiment=experiment,
        last=last,
        arguments=arguments,
        store=store,
        registrations=registrations,
        code=code,
        surroundings=surroundings,
        baseline=baseline,
        went_back=went_back,
        changes=[
            *went_back.changes,
            *changed,
            *([f"Ray: {releases[0]} -> {releases[1]}"] if releases else []),
        ],
        concluded=concluded,
        reopens=sorted(reopens),
        reopens_search=reopens_search,
        plan=plan,
        will_run=bool(configs),
        needs=checks.resource_needs(arguments, configs),
        notes=notes,
    )


def _choose_code(
    request: Request, experiment: Experiment, supplied: Mapping[str, object], in_process: Registrations
) -> RecordedCode | CurrentCode:
    last, blobs, by_hand = experiment.latest, experiment.record.blobs, request.bundle.registrations
    if last is None or request.code == "current":
        return CurrentCode(last or Attempt(), blobs)
    has_new_names = any(name not in last.names.get(kind, ()) for kind, name in (in_process | by_hand).entries)
    code = RecordedCode(last, blobs, has_new_names or bool(supplied), request.keys)
    passed = {name: value for name, value in supplied.items() if name in ("trainable", "param_space")}
    code.refuse_changed(passed | {"registry": by_hand})
    return code


def _warnings(problems: list[Problem]) -> list[str]:
    """Return the warnings as text, unless a problem refuses the resume."""
    refuse_over(problems)
    return [_package_table(p) if p.topic == "packages" else listed(p.text, p.items, 15) for p in problems]


def _package_table(problem: Problem) -> str:
    rows = (
        item.replace(" -> ", " ").split(" ", 2) for item in ("package recorded installed", *problem.items)
    )
    table = (f"  {name:<24} {old:<14} {new}" for name, old, new in rows)
    return "\n".join([f"{problem.text.removesuffix('.')}:", *table])
