"""What the actor of a class trainable other than RLlib's adds to Tune's saves and restores."""

import contextlib
import pickle
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tune_resume._checkpoints.names import generators_piece, index_of
from tune_resume._checkpoints.state_files import read_piece
from tune_resume._common import generators
from tune_resume._common.containment import contained
from tune_resume._ray import trainables
from tune_resume._ray.patches import patched
from tune_resume._record.folder import Folder
from tune_resume._record.outages import contained_unless_passing
from tune_resume._trainables.class_trial import ClassTrial
from tune_resume._trainables.options import NOT_RESTORED, NOT_SAVED, Options, checkpoint_topic
from tune_resume._trainables.saving import OWN, GivenCheckpoint, PieceLocation
from tune_resume._trainables.state import TrainingState
from tune_resume._trainables.training import Training
from tune_resume._worker import uploads


class AttributesTrial(ClassTrial):
    """Carries the attributes of a class trainable. A class without `save_checkpoint` gets our checkpoints.

    Make it before the set-up runs.
    """

    def __init__(self, trainable: Any, options: Options, storage: Any, config: object) -> None:
        super().__init__(trainable, options.kv)
        self._options = options
        self._owns_checkpoint = not trainables.has_own(type(trainable), "save_checkpoint")
        self._is_prepared = False
        self._training = self._begin(storage, config)

    def prepare(self) -> None:
        if not self._is_prepared:
            self._is_prepared = True
            with contained(NOT_SAVED):
                self._training.set_config(self._trainable.config)
                self._training.take_baseline({OWN: self._trainable}, self._owns_checkpoint, stores_drawn=True)

    @contextlib.contextmanager
    def resetting(self, config: object, storage: object) -> Iterator[None]:
        """Unless `reset_config` makes all data anew, the set-up stays that of the actor's earlier trial."""
        earlier = self._training
        with contained_unless_passing(NOT_SAVED):
            self._training = self._begin(storage or self._storage, config)
        with self._noting_changes(earlier.state) as changes:
            yield

        with contained(NOT_SAVED):
            self._is_prepared = False
            self.prepare()
            state = self._training.state
            if state and earlier.state and not state.has_replaced_data_of(earlier.state):
                self._training.start = earlier.start
                state.inherit_first_values(earlier.state, changes)
        if earlier is not self._training:
            earlier.close()

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        self.prepare()
        if self._owns_checkpoint:
            with patched(self._trainable, "save_checkpoint", lambda _: self._write_checkpoint):
                yield
        else:
            with uploads.with_more_files(self._save_beside):
                yield

    @contextlib.contextmanager
    def restoring(self, place: trainables.Location) -> Iterator[None]:
        checkpoint = Folder.at(*place)
        training = self._training
        # The state was most likely read before the set-up, for the generators.
        if not training.given or training.given.checkpoint != checkpoint:
            training.given = None
            with contained_unless_passing(NOT_RESTORED):
                training.given = GivenCheckpoint.read(checkpoint)

        given = training.given
        if given and self._owns_checkpoint:
            with patched(self._trainable, "load_checkpoint", lambda _: lambda _: None):
                yield
        else:
            with self._noting_changes(training.state if given else None) as loaded:
                yield

        with contained_unless_passing(NOT_RESTORED):
            if not given:
                self._restore_generators(checkpoint)
                self._reseed_if_asked()
                return
            training.start = given.state.start
            training.store.fill(
                given.state, None if self._owns_checkpoint else lambda key, *_: key[0] in loaded
            )
            training.resume_generators(given.state)
            if training.seed:
                self._reseed_if_asked()  # also the generators that the class has loaded itself

    def _begin(self, storage: Any, config: object) -> Training:
        """Start a trial's generators, from the checkpoint that the driver says it will be given."""
        label = trainables.trial_id_in(config).rpartition("_")[2]
        training = Training(self._options, trainables.name_of(storage), label)
        experiment = Folder.at(*trainables.experiment_of(storage))
        with contained_unless_passing(NOT_RESTORED):
            if checkpoint := self._kv.get(checkpoint_topic(training.name)):
                training.given = GivenCheckpoint.read(experiment / checkpoint)
        training.begin(experiment / self._options.starts, threading.current_thread())
        return training

    @contextlib.contextmanager
    def _noting_changes(self, state: TrainingState | None) -> Iterator[set[tuple[str, ...]]]:
        """Yield a set, which has the paths that a block has changed once it is over."""
        changes = set[tuple[str, ...]]()
        before = None
        with contained(NOT_RESTORED):
            before = state.observe() if state else None
        yield changes
        with contained(NOT_RESTORED):
            if state and before:
                changes |= state.changes_since(before)

    def _write_checkpoint(self, folder: str) -> None:
        place, number = trainables.next_checkpoint(self._storage)
        attributes = list(vars(self._trainable).items())
        self._training.store.write_checkpoint(
            Path(folder), PieceLocation(Folder.at(*place), number), None, attributes
        )

    def _save_beside(self, files: Path | None) -> None:
        with contained(NOT_SAVED):
            place, following = trainables.next_checkpoint(self._storage)
            store = self._training.store
            store.write_beside(store.capture(PieceLocation(Folder.at(*place), following - 1), None, files))

    def _restore_generators(self, checkpoint: Folder) -> None:
        """Restore the generators beside a checkpoint of format 2, except in a clone or after a failure."""
        data = read_piece(checkpoint.parent, generators_piece(index_of(checkpoint.name)))
        if data:
            *saver, states = pickle.loads(data)
            if saver == [self._name, self._trainable.iteration] and not self._has_failed():
                generators.put_back(states)
