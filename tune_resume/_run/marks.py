"""This module tells a trial's actor what it cannot learn from Tune's calls, by marks in the `ClusterKV`.

`RestoreMarks` has an actor draw new randomness. `TrainableMarks` tells functions and classes what Tune is
about to do with them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal

from tune_resume._common.containment import Containment
from tune_resume._experiment.trial import TrialState, precedes_reseeding
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.protocols import Trial
from tune_resume._ray.trials import folder_of, relative_path
from tune_resume._record.attempt import Attempt
from tune_resume._record.outages import StorageOutage
from tune_resume._trainables.options import STOPPING, checkpoint_topic, decision_topic
from tune_resume._worker.reseeding import failure_topic, seed_topic

# Ray calls an actor unavailable until it notices that the node is gone. A crash it notices at once.
_NOT_ITS_FAULT = re.compile(
    r"node (has|was) (died|terminated|preempted)|NodeDiedError|actor \w+ is unavailable|receives a SIGTERM"
    rf"|{StorageOutage.__name__}"
)


def is_lost_node(error: Exception) -> bool:
    """Tell whether a trial has failed because its node died, was preempted or could not reach the storage."""
    return bool(getattr(error, "preempted", False) or _NOT_ITS_FAULT.search(str(error) or repr(error)))


class RestoreMarks:
    """Marks each trial that must not repeat the steps after its last checkpoint.

    Those steps led to a failure that was its own fault, or the user has asked for new randomness.
    """

    def __init__(self, kv: ClusterKV, known: Iterable[TrialState], contained: Containment) -> None:
        self._kv = kv
        self._contained = contained
        self._topics = defaultdict[str, set[str]](set)  # by the trial's folder
        for trial in known:
            if trial.failed_since_checkpoint:
                self._mark(trial.folder, failure_topic(trial.folder))
            if trial.seed:
                self._mark(trial.folder, seed_topic(trial.folder), trial.seed)

    def failed(self, folder: str, error: Exception) -> None:
        if not is_lost_node(error):
            self._mark(folder, failure_topic(folder))

    def saved(self, folder: str, result: Mapping[str, object]) -> None:
        """Remove the marks that a new checkpoint, with this result, has made needless."""
        marks = self._topics[folder]
        for topic in list(marks):
            if topic == seed_topic(folder) and precedes_reseeding(result):
                continue
            with self._contained("A trial that has failed once gets new randomness at each restore"):
                self._kv.remove(topic)
                marks.remove(topic)

    def _mark(self, folder: str, topic: str, text: str = "1") -> None:
        loss = "A trial that has failed, or was to be reseeded, may be restored with the same randomness"
        with self._contained(loss):
            self._kv.put(topic, text)
            self._topics[folder].add(topic)


class TrainableMarks:
    """Leaves marks as a trial starts or ends, and as the run stops."""

    def __init__(self, kv: ClusterKV, attempt: Attempt, contained: Containment) -> None:
        self._kv = kv
        self._is_needed = not attempt.run.rllib and attempt.options["state"] != "off"
        self._contained = contained
        self._has_said_stopping = False

    def starting(self, trial: Trial) -> None:
        """Name the trial's checkpoint, since a class runs its set-up before Tune hands that over."""
        if trial.checkpoint:
            self._put(checkpoint_topic(folder_of(trial)), relative_path(trial.checkpoint))

    def ending(self, trial: Trial, decision: Literal["stop", "pause"]) -> None:
        """Say what follows the save that Tune is about to ask for."""
        iteration = trial.last_result.get("iterations_since_restore")
        self._put(decision_topic(folder_of(trial)), f"{decision} {iteration}")

    def stopping(self) -> None:
        if not self._has_said_stopping:
            self._has_said_stopping = True
            self._put(STOPPING, "1")

    def _put(self, topic: str, text: str) -> None:
        if self._is_needed:
            loss = "A function or a class may go on with another set-up, or without the end of its last pass"
            with self._contained(loss):
                self._kv.put(topic, text)
