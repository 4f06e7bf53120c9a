"""Load the user's callbacks for a resume, and give them their states back."""

import contextlib
import logging
import pickle
from collections.abc import Mapping
from dataclasses import dataclass

from ray import tune
from ray.tune.callback import CallbackList

from tune_resume._common.containment import ignored
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.tune_state import session_of
from tune_resume._integrations.callbacks.keys import give_keys_back, is_masked, keys_of
from tune_resume._ray.protocols import Trial
from tune_resume._ray.tuner import TunerFile
from tune_resume._resume.preparation import PreparedResume
from tune_resume._run.tune_session import TuneSession
from tune_resume._secrets import references

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Callbacks:
    """The callbacks of a resume, with one of ours among them."""

    loaded: list[tune.Callback]
    tuner_file: bytes | None  # what `tuner.pkl` must become, for Ray's own restore

    @classmethod
    def load(cls, prepared: PreparedResume, our_callback: type[tune.Callback]) -> "Callbacks":
        """Return the callbacks as they were before their `setup` at the launch, with their keys."""
        tuner_file = prepared.arguments.tuner
        given = prepared.arguments.callbacks
        script = prepared.request.script
        if script and script.runs_own_callbacks:
            given = script.settings["callbacks"]
        elif tuner_file and given is None:
            given = TunerFile(tuner_file).run_config.callbacks
        callbacks = list(given or [])
        give_keys_back(callbacks, prepared.request.keys)

        # Ray's file has the keys: ours would lose them, and setting Ray's aside would put them in the record.
        has_references = references.has_references(references.current().hide(tuner_file or b""))
        if keys_of(callbacks) or prepared.request.keys or is_masked(tuner_file or b""):
            tuner_file = None
        if has_references and prepared.experiment.folder.exists("tuner.pkl"):
            tuner_file = None

        if not any(isinstance(callback, our_callback) for callback in callbacks):
            callbacks.append(our_callback(**prepared.last.options))
            if tuner_file and "callbacks" not in prepared.store.unrecorded:
                tuner_file = _with_callbacks(tuner_file, callbacks)
        return cls(callbacks, tuner_file and references.current().hide(tuner_file))

    def restore(self, prepared: PreparedResume, session: TuneSession, trials: Mapping[str, Trial]) -> None:
        """Restore the callbacks' states, unless the caller has replaced the recorded callbacks."""
        experiment = prepared.experiment
        are_the_same = bool(prepared.request.script) or "callbacks" in prepared.last.unrecorded
        with_states = prepared.request.changes.callbacks is None or are_the_same
        has_run = not experiment.origin and any(trial.rows for trial in experiment.trials.values())
        if with_states and has_run and session.callbacks.stateful and not experiment.callback_snapshots:
            self._restore_from_tunes_file(experiment)
            logger.warning(
                "The record has no state of %s. The one that Tune last saved, if any, may lack some results.",
                " and ".join(session.callbacks.stateful),
            )
        session.callbacks.restore(trials, with_states)

    def _restore_from_tunes_file(self, experiment: Experiment) -> None:
        """Use the newest of Tune's own files that is whole. Tune matches states to callbacks by position."""
        files = [attempt.state_file for attempt in experiment.record.attempts]
        if experiment.tune_state:
            files.append(experiment.tune_state.name)
        for file in reversed(files):
            with contextlib.suppress(EOFError, pickle.UnpicklingError):
                data = experiment.folder.read(f"callback-states-{session_of(file)}.pkl")
                CallbackList(self.loaded).set_state(pickle.loads(data or b""))
                return


def _with_callbacks(tuner_file: bytes, callbacks: list[tune.Callback]) -> bytes | None:
    with ignored():  # the file may hold a callback that no longer loads, and that was replaced
        return TunerFile(tuner_file).with_callbacks(callbacks)
    return None
