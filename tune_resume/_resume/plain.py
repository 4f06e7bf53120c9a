"""Ray's own restore, `Tuner.restore` or `tune.run(resume=...)`, with the journal's trials in place of Tune's.

Tune has by now restored a state that may be minutes old. The script's code, callbacks and stopping rule stay
as Tune has set them up, and the trials, their logs and the search are brought up to the journal.
"""

import contextlib
import logging
from dataclasses import dataclass, replace
from typing import Any

from tune_resume._common.containment import Refusal, contained
from tune_resume._environment.withholding import secrets_of
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.reading import read_experiment
from tune_resume._integrations.callbacks.keys import keys_of
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._pickles.store import PickleStore
from tune_resume._plan.lacking_secrets import lacking_secrets
from tune_resume._plan.plan import Choices, Plan, plan_resume
from tune_resume._ray import contract, registry, search, space
from tune_resume._ray.run import TuneCall
from tune_resume._record.folder import Folder, storage_errors
from tune_resume._record.lease import Lease
from tune_resume._record.record import Record
from tune_resume._resume.changes import Changes
from tune_resume._resume.repair import roll_back
from tune_resume._resume.trials import other_folders, restore_trials, skip_trials
from tune_resume._run.launch import Launch, plain_attempt
from tune_resume._run.recording.capture import fit_to_store, write_attempt
from tune_resume._run.session import Start
from tune_resume._run.supervisor import Supervisor
from tune_resume._run.tune_session import TuneSession
from tune_resume._search.descriptions import describe_space
from tune_resume._search.stopping import restore_stopper, show_later_rows
from tune_resume._secrets import references
from tune_resume._worker.registrations import Registrations
from tune_resume._worker.setup import Setup

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Prepared:
    """What has been read and decided before anything changes."""

    experiment: Experiment
    plan: Plan
    spec: dict[str, Any]  # from which the trials are built
    objects: dict[str, object]  # of `param_space`, to which their configs refer


def resume_from_journal(launch: Launch) -> bool:
    """Go on from the journal. Returns False, with nothing changed, where only Tune's own state will do."""
    call = launch.call
    folder = Folder.at(*call.location)
    record = None if call.limitation else Record.read(folder)
    if not record:
        return False

    registry.follow_current_job()
    launch.bundle.apply_here()
    with references.using(secrets_of(record.latest, folder)), contextlib.ExitStack() as unless_restored:
        with storage_errors(folder):
            lease = Lease(folder, call.is_active)
        unless_restored.callback(lease.release)
        prepared = None
        with contained("The run goes on from Tune's own state, which may be older than the journal"):
            prepared = _prepare(call, folder)
        if not prepared:
            return False
        try:
            _restore(launch, prepared, lease)
        except Exception as error:  # the controller is no longer plain Tune's
            advice = f"Resume it with tune_resume.safe_restore({folder.as_arguments})."
            raise Refusal(f"{folder} could not be restored: {error!r}. {advice}") from error
        unless_restored.pop_all()
    return True


def _prepare(call: TuneCall, folder: Folder) -> _Prepared | None:
    """Read and plan. Returns None if the journal does not describe this call, or lacks a secret."""
    contract.require("resuming")
    contract.require("plain resume")
    experiment = read_experiment(folder)
    record = experiment.record
    store = PickleStore(record.blobs, record.latest.parts)
    spec = search.spec_of(call.controller.search_alg)
    choices = call.resume_choices
    if not spec or not choices:
        return None
    if not _is_the_same_run(call, experiment) or not _knows_search(call, experiment, store):
        return None

    plan = plan_resume(experiment, Choices(*choices))
    if any(lacking_secrets(experiment, references.current(), [trial.point for trial in plan.trials])):
        return None
    resolvers = call.controller.resolvers or space.resolvers_of(store.get("param_space", dry=True))
    configs = ConfigPickler(resolvers, record.blobs)
    for text in {trial.point.pickled_config for trial in plan.trials}:
        configs.loads(text, dry=True)  # fails now, while Tune's own state can still be used

    spec["storage"] = call.spec["storage"]
    spec["resources_per_trial"] = call.spec["resources_per_trial"] or spec["resources_per_trial"]
    return _Prepared(experiment, plan, spec, configs.objects)


def _is_the_same_run(call: TuneCall, experiment: Experiment) -> bool:
    if experiment.loop or experiment.tune_state or experiment.record.displaced.names():
        return False
    if call.has_resumed:
        return any(trial.trial_id in experiment.trials for trial in call.controller.tunes.get_trials())
    last = experiment.record.latest  # Tune had no state to restore, and would run the script's arguments
    if last.run.trainable != call.spec["run"]:
        return False
    return last.run.space == describe_space(call.arguments()["param_space"])


def _knows_search(call: TuneCall, experiment: Experiment, store: PickleStore) -> bool:
    """Tell whether the journal has the state of this call's searcher and scheduler."""
    if not experiment.snapshots or not {"searcher", "scheduler"} <= store.digests.keys():
        return False
    scheduler = store.get("scheduler", dry=True)
    searcher = store.get("searcher", dry=True)
    if search.suggests(searcher) != search.suggests(call.controller.search_alg):
        return False
    return type(scheduler).__name__ == type(call.controller.tunes.scheduler_alg).__name__


def _restore(launch: Launch, prepared: _Prepared, lease: Lease) -> None:
    call = launch.call
    controller = call.controller
    experiment = prepared.experiment
    given_searcher = getattr(controller.search_alg, "searcher", None)
    given_scheduler = controller.tunes.scheduler_alg
    seen = {
        trial.trial_id: trial.last_result.get("training_iteration", 0)
        for trial in controller.tunes.get_trials()
    }
    for note in prepared.plan.notes:
        logger.warning("%s", note)

    session = _open_session(launch, prepared, lease)
    concluded = {trial.id for trial in experiment.in_order() if trial.was_concluded}
    roll_back(session, prepared.plan)
    trials = restore_trials(session, concluded, Changes())
    session.callbacks.restore(trials, with_states=bool(experiment.callback_snapshots))
    skip_trials(session, trials)
    if call.has_resumed:
        show_later_rows(controller.stopper, experiment, seen)
    else:
        restore_stopper(controller.stopper, experiment)

    # The script may look at its own searcher and scheduler afterwards, so those get the restored states.
    if given_searcher is not None:
        controller.search_alg.searcher = search.with_state_of(controller.search_alg.searcher, given_searcher)
    proxy = session.search_state.scheduler_proxy
    proxy.scheduler = search.with_state_of(proxy.scheduler, given_scheduler)
    session.state_file_writer.begin(list(trials.values()), lambda: session.replace_tunes_state(None))


def _open_session(launch: Launch, prepared: _Prepared, lease: Lease) -> TuneSession:
    """Record the attempt, take Tune's trials out of the controller, and start the session."""
    call = launch.call
    experiment = prepared.experiment
    record = experiment.record
    attempt = plain_attempt(call, experiment, record.latest)
    write_attempt(record, fit_to_store(attempt, record.blobs, keys_of(call.controller.callbacks)))

    if not call.has_resumed:
        call.use_own_staging()
    call.spec = prepared.spec
    call.controller.forget_trials()
    start = Start(other_folders(experiment, prepared.plan.trials), prepared.plan.trials)
    session = TuneSession(call, experiment, lease, launch.handlers, start)
    session.configs.objects |= prepared.objects
    Supervisor(session)
    with session.contained("Workers get neither the recorded source and names, nor the metric guard"):
        registrations = Registrations.capture() | launch.bundle.registrations
        setup = Setup.of(record.latest, record.blobs, {})
        session.set_workers_up(replace(setup, registrations=registrations), {})
    return session
