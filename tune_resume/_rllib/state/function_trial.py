"""The algorithms that a function trainable builds, and saves and restores with RLlib's own calls.

The state comes back only where the function loads the checkpoint that Tune has given it, into an algorithm
that has not trained. Any other load, such as of the best weights so far, does what it does under plain Ray.
"""

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tune_resume._checkpoints.names import PIECES, is_shared, writer_of
from tune_resume._checkpoints.state_files import Manifest, write_manifest_beside
from tune_resume._common.containment import contained
from tune_resume._ray import train, trainables
from tune_resume._ray.hook import ClusterKV
from tune_resume._record.folder import Folder
from tune_resume._record.outages import contained_unless_passing
from tune_resume._rllib.hints import Algorithm
from tune_resume._rllib.state.algorithm_trial import AlgorithmTrial
from tune_resume._rllib.state.carrier import SavedState, read_state
from tune_resume._rllib.state.internals import folder_being_opened
from tune_resume._rllib.state.loading import NOT_RESTORED
from tune_resume._rllib.state.restoring import CODE
from tune_resume._worker import piece_marks

_NOT_LOCAL = (
    "An algorithm that a function saves to a URI has only what RLlib saves. Save it to a local folder."
)

# These are global, because an actor runs one function, whose algorithms share each checkpoint.
_algorithms = weakref.WeakSet["AlgorithmInFunction"]()
_saved_here: set[str] = set()  # the tokens of this process's saves


class AlgorithmInFunction(AlgorithmTrial):
    """Carries the whole state of one algorithm that a function trainable has built."""

    def __init__(
        self, algorithm: Algorithm, kv: ClusterKV, settings: dict[str, int], keeps_buffers: bool
    ) -> None:
        super().__init__(algorithm, kv, settings, keeps_buffers, is_script=True)
        self.has_trained = False
        self._is_busy = False  # RLlib's methods call each other
        self._manifest = Manifest()  # of its last save
        _algorithms.add(self)

    def save_with(self, save: Callable[[], object], target: object) -> object:
        """Call one of RLlib's saves, and add the state to the folder that it returns, or else to `target`."""
        with self._outermost() as is_outermost:
            if not is_outermost:
                return save()
            self.before_save()
            result = save()

        if folder := _local_folder(result or target):
            self.add_to(folder)
        else:
            contained.warn_once(_NOT_LOCAL, _NOT_LOCAL)
        return result

    @contextlib.contextmanager
    def loading_from(self, source: object) -> Iterator[None]:
        """Surround one of RLlib's loads."""
        with self._outermost() as is_outermost, contextlib.ExitStack() as stack:
            with contained_unless_passing(NOT_RESTORED):
                if is_outermost and (found := self._state_to_restore(source)):
                    self.prepare()
                    stack.enter_context(self.loading(*found))
            yield
        if is_outermost:
            self.put_generators_back()

    def _state_to_restore(self, source: object) -> tuple[SavedState, Folder] | None:
        """Return the state in `source` and the folder of its trial, if this load is the function's resume."""
        given = train.given_checkpoint()
        folder = _local_folder(source)
        if not given or not folder or self.has_trained:
            return None
        trial = Folder.at(given.path, given.filesystem).parent
        state = read_state(folder)
        if not state or state.trial != trial.name or state.token in _saved_here:
            return None
        if folder_being_opened():  # the config is the saved one, in the form that RLlib has given it
            self._settings = state.settings | {CODE: self._settings[CODE]}
        return state, trial

    @property
    def _storage(self) -> Any:
        return train.current_session().storage

    def _write_manifest(self, checkpoint: Path, manifest: Manifest, token: str) -> None:
        """Write the manifest beside the checkpoint, in which the function may put the folder anywhere."""
        _saved_here.add(token)
        self._manifest = manifest
        folder, number = trainables.next_checkpoint(self._storage)
        trial = Folder.at(*folder)
        whole = Manifest.joined([algorithm._manifest for algorithm in _algorithms])
        write_manifest_beside(trial, number, whole)
        piece_marks.note_pieces(self._kv)

        pieces = trial / PIECES
        with contained("A function that saves more often than it reports may fill the disk"):
            for name in pieces.names():
                if writer_of(name) == number and is_shared(name) and name not in whole.pieces:
                    pieces.delete(name)

    @contextlib.contextmanager
    def _outermost(self) -> Iterator[bool]:
        """Yield whether this save or load is the function's own call, and not one that RLlib makes in it."""
        was_busy = self._is_busy
        self._is_busy = True
        try:
            yield not was_busy
        finally:
            self._is_busy = was_busy


def _local_folder(place: object) -> Path | None:
    place = getattr(place, "path", place)  # of a `Checkpoint`
    is_local = isinstance(place, str | os.PathLike) and os.path.isdir(place)
    return Path(str(place)) if is_local else None
