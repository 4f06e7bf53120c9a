"""What the actor of any class trainable adds to Tune's saves and restores.

An error of ours fails the trial only where going on would give up a state that is still in storage.
"""

import abc
import contextlib
from collections.abc import Iterator
from typing import Any

from tune_resume._common import generators
from tune_resume._common.containment import contained
from tune_resume._ray import trainables
from tune_resume._ray.hook import ClusterKV
from tune_resume._worker.reseeding import failure_topic, seed_topic


class ClassTrial(abc.ABC):
    """The steps that `ClassHooks` takes around Tune's calls of one trainable."""

    def __init__(self, trainable: Any, kv: ClusterKV) -> None:
        self._trainable = trainable
        self._kv = kv

    @abc.abstractmethod
    def prepare(self) -> None:
        """Do what has to come before the trainable first trains or loads."""

    @abc.abstractmethod
    def saving(self) -> contextlib.AbstractContextManager[None]:
        """Surround Tune's save of the trainable."""

    @abc.abstractmethod
    def restoring(self, place: trainables.Location) -> contextlib.AbstractContextManager[None]:
        """Surround Tune's restore of the trainable."""

    @contextlib.contextmanager
    def resetting(self, config: object, storage: object) -> Iterator[None]:
        """Surround Tune's reuse of the actor for another trial."""
        yield

    def _reseed_if_asked(self) -> None:
        with contained("A trial keeps its randomness in spite of reseed=True"):
            if seed := self._new_seed():
                generators.reseed_all(vars(self._trainable).values(), seed)

    @property
    def _storage(self) -> Any:
        return trainables.storage_of(self._trainable)

    @property
    def _name(self) -> str:
        return trainables.name_of(self._storage)

    def _has_failed(self) -> bool:
        return bool(self._kv.get(failure_topic(self._name)))

    def _new_seed(self) -> str:
        return self._kv.get(seed_topic(self._name))
