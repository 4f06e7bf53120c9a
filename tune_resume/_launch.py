"""What `RegistryCallback` does at a launch, and under Ray's own restore."""

from __future__ import annotations

import dataclasses
import json
import logging
import time
from typing import TYPE_CHECKING, Any

from tune_resume import _names
from tune_resume._parts import Parts
from tune_resume._ray import facts, search
from tune_resume._ray import registry as tune_registry
from tune_resume._ray.baseline import baseline
from tune_resume._ray.controller import is_supervised
from tune_resume._ray.run import Run
from tune_resume._record.attempt import Attempt
from tune_resume._record.lease import Lease
from tune_resume._record.project import capture_project
from tune_resume._record.record import Record
from tune_resume._record.state import State
from tune_resume._recovery.plan import Choices, make_plan
from tune_resume._recovery.ray_state import is_state_file
from tune_resume._session import Session, artifact_origins, describe_attempt, store_artifacts, worth_recording
from tune_resume._stopping import Handlers
from tune_resume._worker.registrations import Registrations
from tune_resume.errors import ResumeError

if TYPE_CHECKING:
    from tune_resume.registry import ResumeRegistry

logger = logging.getLogger(__name__)

_WRITE_TRIES = 3


def begin(run: Run, registry: ResumeRegistry | None, options: dict[str, Any], handlers: Handlers) -> None:
    if run.limitation:
        logger.warning(
            "%s is not recorded, because %s. It runs as it would without us.", run.folder, run.limitation
        )
        return
    _refuse_silent_restart(run)
    tune_registry.follow_current_job()
    if registry:
        registry._apply_here()
    lease = None
    try:
        lease = Lease(run.folder, run.is_active)
        _record_and_supervise(run, registry, options, handlers, lease)
    except BaseException as error:
        if lease:
            lease.release()
        if (
            isinstance(error, ResumeError)
            or not isinstance(error, Exception)
            or is_supervised(run.controller)
        ):
            raise
        logger.warning(
            "Cannot record %s (%r). Training goes on, but a resume will need your code and registrations.",
            run.folder,
            error,
        )


def _refuse_silent_restart(run: Run) -> None:
    if run.was_asked_to_resume and not run.controller.resumed:
        record = Record.read(run.folder)
        if any(map(is_state_file, run.folder.names())) or (record and State.read(record).trials):
            raise ResumeError(
                f"Tune could not restore {run.folder} (its error is above), and was about to start it over. "
                f"Nothing has changed. Resume it with tune_resume.safe_restore({str(run.folder)!r})."
            )


def _record_and_supervise(
    run: Run, registry: ResumeRegistry | None, options: dict[str, Any], handlers: Handlers, lease: Lease
) -> None:
    is_restore, tuner_file = run.controller.resumed, run.tuner_file()
    record = (is_restore and Record.read(run.folder)) or Record.new(run.folder)
    state = State.read(record) if record.attempts else State()
    registrations = Registrations.capture()
    if registry:
        registrations |= registry._registrations
    if record.attempts:
        attempt, sources = _carried_over(run, record, state), {}
    else:
        attempt = _recorded(run, record, registry, registrations, options, tuner_file)
        sources = dict.fromkeys(attempt.sources, True)
    if is_restore:
        attempt = _with_rays_trials(run, record, state, attempt)
    elif record.generation > 1 or attempt.superseded:
        logger.warning(
            "%s holds an earlier experiment. "
            "This one starts afresh; the earlier one's trial folders and record are kept.",
            run.folder,
        )
    used_folders = set() if is_restore else set(run.folder.names())
    _write(record, attempt)

    session = Session(run, record, state, lease, handlers)
    session.set_workers_up(sources, registrations)
    if is_restore:
        _follow_rays_trials(run, session, state)
    else:
        run.use_own_staging()
        session.retire_old_state(tuner_file)
        session.supervision.claim_folder = lambda name: (
            record.set_aside(name) if name in used_folders else None
        )


def _recorded(
    run: Run,
    record: Record,
    registry: ResumeRegistry | None,
    registrations: Registrations,
    options: dict[str, Any],
    tuner_file: bytes | None,
) -> Attempt:
    parts, arguments = Parts(record.blobs), run.arguments()
    for name, value in arguments.items():
        parts.put(name, value)
    if tuner_file:
        parts.put("tuner", tuner_file)
    else:
        parts.put("callbacks", run.users_callbacks())
    registrations = worth_recording(registrations, arguments["trainable"], run.spec["run"])
    parts.put_registrations(registrations)
    missing = _names.missing(arguments["trainable"], [arguments["param_space"]])
    for warning in [*parts.warnings, *map(_names.explain, missing)]:
        logger.warning("%s", warning)
    stored = store_artifacts(parts, {})
    source = capture_project(
        record.blobs, options["include"], options["exclude"], skip=artifact_origins(stored)
    )
    sources = [record.blobs.add(source.to_json())] if source else []
    return describe_attempt(
        run,
        record,
        State(),
        parts,
        names=registrations.names(),
        unresolved=list(map(str, missing)),
        sources=(registry._copy_sources(record.blobs) if registry else []) + sources,
        artifacts=stored,
        options=options,
    )


def _carried_over(run: Run, record: Record, state: State) -> Attempt:
    """Ray's own restore never replaces what was recorded, except for the searcher that it has loaded."""
    last = record.latest
    parts = Parts(record.blobs, dict(last.parts), dict(last.unrecorded))
    if search.suggests(run.controller.search_alg):
        parts.put("searcher", search.pristine(run.controller.search_alg))
    kept = ("space", "stop", "names", "unresolved", "sources", "artifacts", "options", "budget_start_s")
    return describe_attempt(run, record, state, parts, **{name: getattr(last, name) for name in kept})


def _with_rays_trials(run: Run, record: Record, state: State, attempt: Attempt) -> Attempt:
    controller = run.controller
    configs = facts.Configs(controller._placeholder_resolvers, record.blobs)
    for trial in controller.get_trials():
        trial.init_local_path()
    trials = baseline(
        controller.get_trials(), run.folder, configs, controller.scheduler_alg, look_ahead=False
    )
    digest = record.blobs.add(json.dumps(trials).encode())
    state.rebase(trials, attempt.number)
    return dataclasses.replace(attempt, kind="plain", baseline=digest)


def _follow_rays_trials(run: Run, session: Session, state: State) -> None:
    rewinds = make_plan(state, run.folder.sizes(), Choices()).rewinds()
    state.apply(rewinds, 0)
    for fact in rewinds:
        session.journal.add(fact)
    for trial in run.controller.get_trials():
        session.supervision.recorder.follow(trial, state.trials[trial.trial_id])


def _write(record: Record, attempt: Attempt) -> None:
    for tries_left in reversed(range(_WRITE_TRIES)):
        try:
            return record.add(attempt)
        except OSError:
            if not tries_left:
                raise
            time.sleep(1)
    return None
