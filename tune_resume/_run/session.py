"""One attempt, from the callback's `setup` until `tune.run` ends."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import platform
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray import cloudpickle
from ray.tune.schedulers import FIFOScheduler
from ray.tune.trainable import FunctionTrainable

from tune_resume._code import artifacts
from tune_resume._code.packages import packages_in_use
from tune_resume._common.containment import Containment, obstacle
from tune_resume._pickles import portable as pickling
from tune_resume._pickles.store import PickleStore
from tune_resume._plan.experiment import State
from tune_resume._plan.tune_state import is_saved_state, is_state_file, session_of
from tune_resume._ray import hook, stoppers
from tune_resume._ray import registry as tune_registry
from tune_resume._ray.run import Run
from tune_resume._record.attempt import Attempt
from tune_resume._record.journal import JournalWriter
from tune_resume._record.lease import Lease
from tune_resume._record.record import Record
from tune_resume._run import history, space
from tune_resume._run import supervisor as controller
from tune_resume._run import trial_events as facts
from tune_resume._run.checkpoints import Checkpoints
from tune_resume._run.recorder import Recorder
from tune_resume._run.search_state import Memory
from tune_resume._run.signals import Handlers, Stop, StopKeys
from tune_resume._worker.registrations import Registrations
from tune_resume._worker.setup import Setup

logger = logging.getLogger(__name__)


def describe_attempt(run: Run, record: Record, state: State, parts: PickleStore, **more: Any) -> Attempt:
    """What every kind of attempt has in common."""
    arguments = run.arguments()
    settings = arguments["settings"]
    common = Attempt(
        number=record.next_number(),
        python=platform.python_version(),
        packages=packages_in_use(),
        trainable=run.spec["run"],
        rllib=tune_registry.is_rllib(arguments["trainable"]),
        metric=str(settings["metric"] or ""),
        mode=settings["mode"] or "",
        total_trials=int(min(run.controller.search_alg.total_samples, sys.maxsize)),
        checkpoint_frequency=int(getattr(settings["checkpoint_config"], "checkpoint_frequency", 0) or 0),
        space=space.describe_space(arguments["param_space"]),
        stop=space.describe(arguments["stop"]),
        parts=parts.digests,
        unrecorded=parts.unrecorded,
        first_entry=state.last_entry + 1,
        state_file=run.controller.experiment_state_file_name,
        superseded=list(filter(is_state_file, run.folder.names())),
    )
    return dataclasses.replace(common, **more)


def worth_recording(registrations: Registrations, trainable: Any, name: str) -> Registrations:
    """Tune registers every trainable that it runs, so earlier experiments have left theirs and its data."""

    def is_left_over(key: tuple[str, str], data: bytes) -> bool:
        is_own = key[1] == name
        return key[0] == "trainable" and (
            not isinstance(trainable, str) if is_own else pickling.may_hold_references(data)
        )

    return Registrations(
        {key: data for key, data in registrations.entries.items() if not is_left_over(key, data)}
    )


def store_artifacts(parts: PickleStore, last: Attempt) -> tuple[dict[str, str], dict[str, str]]:
    """Store those that the new pickles and the modules use. Returns an attempt's `artifacts` and `places`."""
    stored = dict(last.artifacts)
    for digest in sorted(artifacts.used_by(parts.blobs.unsaved.values()) - stored.keys()):
        try:
            artifacts.store(digest, parts.blobs)
            stored[digest] = ""
        except Exception as error:
            obstacle(
                f"{artifacts.handles[digest]!r} is not stored, so a resume needs it in its place: {error}"
            )
    new = {place: digest for place, digest in artifacts.places.items() if digest in stored}
    modules = {place.partition(":")[0] for place in new}  # they were imported anew, so older places are void
    stored = {digest: "" if place.partition(":")[0] in modules else place for digest, place in stored.items()}
    return stored, last.places | new


def artifact_origins(stored: Mapping[str, str]) -> list[Path]:
    return [Path(getattr(artifacts.handles[d], "origin", "")) for d in stored if d in artifacts.handles]


class Session:
    """Begins once the attempt is in the record."""

    def __init__(self, run: Run, record: Record, state: State, lease: Lease, handlers: Handlers) -> None:
        self._run, self._record = run, record
        self._stop, self._stop_keys = Stop(handlers), StopKeys(str(run.folder))
        self._exits = contextlib.ExitStack()
        self.journal = JournalWriter(record, state.elapsed_s, lease.is_ours)
        for step in (self._say_how_to_go_on, lease.release, self._stop.put_back, self.journal.close):
            self._exits.callback(step)
        self.configs = facts.Configs(run.controller._placeholder_resolvers, record.blobs)
        self.board = hook.Board(f"tune_resume-{uuid.uuid4().hex[:12]}")
        self.contained = Containment()
        memory = Memory(run.controller, record)
        self.supervision = controller.Supervision(
            Recorder(record, self.journal, self.configs, memory, self.contained),
            memory,
            Checkpoints(run.folder, record.latest.options["checkpoint_every_s"]),
            lease,
            self._stop,
            run.interrupt,
            self._check_stop_keys,
            self.close,
            self.contained,
        )
        controller.supervise(run.controller, self.supervision)
        if not run.controller.resumed:  # Ray's own restore starts from the uploaded logs
            with self.contained("The logs of a trial that is paused may lose rows, as under plain Ray"):
                history.protect_logs(run.controller)

    def set_workers_up(
        self,
        sources: dict[str, bool],
        registrations: Registrations,
        overrides: Any = None,
        variables: Mapping[str, str] | None = None,
        **setting: Any,
    ) -> None:
        """`setting` has further fields of the workers' `Setup`."""
        attempt = self._record.latest
        setup = Setup.of(
            attempt,
            self._record.blobs,
            sources,
            registrations=registrations,
            registry_prefix=self.board.prefix,
            metrics=attempt.options["metrics"],
            pickled_overrides=cloudpickle.dumps(overrides) if overrides and attempt.rllib else b"",
            **setting,
        )
        self._exits.enter_context(
            tune_registry.published(self.board.prefix, registrations.shared, lambda: self._stop.is_requested)
        )
        exported = hook.export(
            setup.for_workers(), is_optional=not setup.resumed_at, prefix=self.board.prefix
        )
        self._run.give_actors({**(variables or {}), **exported})

    def retire_old_state(self, tuner_file: bytes | None) -> None:
        """Tune picks its files by their local time, so only this attempt's may stay."""
        folder, session = self._run.folder, session_of(self._record.latest.state_file)
        for name in folder.names():
            if is_saved_state(name) and session not in name:
                self._record.set_aside(name)
        if tuner_file and folder.read("tuner.pkl") != tuner_file:
            self._record.set_aside("tuner.pkl")
            folder.write("tuner.pkl", tuner_file)

    def close(self) -> None:
        with self.contained("The record was not closed in good order"):
            self._exits.close()

    def _say_how_to_go_on(self) -> None:
        if self._run.interrupt.is_set():
            logger.warning("Stopped. Go on with tune_resume.safe_restore(%r).fit()", str(self._run.folder))

    def _check_stop_keys(self, trial: Any, result: dict[str, Any]) -> None:
        tune = self._run.controller
        can_end = (
            bool(result.get("done"))
            or issubclass(trial.get_trainable_cls(), FunctionTrainable)
            or type(tune.scheduler_alg.scheduler) is not FIFOScheduler
            or not stoppers.is_absent(tune._stopper)
        )
        typos = self._stop_keys.typos(trial.stopping_criterion, result, can_end)
        for error in typos.values():
            self._stop.request(error)
        # Ray 2.8 would fail the trial over them.
        trial.stopping_criterion = {
            key: limit for key, limit in trial.stopping_criterion.items() if key not in typos
        }
