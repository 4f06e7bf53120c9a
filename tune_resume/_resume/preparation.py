"""Prepare a resume under Tune in three steps: read the record, load what it holds, and plan.

Each step may refuse, and none writes to the experiment. Only loading changes this process: it puts the
recorded code, variables and registrations in force, until the caller's `ExitStack` closes.
"""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ray import tune

from tune_resume._common.nested import DROPPED
from tune_resume._environment import variables
from tune_resume._environment.packages import has_met_other_ray, other_ray
from tune_resume._environment.withholding import secrets_of
from tune_resume._experiment.catch_up import catch_up
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.reading import read_experiment
from tune_resume._pickles.store import PickleStore
from tune_resume._plan.lacking_secrets import lacking_secrets
from tune_resume._plan.plan import Plan, plan_resume
from tune_resume._plan.problems import problems_of, refuse_over, run_it_again, warnings_among
from tune_resume._ray import contract, job
from tune_resume._record.attempt import Attempt, Requested
from tune_resume._resume import checks
from tune_resume._resume.arguments import apply_changes, describe_changes, load_parts
from tune_resume._resume.code import CurrentCode, RecordedCode
from tune_resume._resume.other_ray.pickles import launch_placeholders, verify_pickles
from tune_resume._resume.request import Request
from tune_resume._resume.script import compare_with_script
from tune_resume._resume.without_record import take_over
from tune_resume._run.arguments import RunArguments
from tune_resume._run.recording.attempts import worth_recording
from tune_resume._run.recording.environment import ResumedEnvironment
from tune_resume._search.descriptions import Change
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
    environment: ResumedEnvironment
    baseline: str  # its digest, if the trials come from Tune's state
    requested: Requested
    concluded: set[str]  # the trials whose end the search has been told of
    plan: Plan
    will_run: bool  # whether any trial runs
    needs: dict[str, float]  # the most of each resource that a trial needs
    notes: list[str]  # for the user

    def setup(self, attempt: Attempt, sources: dict[str, bool]) -> Setup:
        """Return what the workers of this resume install."""
        return replace(
            Setup.of(attempt, self.store.blobs, sources, resumed_at=time.time()),
            registrations=self.registrations,
            directory=self.last.environment.directory,
            unset=self.environment.unset_in_workers(),
        )


@dataclass(frozen=True)
class _Read:
    """What the record tells without being unpickled."""

    experiment: Experiment
    last: Attempt
    supplied: dict[str, object]  # the arguments that come from the caller
    secrets: references.Secrets
    notes: list[str]


@dataclass(frozen=True)
class _Loaded:
    """The recorded objects, as they are before any change."""

    arguments: RunArguments
    store: PickleStore
    registrations: Registrations
    code: RecordedCode | CurrentCode
    environment: ResumedEnvironment
    baseline: str
    notes: list[str]


def prepare(request: Request, exits: contextlib.ExitStack, dry: bool) -> PreparedResume:
    """Prepare a resume, or raise `ResumeError`. A dry one needs no cluster, and reads no checkpoint."""
    contract.require("recording")
    contract.require("resuming")
    read = _read(request)
    exits.enter_context(references.using(read.secrets))
    loaded = _load(request, read, exits, dry)
    return _plan(request, read, loaded, dry)


def _read(request: Request) -> _Read:
    experiment = read_experiment(request.folder, request.launch)
    if experiment.loop:
        raise ResumeError(f"{experiment.folder} cannot be resumed from its path. {run_it_again(experiment)}")
    last = experiment.latest or Attempt()
    supplied = request.supplied(last.unrecorded)
    chosen = variables.portable(job.variables()) | {name: key for key, name in request.keys.items()}
    secrets = secrets_of(last, request.folder, chosen)

    problems = list(problems_of(experiment, supplied, request.code == "recorded", request.allowed))
    if not all(trial.has_finished for trial in experiment.trials.values()):  # else it may need none
        problems += lacking_secrets(experiment, secrets, supplied=supplied)
    with references.using(secrets):
        problems += checks.foreign_arguments(experiment, request.passed)
    return _Read(experiment, last, supplied, secrets, warnings_among(problems))


def _load(request: Request, read: _Read, exits: contextlib.ExitStack, dry: bool) -> _Loaded:
    experiment = read.experiment
    in_process = Registrations.capture()
    code = _choose_code(request, experiment, read.supplied, in_process)
    store = PickleStore(experiment.record.blobs, dict(read.last.parts), dict(read.last.unrecorded))
    # Now, while the caller's modules are imported, or they would not pickle.
    for name, value in read.supplied.items():
        store.put(name, value)

    environment = ResumedEnvironment(read.last)
    notes = [] if dry else list(environment.notes())
    exits.enter_context(variables.applied(environment.for_driver()))
    exits.enter_context(undone_afterwards())
    exits.enter_context(code.active())
    notes += warnings_among(compare_with_script(request, experiment, in_process))

    if has_met_other_ray(experiment.record.attempts):
        exits.enter_context(launch_placeholders(experiment, store))
    if releases := other_ray(read.last):
        anew = in_process if request.code == "current" else Registrations()
        anew |= request.bundle.registrations
        notes += verify_pickles(experiment, store, read.supplied, anew.entries, releases[0])

    supplied = read.supplied
    if code.replaces_imports:
        # Loaded again, what was supplied refers to the recorded modules. But the caller may look at its
        # callbacks and stoppers afterwards, so those are never copies.
        as_given = {*store.unrecorded, *request.changes.replacements()}
        supplied = {name: value for name, value in supplied.items() if name in as_given}
    parts = load_parts(store, supplied, dry)

    baseline = ""
    if experiment.tune_state:
        request.bundle.apply_here()
        parts, baseline, takeover_notes = take_over(experiment, experiment.tune_state, store, parts)
        catch_up(experiment)
        notes += takeover_notes
    recorded = Registrations(store.registrations(dry=dry))
    arguments = RunArguments.of(parts)

    request.bundle.apply_here()
    combined = code.combine(recorded, in_process) | request.bundle.registrations
    if experiment.latest and isinstance(code, CurrentCode):
        reused = {name: value for name, value in parts.items() if name not in (*read.supplied, "tuner")}
        notes += code.cannot_follow(reused, recorded, Registrations.capture() | request.bundle.registrations)
    name = tune.Experiment.get_trainable_name(arguments.trainable)
    registrations = worth_recording(combined, arguments.trainable, name)
    registrations.apply()
    return _Loaded(arguments, store, registrations, code, environment, baseline, notes)


def _plan(request: Request, read: _Read, loaded: _Loaded, dry: bool) -> PreparedResume:
    experiment = read.experiment
    changes = request.changes
    concluded = {trial.id for trial in experiment.in_order() if trial.was_concluded}
    went_back = request.going_back.take(experiment, bool(changes.config) or request.code == "current")
    if went_back.reopens:
        changes.check_budget(experiment)

    changed = describe_changes(changes, loaded.arguments, experiment)
    arguments = apply_changes(changes, loaded.arguments, experiment, loaded.store)
    lines = [*went_back.changes, *map(str, changed)]
    if releases := other_ray(read.last):
        lines.append(str(Change("Ray", *releases)))
    if request.rejected:
        arguments = replace(arguments, config=arguments.config | dict.fromkeys(request.rejected, DROPPED))
        loaded.store.put("config", arguments.config)
        lines += [
            str(Change(f"config[{key}]", repr(old), "default")) for key, old in request.rejected.items()
        ]
    requested = Requested(
        changes=lines,
        reopens=sorted({*changes.reopened(experiment), *went_back.reopens}),
        reopens_search=changes.reopens_search(experiment),
        rewind=went_back.rewind,
        rewind_asked=went_back.asked,
    )
    reopened = set(requested.reopens)
    plan = plan_resume(experiment, replace(request.choices, reopen=reopened), reads_files=not dry)

    notes = [*read.notes, *loaded.notes, *went_back.notes]
    notes += [f"Changed {change}" for change in changed]
    notes += changes.notes_on_returned(experiment, reopened)
    notes += loaded.store.warnings
    notes += plan.notes

    is_searching = not experiment.closed or requested.reopens_search
    configs = checks.configs_to_run(experiment, plan, arguments, is_searching)
    if configs:
        refuse_over(lacking_secrets(experiment, read.secrets, plan.starting_points, read.supplied))
    notes += warnings_among(checks.missing_names(experiment, arguments.trainable, configs))
    return PreparedResume(
        request=request,
        experiment=experiment,
        last=read.last,
        arguments=arguments,
        store=loaded.store,
        registrations=loaded.registrations,
        code=loaded.code,
        environment=loaded.environment,
        baseline=loaded.baseline,
        requested=requested,
        concluded=concluded,
        plan=plan,
        will_run=bool(configs),
        needs=checks.resource_needs(arguments, configs),
        notes=notes,
    )


def _choose_code(
    request: Request, experiment: Experiment, supplied: Mapping[str, object], in_process: Registrations
) -> RecordedCode | CurrentCode:
    last = experiment.latest
    blobs = experiment.record.blobs
    if last is None or request.code == "current":
        return CurrentCode(last or Attempt(), blobs)

    by_hand = request.bundle.registrations
    has_new_names = any(name not in last.names.get(kind, ()) for kind, name in (in_process | by_hand).entries)
    code = RecordedCode(last, blobs, has_new_names or bool(supplied), request.keys)
    passed = {name: value for name, value in supplied.items() if name in ("trainable", "param_space")}
    code.refuse_changed(passed | {"registry": by_hand})
    return code
