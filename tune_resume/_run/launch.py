"""What `RegistryCallback` does at a launch, and under Ray's own restore."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import logging
import shlex
import time
from typing import TYPE_CHECKING, Any

from tune_resume._code.project import capture_project
from tune_resume._code.source import Reason, Source
from tune_resume._common.containment import Containment, Refusal, obstacle, refusing_obstacles
from tune_resume._pickles.store import PickleStore
from tune_resume._plan.experiment import State
from tune_resume._plan.inspection import ReadingInspection
from tune_resume._plan.plan import Choices, index_of, logs_of, make_plan
from tune_resume._plan.tune_state import is_state_file
from tune_resume._ray import registry as tune_registry
from tune_resume._ray import search
from tune_resume._ray.run import Run
from tune_resume._record.attempt import Attempt
from tune_resume._record.folder import storage_errors
from tune_resume._record.lease import Lease
from tune_resume._record.record import Record
from tune_resume._run import trial_events as facts
from tune_resume._run.baseline import baseline
from tune_resume._run.session import (
    Session,
    artifact_origins,
    describe_attempt,
    store_artifacts,
    worth_recording,
)
from tune_resume._run.signals import Handlers
from tune_resume._run.supervisor import check_supported, is_supervised
from tune_resume._run.surroundings import with_context
from tune_resume._worker import names as _names
from tune_resume._worker.registrations import Registrations
from tune_resume.errors import ResumeError

if TYPE_CHECKING:
    from tune_resume.registry import ResumeRegistry

logger = logging.getLogger(__name__)

_WRITE_TRIES = 3
_TUNES_FILES = ("params.json", "params.pkl", "error.txt", "error.pkl")
_CARRIED_OVER = (
    *("space", "stop", "names", "unresolved", "sources", "artifacts", "places", "options", "budget_start_s"),
    *(
        "driver_variables",
        "worker_variables",
        "removed_variables",
        "inherited_variables",
        "directory",
        "runtime_env",
    ),
)


def unsupervised_run() -> Run | None:
    """The run that is calling `setup`. None if the callback is in it twice, and this is the second call."""
    run = Run()
    if is_supervised(run.controller):
        return None
    check_supported(run.controller)
    return run


@dataclasses.dataclass(frozen=True)
class Launch:
    """Records a run and starts to supervise it. If it raises, the controller is still plain Tune's."""

    registry: ResumeRegistry | None
    options: dict[str, Any]
    handlers: Handlers
    is_strict: bool

    def begin(self) -> None:
        if not (run := unsupervised_run()):
            return
        if run.limitation:
            raise ResumeError(f"{run.folder} cannot be recorded, because {run.limitation}.")
        _refuse_silent_restart(run)
        tune_registry.follow_current_job()
        if self.registry:
            self.registry._apply_here()
        with storage_errors(run.folder):
            lease = Lease(run.folder, run.is_active)
            try:
                self._record_and_supervise(run, lease)
            except BaseException:
                lease.release()
                raise

    def _record_and_supervise(self, run: Run, lease: Lease) -> None:
        is_restore, tuner_file = run.controller.resumed, run.tuner_file()
        record = (is_restore and Record.read(run.folder)) or Record.new(run.folder)
        state = State.read(record) if record.attempts else State()
        with refusing_obstacles(self.is_strict):
            registrations = Registrations.capture()
            if self.registry:
                registrations |= self.registry._registrations
            if record.attempts:
                attempt, source, sources = _carried_over(run, record, state), None, {}
            else:
                attempt, source = self._recorded(run, record, registrations, tuner_file)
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
        if source:
            _say_what_is_recorded(source, run)

        session = Session(run, record, state, lease, self.handlers)
        with contextlib.ExitStack() as on_refusal, refusing_obstacles(self.is_strict):
            on_refusal.push(lambda kind, *_: session.close() if kind else None)
            with session.contained("Workers get neither the recorded source and names, nor the metric guard"):
                session.set_workers_up(sources, registrations, launched=attempt.sources[-1] if source else "")
            if is_restore:
                with session.contained("The trials that Tune has restored are not journaled"):
                    _follow_rays_trials(run, session, state)
            else:
                session.supervision.claim_folder = lambda name: (
                    _claim(record, name) if name in used_folders else None
                )
                with session.contained("Files of an earlier experiment may be mixed with this one's"):
                    run.use_own_staging()
                    session.retire_old_state(tuner_file)

    def _recorded(
        self, run: Run, record: Record, registrations: Registrations, tuner_file: bytes | None
    ) -> tuple[Attempt, Source | None]:
        parts, arguments = PickleStore(record.blobs), run.arguments()
        for name, value in arguments.items():
            parts.put(name, value)
        if tuner_file:
            parts.put("tuner", tuner_file)
        else:
            parts.put("callbacks", run.users_callbacks())
        registrations = worth_recording(registrations, arguments["trainable"], run.spec["run"])
        parts.put_registrations(registrations)
        contained, missing, source = Containment(), [], None
        with contained("The names in the config are not checked"):
            missing = _names.missing(arguments["trainable"], [arguments["param_space"]], may_import=False)
            parts.warnings += map(_names.explain, missing)
        for warning in parts.warnings:
            obstacle(warning)
        stored, places = store_artifacts(parts, Attempt())
        with contained("The project's source is not recorded, so a resume needs it importable"):
            include, exclude = self.options["include"], self.options["exclude"]
            source = capture_project(record.blobs, include, exclude, skip=artifact_origins(stored))
        loaded = self.registry._copy_sources(record.blobs) if self.registry else []
        attempt = describe_attempt(
            run,
            record,
            State(),
            parts,
            names=registrations.names(),
            unresolved=list(map(str, missing)),
            sources=[*loaded, record.blobs.add(source.to_json())] if source else loaded,
            artifacts=stored,
            places=places,
            options=self.options,
        )
        with contained("The environment variables are not recorded, so a resume needs them set"):
            attempt = with_context(attempt, record.blobs)
        return attempt, source


def _refuse_silent_restart(run: Run) -> None:
    if run.was_asked_to_resume and not run.controller.resumed:
        has_state = any(map(is_state_file, run.folder.names()))
        if has_state or ((record := Record.read(run.folder)) and State.read(record).trials):
            raise Refusal(
                f"Tune could not restore {run.folder} (its error is above), and was about to start it over. "
                f"Nothing has changed. Resume it with tune_resume.safe_restore({str(run.folder)!r})."
            )


def _say_what_is_recorded(source: Source, run: Run) -> None:
    reasons = list((source.left_out or {}).values())
    secret = reasons.count(Reason.SECRET) + reasons.count(Reason.PRIVATE)
    logger.warning(  # the one level that a script which configures no logging shows
        "Recorded %s of the project's files and left out %s%s. To list them: tune-resume files %s",
        f"{len(source.files):,}",
        f"{len(reasons):,}",
        f" ({secret} as secret or private)" if secret else "",
        shlex.quote(str(run.folder)),
    )


def _claim(record: Record, folder: str) -> None:
    """Set aside what Tune wrote into a trial's folder for an earlier experiment."""
    names = (record.experiment / folder).names()
    others = (f"{folder}/{name}" for name in names if name in _TUNES_FILES or index_of(name) >= 0)
    for name in (*logs_of(folder, names, ReadingInspection(record.experiment, {})), *others):
        record.set_aside(name)


def _carried_over(run: Run, record: Record, state: State) -> Attempt:
    """Ray's own restore never replaces what was recorded, except for the searcher that it has loaded."""
    last = record.latest
    parts = PickleStore(record.blobs, dict(last.parts), dict(last.unrecorded))
    if search.suggests(run.controller.search_alg):
        parts.put("searcher", search.pristine(run.controller.search_alg))
    return describe_attempt(
        run, record, state, parts, **{name: getattr(last, name) for name in _CARRIED_OVER}
    )


def _with_rays_trials(run: Run, record: Record, state: State, attempt: Attempt) -> Attempt:
    controller = run.controller
    configs = facts.Configs(controller._placeholder_resolvers, record.blobs)
    for trial in controller.get_trials():
        trial.init_local_path()
    trials = baseline(
        controller.get_trials(), run.folder, configs, controller.scheduler_alg, state, look_ahead=False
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
