"""Carry a prepared resume out: repair the folder, and hand the trials to `tune.run`."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ray import tune

from tune_resume._environment.withholding import credentials_of
from tune_resume._integrations.callbacks.keys import keys_of
from tune_resume._integrations.mlflow.store import point_at_stores
from tune_resume._plan.plan import TrialPlan
from tune_resume._ray import search
from tune_resume._ray.run import TuneCall
from tune_resume._record.events import SearchClosed
from tune_resume._record.folder import storage_errors
from tune_resume._record.lease import Lease
from tune_resume._resume.arguments import storage_arguments
from tune_resume._resume.callbacks import Callbacks
from tune_resume._resume.preparation import PreparedResume
from tune_resume._resume.repair import roll_back
from tune_resume._resume.trials import other_folders, restore_trials, skip_trials
from tune_resume._run.recording.attempts import describe_attempt, store_artifacts
from tune_resume._run.recording.capture import fit_to_store
from tune_resume._run.recording.environment import with_environment
from tune_resume._run.recording.named import still_needed
from tune_resume._run.session import Start
from tune_resume._run.signals.handlers import Handlers
from tune_resume._run.supervisor import Supervisor
from tune_resume._run.tune_session import TuneSession
from tune_resume._search.stopping import restore_stopper
from tune_resume._worker.setup import Setup


@dataclass(frozen=True)
class Execution:
    """A prepared resume that holds the lease. `exits` ends whatever it starts."""

    prepared: PreparedResume
    lease: Lease
    handlers: Handlers
    exits: contextlib.ExitStack
    callbacks: Callbacks
    show_search: Callable[[object, object], None] = lambda search_alg, scheduler: None
    has_started: Callable[[], None] = lambda: None  # called once the trials are in

    def run(self, our_callback: type[tune.Callback]) -> tune.ExperimentAnalysis:
        """Call `tune.run` as for a new experiment. The `setup` of `our_callback` puts the trials in."""
        prepared = self.prepared
        arguments = prepared.arguments
        point_at_stores(self.callbacks.loaded, prepared.last.mlflow_stores)

        for callback in self.callbacks.loaded:
            if isinstance(callback, our_callback):
                self.exits.enter_context(callback._resuming(lambda call: None))
        # It comes last, so that the other callbacks are set up, or have failed, before anything changes.
        last = our_callback()
        self.exits.enter_context(last._resuming(self._repair_and_restore))

        # Tune tells a searcher nothing of an empty space, and a fallback is new and is told as usual.
        algorithms = [arguments.scheduler]
        if arguments.param_space:
            algorithms.append(arguments.searcher)
        for algorithm in algorithms:
            if not any(algorithm is value for value in prepared.request.fallbacks.values()):
                search.skip_configuring(algorithm)

        return tune.run(
            arguments.trainable,
            config=arguments.param_space,
            stop=arguments.stop,
            search_alg=arguments.searcher,
            scheduler=arguments.scheduler,
            callbacks=[*self.callbacks.loaded, last],
            raise_on_failed_trial=False,
            **storage_arguments(prepared.experiment.folder),
            **vars(replace(arguments.settings, max_concurrent_trials=None)),  # set in the search, later
        )

    def _repair_and_restore(self, call: TuneCall) -> None:
        with storage_errors(self.prepared.experiment.folder):
            session = self._open_session(call)
            self._restore(session)
        self.has_started()

    def _open_session(self, call: TuneCall) -> TuneSession:
        """Record the attempt, and start its session."""
        prepared = self.prepared
        arguments = prepared.arguments
        plans = prepared.plan.trials
        limit = arguments.settings.max_concurrent_trials or search.concurrency_of(call.controller.search_alg)
        call.use_own_staging()
        setup = self._record_attempt(call)

        max_running = limit if limit and _count_unfinished(plans) > limit else None
        used = other_folders(prepared.experiment, plans)
        start = Start(used, plans, arguments.config, arguments.resources, max_running)
        session = TuneSession(call, prepared.experiment, self.lease, self.handlers, start)
        self.exits.callback(session.close)
        Supervisor(session)
        session.set_workers_up(setup, prepared.environment.for_workers())
        return session

    def _restore(self, session: TuneSession) -> None:
        """Roll the folder back, and restore the trials, the search, the callbacks and the stopper."""
        prepared = self.prepared
        experiment = prepared.experiment
        controller = session.call.controller
        reopening = []
        if prepared.requested.reopens_search:
            reopening = [*prepared.plan.conclusions(), SearchClosed(None)]
        roll_back(session, prepared.plan, reopening)

        if prepared.arguments.random:
            search.set_random_state(prepared.arguments.random)
        trials = restore_trials(session, prepared.concluded, prepared.request.changes)
        self.callbacks.restore(prepared, session, trials)
        skip_trials(session, trials)
        restore_stopper(controller.stopper, experiment)

        if limit := prepared.arguments.settings.max_concurrent_trials:
            live = {trial.id for trial in experiment.trials.values() if not trial.told}
            search.set_concurrency(controller.search_alg, limit, live)
        self.show_search(controller.search_alg, session.search_state.scheduler_proxy.scheduler)
        controller.tunes.update_max_pending_trials()
        session.state_file_writer.begin(
            list(trials.values()), partial(session.replace_tunes_state, self.callbacks.tuner_file)
        )

    def _record_attempt(self, call: TuneCall) -> Setup:
        """Add this resume to the record, and return what its workers install."""
        prepared = self.prepared
        request = prepared.request
        experiment = prepared.experiment
        last = prepared.last
        blobs = experiment.record.blobs

        # Not sooner, because a callback's `setup` may make the named actors.
        named = still_needed(last.named, request.allowed.missing, prepared.will_run)
        prepared.store.put_registrations(prepared.registrations.entries)
        stored, places = store_artifacts(prepared.store, last)
        keys = request.keys | keys_of(self.callbacks.loaded)
        credentials = [credential.value for credential in credentials_of(blobs.folder)]
        sources = prepared.code.sources(stored, [*keys, *credentials])

        has_new_budget = request.changes.time_budget_s is not None
        attempt = replace(
            describe_attempt(call, experiment, prepared.store),
            kind="resume",
            code=request.code if experiment.latest else "current",
            requested=prepared.requested,
            names=prepared.registrations.names(),
            unresolved=last.unresolved,
            named=named,
            sources=list(sources),
            artifacts=stored,
            places=places,
            baseline=prepared.baseline,
            options=last.options | request.options,
            budget_start_s=experiment.elapsed_s if has_new_budget else last.budget_start_s,
        )
        if attempt.code == "current":
            attempt = replace(attempt, recording=attempt.uid)

        add_environment = prepared.environment.carried_into if experiment.latest else with_environment
        experiment.record.add(fit_to_store(add_environment(attempt, blobs), blobs, keys))
        return prepared.setup(attempt, sources)


def _count_unfinished(plans: Sequence[TrialPlan]) -> int:
    """Count the trials that run, with those that take the place of any that the journal lost."""
    created = max((plan.trial.ordinal + 1 for plan in plans), default=0)
    return created - sum(not plan.runs for plan in plans)
