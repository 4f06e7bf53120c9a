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
from tune_resume._trainables.options import Options, checkpoint_topic
from tune_resume._trainables.saving import Given, Home
from tune_resume._trainables.state import OWN, TrainingState
from tune_resume._trainables.training import NOT_RESTORED, NOT_SAVED, Training
from tune_resume._worker import uploads


class AttributesTrial(ClassTrial):
    """Carries the attributes of a class. One without `save_checkpoint` gets checkpoints of ours.

    Make it before the set-up runs.
    """

    def __init__(self, trainable: Any, options: Options, storage: Any, trial_id: str) -> None:
        super().__init__(trainable, options.kv)
        self._options = options
        self._is_ours = not trainables.has_own(type(trainable), "save_checkpoint")
        self._is_prepared = False
        self._training = self._begin(storage, trial_id)

    def prepare(self) -> None:
        if not self._is_prepared:
            self._is_prepared = True
            with contained(NOT_SAVED):
                self._training.set_config(self._trainable.config)
                self._training.follow({OWN: self._trainable}, self._is_ours, keeps_drawn=True)

    @contextlib.contextmanager
    def resetting(self, config: object, storage: object) -> Iterator[None]:
        """Unless `reset_config` makes all data anew, the set-up stays that of the actor's earlier trial."""
        earlier = self._training
        with contained_unless_passing(NOT_SAVED):
            self._training = self._begin(storage or self._storage, trainables.trial_id_in(config))
        with self._noting_changes(earlier.state) as changes:
            yield
        with contained(NOT_SAVED):
            self._is_prepared = False
            self.prepare()
            state = self._training.state
            if state and earlier.state and not state.has_replaced_data_of(earlier.state):
                self._training.start = earlier.start
                state.go_on_from(earlier.state, changes)
        if earlier is not self._training:
            earlier.close()

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        self.prepare()
        if self._is_ours:
            with patched(self._trainable, "save_checkpoint", lambda _: self._write_checkpoint):
                yield
        else:
            with uploads.with_more_files(self._save_beside):
                yield

    @contextlib.contextmanager
    def restoring(self, place: trainables.Location) -> Iterator[None]:
        checkpoint = Folder.at(*place)
        given = None
        with contained_unless_passing(NOT_RESTORED):
            given = Given.read(checkpoint)
        self._training.given = given
        if given and self._is_ours:
            with patched(self._trainable, "load_checkpoint", lambda _: lambda _: None):
                yield
        else:
            with self._noting_changes(self._training.state if given else None) as loaded:
                yield
        with contained_unless_passing(NOT_RESTORED):
            if not given:
                self._restore_generators(checkpoint)
                self._reseed_if_asked()
                return
            self._training.start = given.state.start
            self._training.fill(given.state, None if self._is_ours else lambda key, *_: key[0] in loaded)
            self._training.go_on_drawing(given.state)
            if self._training.is_reseeded:
                self._reseed_if_asked()  # also those that the class has loaded itself

    def _begin(self, storage: Any, trial_id: str) -> Training:
        training = Training(self._options, trainables.name_of(storage), trial_id.rpartition("_")[2])
        experiment = Folder.at(*trainables.experiment_of(storage))
        with contained_unless_passing(NOT_RESTORED):
            if checkpoint := self._kv.get(checkpoint_topic(training.name)):
                training.given = Given.read(experiment / checkpoint)
        training.begin(experiment / self._options.starts, threading.current_thread())
        return training

    @contextlib.contextmanager
    def _noting_changes(self, state: TrainingState | None) -> Iterator[set[tuple[str, ...]]]:
        """Only an error of the block itself gets out."""
        changes = set[tuple[str, ...]]()
        before = None
        with contained(NOT_RESTORED):
            before = state and state.look()
        yield changes
        with contained(NOT_RESTORED):
            if state and before:
                changes |= state.changes_since(before)

    def _write_checkpoint(self, folder: str) -> None:
        place, number = trainables.next_checkpoint(self._storage)
        named = vars(self._trainable).items()
        self._training.write_checkpoint(Path(folder), Home(Folder.at(*place), number), None, list(named))

    def _save_beside(self, files: Path | None) -> None:
        with contained(NOT_SAVED):
            place, following = trainables.next_checkpoint(self._storage)
            self._training.write_beside(
                self._training.capture(Home(Folder.at(*place), following - 1), None, files)
            )

    def _restore_generators(self, checkpoint: Folder) -> None:
        """A checkpoint of format 2 has only those. A clone, and a trial that has failed, go on without."""
        data = read_piece(checkpoint.parent, generators_piece(index_of(checkpoint.name)))
        *saver, states = pickle.loads(data) if data else ({},)
        if saver == [self._name, self._trainable.iteration] and not self._has_failed():
            generators.put_back(states)
