"""What the driver tells the actors of functions and classes, which they cannot learn from Tune's calls."""

from typing import Literal

from tune_resume._common.containment import Containment
from tune_resume._ray import trials
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.protocols import Trial
from tune_resume._ray.trials import relative_path
from tune_resume._record.attempt import Attempt
from tune_resume._trainables.options import STOPPING, checkpoint_topic, decision_topic

_LOSS = "A function or a class may go on with another set-up, or without the end of its last pass"


class TrainableMarks:
    """Leaves those marks in the `ClusterKV`."""

    def __init__(self, kv: ClusterKV, attempt: Attempt, contained: Containment) -> None:
        self._kv = kv
        self._is_needed = not attempt.run.rllib and attempt.options["state"] != "off"
        self._contained = contained
        self._has_said_stopping = False

    def starting(self, trial: Trial) -> None:
        """A class runs its set-up before Tune gives it its checkpoint, which may be another trial's."""
        if trial.checkpoint:
            self._put(checkpoint_topic(trials.folder_of(trial)), relative_path(trial.checkpoint))

    def ending(self, trial: Trial, decision: Literal["stop", "pause"]) -> None:
        """Say what follows the save that Tune is about to ask for."""
        iteration = trial.last_result.get("iterations_since_restore")
        self._put(decision_topic(trials.folder_of(trial)), f"{decision} {iteration}")

    def stopping(self) -> None:
        if not self._has_said_stopping:
            self._has_said_stopping = True
            self._put(STOPPING, "1")

    def _put(self, topic: str, text: str) -> None:
        with self._contained(_LOSS):
            if self._is_needed:
                self._kv.put(topic, text)
