"""Carry a prepared resume out: repair the folder, and hand the trials to `tune.run`."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from ray import tune

from tune_resume._plan.tune_state import session_of
from tune_resume._ray import resources, search
from tune_resume._ray.run import Run, storage_arguments
from tune_resume._record.folder import storage_errors
from tune_resume._record.lease import Lease
from tune_resume._resume import adoption, trials
from tune_resume._resume.preparation import Preparation
from tune_resume._run import space
from tune_resume._run.realignment import Realignment
from tune_resume._run.session import Session, describe_attempt, store_artifacts
from tune_resume._run.signals import Handlers
from tune_resume._run.surroundings import with_context
from tune_resume.callback import RegistryCallback
from tune_resume.errors import ResumeError


class Action:
    def __init__(
        self, prepared: Preparation, lease: Lease, handlers: Handlers, exits: contextlib.ExitStack
    ) -> None:
        self._prepared, self._lease, self._handlers, self._exits = prepared, lease, handlers, exits
        self._arguments = prepared.arguments
        self._tuner_file = self._arguments.get("tuner")

    def run(self) -> Any:
        arguments = self._arguments
        settings = {
            name: value for name, value in arguments["settings"].items() if name != "max_concurrent_trials"
        }
        callbacks = self._callbacks()
        for algorithm in (arguments["searcher"], arguments["scheduler"]):
            if algorithm is arguments["scheduler"] or arguments["param_space"]:  # else Tune does not ask it
                self._configure(algorithm)
        return tune.run(
            arguments["trainable"],
            config=arguments["param_space"],
            stop=arguments["stop"],
            search_alg=arguments["searcher"],
            scheduler=arguments["scheduler"],
            callbacks=callbacks,
            raise_on_failed_trial=False,
            **storage_arguments(self._prepared.request.experiment),
            **settings,
        )

    def _configure(self, algorithm: Any) -> None:
        spare = self._prepared.request.spare
        if not any(
            algorithm is value for value in spare.values()
        ):  # a spare one is new, and is told as usual
            search.skip_configuring(algorithm)

    def _callbacks(self) -> list[Any]:
        prepared, is_changed = self._prepared, self._prepared.request.changes.callbacks is not None
        launched_with = (
            adoption.callbacks_in(self._tuner_file)
            if self._tuner_file and "callbacks" not in self._arguments
            else []
        )
        callbacks = list(self._arguments.get("callbacks", launched_with))
        if not any(isinstance(callback, RegistryCallback) for callback in callbacks):
            callbacks.append(RegistryCallback(**prepared.last.options))
            if self._tuner_file and "callbacks" not in prepared.parts.unrecorded:  # for Ray's own restore
                self._tuner_file = adoption.with_callbacks(self._tuner_file, callbacks)
        if not is_changed:
            files = [prepared.found.ray_state.name] if prepared.found.ray_state else []
            files += [attempt.state_file for attempt in reversed(prepared.record.attempts)]
            trials.restore_callbacks(callbacks, prepared.request.experiment, map(session_of, files))
        for callback in callbacks:
            if isinstance(callback, RegistryCallback):
                callback._on_resume = self._set_up
                self._exits.callback(setattr, callback, "_on_resume", None)
        return callbacks

    def _set_up(self, run: Run) -> None:
        with storage_errors(run.folder):
            self._repair_and_restore(run)

    def _repair_and_restore(self, run: Run) -> None:
        prepared, state = self._prepared, self._prepared.state
        run.use_own_staging()
        sources = self._record_attempt(run)
        session = Session(run, prepared.record, state, self._lease, self._handlers)
        self._exits.callback(session.close)
        session.supervision.adjust = self._adjust
        session.supervision.has_overrides = bool(prepared.request.changes.config)
        session.set_workers_up(
            sources,
            prepared.registrations,
            self._arguments.get("config"),
            prepared.context.for_workers(),
            resumed_at=time.time(),
            directory=prepared.last.directory,
            unset=prepared.context.unset_in_workers(),
        )
        reopened = [plan.trial.id for plan in prepared.plan.trials if plan.runs and plan.trial.was_concluded]
        self._roll_back(session)

        if "random" in self._arguments:
            search.set_random_state(self._arguments["random"])
        trials.restore_trials(run, state, prepared.plan.trials, session.configs, reopened)
        if not prepared.record.latest.rllib:  # its state is in Tune's checkpoints alone
            plans = prepared.plan.trials
            session.supervision.realignment = Realignment(
                run.controller, prepared.record, state, plans, session.board
            )
        budget_used_s = state.elapsed_s - prepared.record.latest.budget_start_s
        trials.restore_limits(
            run, state, budget_used_s, self._arguments["settings"].get("max_concurrent_trials")
        )
        if prepared.plan.trials:  # so that Tune's files are valid at every instant
            run.controller.checkpoint(force=True, wait=True)
        session.retire_old_state(self._tuner_file)

    def _record_attempt(self, run: Run) -> dict[str, bool]:
        prepared, last = self._prepared, self._prepared.last
        prepared.parts.put_registrations(prepared.registrations)
        stored, places = store_artifacts(prepared.parts, last)
        sources = prepared.code.sources(stored)
        has_new_budget = prepared.request.changes.time_budget_s is not None
        attempt = describe_attempt(
            run,
            prepared.record,
            prepared.state,
            prepared.parts,
            kind="resume",
            code=prepared.request.code if prepared.found.record else "current",
            changes=prepared.course.log,
            names=prepared.registrations.names(),
            unresolved=last.unresolved,
            sources=list(sources),
            artifacts=stored,
            places=places,
            baseline=prepared.baseline,
            options=last.options,
            budget_start_s=prepared.state.elapsed_s if has_new_budget else last.budget_start_s,
            reopens=prepared.course.reopens,
            reopens_search=prepared.course.reopens_search,
        )
        blobs, is_first = prepared.record.blobs, not prepared.found.record
        prepared.record.add(
            with_context(attempt, blobs) if is_first else prepared.context.carried_into(attempt, blobs)
        )
        return sources

    def _roll_back(self, session: Session) -> None:
        """The journal first: then a kill between any two moves leaves a folder that plans the same."""
        prepared = self._prepared
        facts = prepared.plan.rewinds()
        if prepared.course.reopens_search:
            facts += [*prepared.plan.conclusions(), {"type": "closed", "reason": None}]
        for fact in (*prepared.caught_up.facts, *facts):
            session.journal.add(fact)
        session.journal.commit()
        if session.journal.is_behind:
            raise ResumeError(
                f"Cannot write to {prepared.record.journal}, so nothing was repaired. "
                "Resume when it is writable."
            )
        prepared.state.apply(facts, prepared.record.latest.number)
        for plan in prepared.plan.trials:
            for name in plan.set_aside:
                prepared.record.set_aside(name)

    def _adjust(self, trial: Any) -> None:
        if overrides := self._arguments.get("config"):
            trial.config = space.merged(trial.config, overrides)
        if "resources" in self._arguments:
            resources.force(trial, self._arguments["resources"])
