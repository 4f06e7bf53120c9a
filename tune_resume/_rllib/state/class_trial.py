"""What the actor of any class trainable adds to Tune's saves and restores.

It fails the trial only where going on would give up a state that is still in storage.
"""

import contextlib
import pickle
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tune_resume._common import generators
from tune_resume._common.containment import contained
from tune_resume._plan.carried import read_piece
from tune_resume._plan.checkpoint_names import BESIDE, generators_piece, index_of
from tune_resume._ray import trainables
from tune_resume._ray.hook import Board
from tune_resume._ray.patches import Function, patched
from tune_resume._record.folder import Folder
from tune_resume._record.outages import contained_unless_passing
from tune_resume._rllib.hints import Trainable
from tune_resume._state.pieces import write_piece
from tune_resume._worker import uploads
from tune_resume._worker.reseeding import failure_topic, seed_topic


class ClassTrial:
    """Carries the global generators of a class trainable.

    They lie beside the checkpoint, since its `load_checkpoint` may count on finding only its own files.
    """

    def __init__(self, trainable: Trainable, board: Board) -> None:
        self._trainable, self._board = trainable, board
        self._unused = pickle.dumps(generators.of_this_process())

    def prepare(self) -> None:
        """Do what has to come before the trainable first trains or loads."""

    def before_save(self) -> None:
        self.prepare()

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Surround Tune's save of the trainable."""
        trainable = self._trainable
        self.before_save()

        def adding(save_checkpoint: Function) -> Function:
            def save_and_add(folder: str) -> object:
                del vars(trainable)["save_checkpoint"]  # the trainable may pickle itself
                try:
                    outcome = save_checkpoint(folder)
                finally:
                    vars(trainable)["save_checkpoint"] = save_and_add
                self.add_to(Path(folder))
                return outcome

            return save_and_add

        with patched(trainable, "save_checkpoint", adding), uploads.with_more_files():
            yield

    def add_to(self, checkpoint: Path) -> None:
        """Add to the checkpoint that the trainable has just written, before Tune stores it."""
        with contained("Checkpoints lack the random generators, so a resume draws other numbers"):
            states = generators.of_this_process()
            if pickle.dumps(states) != self._unused:
                folder, index = trainables.next_checkpoint(self._storage)
                data = pickle.dumps((self._name, self._trainable.iteration, states))
                # This comes first, so that the checkpoint is not taken as whole if the write fails.
                uploads.add_file(BESIDE + generators_piece(index), zlib.crc32(data))
                write_piece(Folder.at(*folder), generators_piece(index), data)

    @contextlib.contextmanager
    def restoring(self, place: trainables.Location) -> Iterator[None]:
        """Surround Tune's restore of the trainable."""
        yield
        with contained_unless_passing("The random generators are not restored"):
            checkpoint = Folder.at(*place)
            data = read_piece(checkpoint.parent, generators_piece(index_of(checkpoint.name)))
            *saver, states = pickle.loads(data) if data else ({},)
            # A clone, and a trial that has failed, go on as under plain Ray.
            if saver == [self._name, self._trainable.iteration] and not self._has_failed():
                generators.put_back(states)
        self._reseed_if_asked()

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
        return bool(self._board.get(failure_topic(self._name)))

    def _new_seed(self) -> str:
        return self._board.get(seed_topic(self._name))
