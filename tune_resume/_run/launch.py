"""What `RegistryCallback` does at a launch, and under Ray's own restore."""

import contextlib
import logging
from dataclasses import dataclass, replace

from tune_resume._common.containment import Refusal, refusing_obstacles
from tune_resume._common.wording import quoted
from tune_resume._environment.withholding import secrets_of
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.summary import read_journal
from tune_resume._experiment.tune_state import is_state_file
from tune_resume._integrations.callbacks.keys import keys_of
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._pickles.store import PickleStore
from tune_resume._plan.plan import Choices, make_plan
from tune_resume._ray import registry, search
from tune_resume._ray.run import TuneCall
from tune_resume._record.attempt import Attempt, Options
from tune_resume._record.folder import Folder, storage_errors
from tune_resume._record.lease import Lease
from tune_resume._record.record import Record
from tune_resume._record.source import Source
from tune_resume._run.recording.attempts import describe_attempt
from tune_resume._run.recording.baseline import store_baseline
from tune_resume._run.recording.capture import (
    fit_to_store,
    say_what_is_recorded,
    with_this_process,
    write_attempt,
)
from tune_resume._run.recording.named import named_at_launch
from tune_resume._run.session import Start
from tune_resume._run.signals.handlers import Handlers
from tune_resume._run.supervisor import Supervisor
from tune_resume._run.tune_session import TuneSession
from tune_resume._secrets import references
from tune_resume._worker.bundle import Bundle
from tune_resume._worker.registrations import Registrations
from tune_resume._worker.setup import Setup
from tune_resume.errors import ResumeError

logger = logging.getLogger(__name__)

_CARRIED_OVER = (
    "names",
    "unresolved",
    "sources",
    "artifacts",
    "places",
    "options",
    "environment",
    "budget_start_s",
)


@dataclass(frozen=True)
class Launch:
    """A call of `tune.run` that is about to be recorded, with what the callback was given."""

    call: TuneCall
    bundle: Bundle
    options: Options
    handlers: Handlers
    is_strict: bool

    def record_and_supervise(self) -> None:
        """Record the run and start its session. If this raises, the controller is still plain Tune's."""
        folder = Folder.at(*self.call.location)
        if self.call.limitation:
            raise ResumeError(f"{folder} cannot be recorded, because {self.call.limitation}.")
        if self.call.was_asked_to_resume and not self.call.has_resumed:
            _refuse_silent_restart(folder)
        registry.follow_current_job()
        self.bundle.apply_here()
        with storage_errors(folder):
            lease = Lease(folder, self.call.is_active)
            try:
                record = (self.call.has_resumed and Record.read(folder)) or Record.new(folder)
                with references.using(secrets_of(record.latest if record.attempts else Attempt(), folder)):
                    self._begin(record, lease)
            except BaseException:
                lease.release()
                raise

    def _begin(self, record: Record, lease: Lease) -> None:
        folder = record.folder
        call, tuner_file, source = self.call, self._tuner_file(folder), None
        experiment = read_journal(record) if record.attempts else Experiment(record)
        with refusing_obstacles(self.is_strict):
            registrations = Registrations.capture() | self.bundle.registrations
            if experiment.latest:
                attempt, sources = plain_attempt(call, experiment, experiment.latest), {}
            else:
                attempt, source = self._first_attempt(experiment, registrations, tuner_file)
                sources = dict.fromkeys(attempt.sources, True)
        if call.has_resumed:
            attempt = replace(attempt, kind="plain", baseline=_adopt_tunes_trials(call, experiment))
            attempt = fit_to_store(attempt, record.blobs, keys_of(call.controller.callbacks))
        elif record.other_launches or attempt.superseded:
            _say_it_starts_afresh(folder)
        start = Start(used_folders=() if call.has_resumed else set(folder.names()))
        write_attempt(record, attempt)
        if source:
            say_what_is_recorded(source, folder)

        session = TuneSession(call, experiment, lease, self.handlers, start)
        Supervisor(session)
        with contextlib.ExitStack() as on_refusal, refusing_obstacles(self.is_strict):
            on_refusal.push(lambda kind, *_: session.close() if kind else None)
            with session.contained("Workers get neither the recorded source and names, nor the metric guard"):
                setup = Setup.of(attempt, record.blobs, sources)
                launched = attempt.sources[-1] if source else ""
                session.set_workers_up(replace(setup, registrations=registrations, launched=launched), {})
            if call.has_resumed:
                with session.contained("The trials that Tune has restored are not journaled"):
                    _follow_tunes_trials(session)
            else:
                with session.contained("Files of an earlier experiment may be mixed with this one's"):
                    call.use_own_staging()
                    session.retire_old_state(tuner_file)

    def _tuner_file(self, folder: Folder) -> bytes | None:
        if not self.call.is_from_tuner:
            return None
        staged = self.call.staging / "tuner.pkl"  # Ray 2.8 has not uploaded it yet
        return staged.read_bytes() if staged.is_file() else folder.read("tuner.pkl")

    def _first_attempt(
        self, experiment: Experiment, registrations: Registrations, tuner_file: bytes | None
    ) -> tuple[Attempt, Source | None]:
        store = PickleStore(experiment.record.blobs)
        arguments = self.call.arguments()
        arguments |= {"tuner": tuner_file} if tuner_file else {"callbacks": self.call.users_callbacks()}
        for name, value in arguments.items():
            store.put(name, value)
        attempt = replace(describe_attempt(self.call, experiment, store), options=self.options)
        attempt = replace(attempt, named=named_at_launch(registrations))
        trainable, param_space = arguments["trainable"], arguments["param_space"]
        keys = keys_of(self.call.controller.callbacks)
        return with_this_process(attempt, store, trainable, param_space, registrations, self.bundle, keys)


def _say_it_starts_afresh(folder: Folder) -> None:
    text = f"{folder} holds an earlier experiment. This one starts afresh, and the earlier one is kept."
    with contextlib.suppress(ResumeError):  # a damaged record does not concern this launch
        if (earlier := Record.read(folder)) and not earlier.latest.loop:
            command = f"tune-resume resume {quoted(str(folder))} --launch {earlier.generation}"
            text += f" To go on with that instead, stop this one and run:\n  {command}"
    logger.warning("%s", text)


def _refuse_silent_restart(folder: Folder) -> None:
    has_state = any(map(is_state_file, folder.names()))
    if has_state or ((record := Record.read(folder)) and read_journal(record).trials):
        raise Refusal(
            f"Tune could not restore {folder} (its error is above), and was about to start it over. "
            f"Nothing has changed. Resume it with tune_resume.safe_restore({folder.as_arguments})."
        )


def plain_attempt(call: TuneCall, experiment: Experiment, last: Attempt) -> Attempt:
    """Return the attempt for Ray's own restore, which replaces only the searcher that it has loaded."""
    store = PickleStore(experiment.record.blobs, dict(last.parts), dict(last.unrecorded))
    if search.suggests(call.controller.search_alg):
        store.put("searcher", search.pristine(call.controller.search_alg))
    kept = {name: getattr(last, name) for name in _CARRIED_OVER}
    attempt = describe_attempt(call, experiment, store)
    run = replace(
        attempt.run, space=last.run.space, stop=last.run.stop, iteration_limit=last.run.iteration_limit
    )
    return replace(attempt, kind="plain", run=run, **kept)


def _adopt_tunes_trials(call: TuneCall, experiment: Experiment) -> str:
    tunes, configs = call.controller.tunes, ConfigPickler(call.controller.resolvers, experiment.record.blobs)
    for trial in tunes.get_trials():
        trial.init_local_path()
    return store_baseline(experiment, tunes.get_trials(), configs, tunes.scheduler_alg, look_ahead=False)


def _follow_tunes_trials(session: TuneSession) -> None:
    experiment = session.experiment
    rewinds = make_plan(experiment, experiment.folder.sizes(), Choices()).rewinds()
    experiment.apply(rewinds, experiment.record.latest.number)
    for event in rewinds:
        session.journal.add(event)
    for trial in session.call.controller.tunes.get_trials():
        session.recorder.follow(trial, experiment.trials[trial.trial_id])
