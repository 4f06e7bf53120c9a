"""This module records a call of `tune.run` and starts its session, at a launch or in Ray's own restore."""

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
from tune_resume._run import command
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

_NO_SETUP = "Workers get neither the recorded source and names, nor the metric guard"
# The fields that the attempt of Ray's own restore takes from the last attempt.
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
_OF_THE_LAUNCH = ("space", "searched", "stop", "stop_limits", "time_budget_s")  # the same for its summary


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
                resumed = Record.read(folder) if self.call.has_resumed else None
                record = resumed or Record.new(folder)
                with references.using(secrets_of(record.latest if record.attempts else Attempt(), folder)):
                    self._begin(record, lease)
            except BaseException:
                lease.release()
                raise

    def _begin(self, record: Record, lease: Lease) -> None:
        folder = record.folder
        call = self.call
        tuner_file = self._tuner_file(folder)
        experiment = read_journal(record) if record.attempts else Experiment(record)

        source = None
        with refusing_obstacles(self.is_strict):
            registrations = Registrations.capture() | self.bundle.registrations
            if experiment.latest:
                attempt = plain_attempt(call, experiment, experiment.latest)
                sources = {}
            else:
                attempt, source = self._first_attempt(experiment, registrations, tuner_file)
                sources = dict.fromkeys(attempt.sources, True)

        if call.has_resumed:
            attempt = replace(attempt, kind="plain", baseline=_adopt_restored_trials(call, experiment))
            attempt = fit_to_store(attempt, record.blobs, keys_of(call.controller.callbacks))
        elif record.other_launches or attempt.superseded:
            _say_it_starts_afresh(folder)
        start = Start(used_folders=() if call.has_resumed else set(folder.names()))
        write_attempt(record, attempt)
        if source:
            say_what_is_recorded(source, folder)

        session = TuneSession(call, experiment, lease, self.handlers, start)
        Supervisor(session)
        try:
            with refusing_obstacles(self.is_strict):
                with session.contained(_NO_SETUP):
                    setup = Setup.of(attempt, record.blobs, sources)
                    launched = attempt.sources[-1] if source else ""
                    session.set_workers_up(replace(setup, registrations=registrations, launched=launched), {})
                if call.has_resumed:
                    with session.contained("The trials that Tune has restored are not journaled"):
                        _follow_restored_trials(session)
                else:
                    with session.contained("Files of an earlier experiment may be mixed with this one's"):
                        call.use_own_staging()
                        session.retire_old_state(tuner_file)
        except BaseException:
            session.close()
            raise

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
        if tuner_file:
            arguments["tuner"] = tuner_file
        else:
            arguments["callbacks"] = self.call.users_callbacks()
        for name, value in arguments.items():
            store.put(name, value)

        attempt = describe_attempt(self.call, experiment, store)
        attempt = replace(attempt, options=self.options, named=named_at_launch(registrations))
        keys = keys_of(self.call.controller.callbacks)
        return with_this_process(
            attempt, store, arguments["trainable"], arguments["param_space"], registrations, self.bundle, keys
        )


def _say_it_starts_afresh(folder: Folder) -> None:
    text = f"{folder} holds an earlier experiment. This one starts afresh, and the earlier one is kept."
    with contextlib.suppress(ResumeError):  # a damaged record does not concern this launch
        earlier = Record.read(folder)
        if earlier and not earlier.latest.loop:
            command = f"tune-resume resume {quoted(str(folder))} --launch {earlier.generation}"
            text += f" To go on with that instead, stop this one and run:\n  {command}"
    logger.warning("%s", text)


def _refuse_silent_restart(folder: Folder) -> None:
    """Raise `Refusal` if the folder holds trials, which Tune has failed to restore."""
    if not any(map(is_state_file, folder.names())):
        record = Record.read(folder)
        if not record or not read_journal(record).trials:
            return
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
    kept["options"] = last.options | command.current.options
    attempt = describe_attempt(call, experiment, store)
    run = replace(attempt.run, **{name: getattr(last.run, name) for name in _OF_THE_LAUNCH})
    return replace(attempt, kind="plain", run=run, **kept)


def _adopt_restored_trials(call: TuneCall, experiment: Experiment) -> str:
    """Make the trials that Tune has restored the experiment's, and return the digest of their events."""
    controller = call.controller.tunes
    configs = ConfigPickler(call.controller.resolvers, experiment.record.blobs)
    trials = controller.get_trials()
    for trial in trials:
        trial.init_local_path()
    return store_baseline(experiment, trials, configs, controller.scheduler_alg, look_ahead=False)


def _follow_restored_trials(session: TuneSession) -> None:
    """Rewind the journal to the checkpoints of the trials that Tune has restored, and go on from there."""
    experiment = session.experiment
    rewinds = make_plan(experiment, experiment.folder.sizes(), Choices()).rewinds()
    experiment.apply(rewinds, experiment.record.latest.number)
    for event in rewinds:
        session.journal.add(event)
    for trial in session.call.controller.tunes.get_trials():
        session.recorder.follow(trial, experiment.trials[trial.trial_id])
