"""What becomes of the script's calls of `tune.run`: each either gets the callback, or resumes."""

import logging
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import ray
from ray import tune

from tune_resume._code.invocation import invocation
from tune_resume._common.containment import contained, ignored
from tune_resume._common.wording import for_the_command
from tune_resume._experiment.locate import has_trials
from tune_resume._experiment.progress import Progress
from tune_resume._ray import patches, search, space
from tune_resume._ray.patches import Function
from tune_resume._ray.tuner import storage_folder
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._run.marks import is_lost_node
from tune_resume._run.session import Session
from tune_resume._run.tune_session import TuneSession
from tune_resume._script.call_sites import call_site
from tune_resume._script.internals import arguments_of
from tune_resume._script.runs import Run
from tune_resume._script.signals import STOP_SIGNALS, tunes_handlers_removed
from tune_resume._script.watcher import Watcher
from tune_resume._search.descriptions import describe_space, differences
from tune_resume.callback import RegistryCallback
from tune_resume.requeue import restored_for, script_of

logger = logging.getLogger(__name__)

_OF_A_NEW_TUNER = {"tuner.pkl", ".validate_storage_marker"}


class Calls:
    """The calls of one driver. `directory` is where the command was started."""

    def __init__(self, watcher: Watcher, directory: str) -> None:
        self._watcher = watcher
        self._request = watcher.request
        self._directory = directory
        self._run: Run | None = None
        self._has_said_it_goes_on = False
        self._lock = threading.Lock()  # a script may run experiments in threads

    def run(self, original: Function, *args: object, **options: Any) -> tune.ExperimentAnalysis:
        """Stands in for `tune.run`."""
        if _is_called_by_us():
            return self._watch(lambda: original(*args, **options))

        call = arguments_of(original, args, options)
        callbacks = list(call["callbacks"] or ())
        if not any(isinstance(callback, RegistryCallback) for callback in callbacks):
            callbacks.insert(0, RegistryCallback())  # first, to record the others before their `setup`
        options["callbacks"] = call["callbacks"] = callbacks
        if ray.util.client.ray.is_connected():  # the callback explains why it cannot record
            return original(*args, **options)

        site = call_site()
        storage = storage_folder(call["storage_path"], call["storage_filesystem"])
        named = storage / call["name"] if call["name"] else None
        with self._lock:
            if not self._run:
                self._run = Run(self._watcher.exchange, self._request, self._directory, storage)
            run = self._run
            record = run.claim(site, storage, partial(_is_alike, call)) or self._unfinished_in(named, call)

        def note(record: Record) -> None:
            with self._lock:
                run.add(site, record)

        resumes_by_itself = (call["resume"] or call.get("resume_config")) and named and has_trials(named)
        if not record or resumes_by_itself:
            return self._watch(lambda: original(*args, **options), note)
        if not run.is_restart and not self._has_said_it_goes_on:
            self._has_said_it_goes_on = True
            logger.info("This command has an unfinished run, which goes on. To start another, pass --new.")
        note(record)
        if named and named.root != record.folder.root:
            _remove_unused(named)
        return self._resume(call, record, run.is_restart)

    def forget_run(self) -> None:
        if self._run:
            self._run.forget()

    def _unfinished_in(self, folder: Folder | None, call: Mapping[str, Any]) -> Record | None:
        """Return the record of what this script has left unfinished in a folder, as under plain Python."""
        with ignored():  # a damaged record does not concern a new launch
            record = Record.read(folder) if folder and not self._request.is_new else None
            is_ours = record and record.attempts[0].invocation == invocation() and not record.latest.loop
            if record and is_ours and _is_alike(call, record):
                return record
        return None

    def _watch(
        self,
        call: Callable[[], tune.ExperimentAnalysis],
        note: Callable[[Record], None] = lambda record: None,
    ) -> tune.ExperimentAnalysis:
        """Make the call, and keep the rest of the script from taking part of an experiment for the whole."""
        sessions = []

        def on_begin(session: Session) -> None:
            sessions.append(session)
            with contained("A restart may begin this experiment anew"):
                note(session.experiment.record)

        self._watcher.on_begin[threading.get_ident()] = on_begin
        try:
            with tunes_handlers_removed():
                analysis = call()
        except Exception as error:  # as over failed trials
            self._leave_if_lost(sessions, error)
            raise
        finally:
            del self._watcher.on_begin[threading.get_ident()]
        if any(isinstance(session, TuneSession) and session.call.interrupt.is_set() for session in sessions):
            self._leave_as_stopped()
        self._leave_if_lost(sessions, None)
        return analysis

    def _leave_as_stopped(self) -> None:
        if not self._watcher.stopped_by:  # just before the first step, Tune's own handler takes the signal
            stops = [
                number for number in self._watcher.exchange.signals.read_bytes() if number in STOP_SIGNALS
            ]
            self._watcher.stopped_by = stops[-1] if stops else signal.SIGINT
        raise SystemExit(128 + self._watcher.stopped_by)

    def _leave_if_lost(self, sessions: list[Session], error: Exception | None) -> None:
        is_raised = error is not None and is_lost_node(error)  # under fail_fast="raise"
        if any(is_raised or session.recorder.has_lost_trials for session in sessions):
            self._watcher.note(failure="Some trials have lost their node or their storage.")
            raise SystemExit(1)

    def _resume(self, call: Mapping[str, Any], record: Record, is_restart: bool) -> tune.ExperimentAnalysis:
        """Go on with an experiment, and leave the script's objects as the call would have."""
        script = script_of(call, record)
        # Nobody is there to answer a refusal at a restart, and the user has asked for this very run.
        script = replace(
            script, runs_own_callbacks=script.is_run_again, is_run_again=script.is_run_again or is_restart
        )
        options = {**self._request.restore_options, "launch": record.generation}
        folder = Folder(record.folder.filesystem, record.folder.root)
        with for_the_command():
            tuner = restored_for(script, folder, record, options)
            tuner.fit()

        restored = tuner.tune_config.search_alg, tuner.tune_config.scheduler, tuner.run_config.stop
        for copy, name in zip(restored, ("search_alg", "scheduler", "stop"), strict=True):
            with ignored():  # None, a dict or a method has no state of its own
                search.with_state_of(copy, call[name])

        analysis: tune.ExperimentAnalysis = tuner._analysis
        if call["raise_on_failed_trial"]:
            incomplete = [trial for trial in analysis.trials if trial.status != trial.TERMINATED]
            if incomplete:
                raise tune.TuneError("Trials did not complete", incomplete)
        return analysis


def _is_called_by_us() -> bool:
    """Tell whether the call comes from a resume or a rehearsal, and not from the script."""
    modules = {str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe())}
    ours = {name for name in modules if name.startswith("tune_resume.")} - {patches.__name__}
    return any(not name.startswith(f"{__package__}.") for name in ours)


def _is_alike(call: Mapping[str, Any], record: Record) -> bool:
    """Tell whether a record is of an unfinished experiment with this call's trainable and space."""
    run = record.attempts[0].run
    has_trainable = tune.Experiment.get_trainable_name(call["run_or_experiment"]) == run.trainable
    has_space = not differences(run.space, describe_space(space.as_dict(call["config"]) or {}))
    if not (has_trainable and has_space):
        return False
    return Progress.read(record.folder, record.generation, verify=False).state == "interrupted"


def _remove_unused(folder: Folder) -> None:
    """Remove what a `Tuner` has written under a new name, as its experiment goes on under an earlier one."""
    with ignored():
        if set(folder.names()) <= _OF_A_NEW_TUNER:
            folder.delete_tree()
        elif not has_trials(folder):
            folder.delete("tuner.pkl")
