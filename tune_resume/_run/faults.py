"""Which failures are a trial's own fault, and the marks that give its next actor new randomness."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from tune_resume._common.containment import Containment
from tune_resume._experiment.trial import TrialState, precedes_reseeding
from tune_resume._ray.hook import ClusterKV
from tune_resume._record.outages import StorageOutage
from tune_resume._worker.reseeding import failure_topic, seed_topic

# Ray calls an actor unavailable until it notices that the node is gone. A crash it notices at once.
_NOT_ITS_FAULT = re.compile(
    r"node (has|was) (died|terminated|preempted)|NodeDiedError|actor \w+ is unavailable|receives a SIGTERM"
    rf"|{StorageOutage.__name__}"
)
_LOSS = "A trial that has failed, or was to be reseeded, may be restored with the same randomness"


def is_lost_node(error: Exception) -> bool:
    """Tell whether a trial has failed because its node died, was preempted or could not reach the storage."""
    return bool(getattr(error, "preempted", False) or _NOT_ITS_FAULT.search(str(error) or repr(error)))


class RestoreMarks:
    """Marks in the `ClusterKV` each trial that must not repeat the steps after its last checkpoint.

    Those steps led to a failure that was its own fault, or the user has asked for new randomness.
    """

    def __init__(self, kv: ClusterKV, known: Iterable[TrialState], contained: Containment) -> None:
        self._kv, self._contained = kv, contained
        self._topics: dict[str, set[str]] = defaultdict(set)  # by the trial's folder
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
        marks = self._topics.get(folder, set())
        for topic in marks - ({seed_topic(folder)} if precedes_reseeding(result) else set()):
            with self._contained("A trial that has failed once gets new randomness at each restore"):
                self._kv.remove(topic)
                marks.remove(topic)

    def _mark(self, folder: str, topic: str, text: str = "1") -> None:
        with self._contained(_LOSS):
            self._kv.put(topic, text)
            self._topics[folder].add(topic)
