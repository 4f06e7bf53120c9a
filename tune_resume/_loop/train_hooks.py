"""Save and stop a loop between its calls of `train`, and at its end."""

import contextlib
import functools
import logging
import sys
import time
from collections.abc import Iterator

from tune_resume._common import generators
from tune_resume._loop.checkpointer import AlgorithmCheckpointer
from tune_resume._loop.session import LoopSession
from tune_resume._ray.patches import Function, patch
from tune_resume._rllib.hints import Algorithm
from tune_resume._rllib.state.actors import are_alive
from tune_resume._rllib.state.owner_internals import Actors, remote_owners

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def hooked_algorithm(session: LoopSession) -> Iterator[Algorithm]:
    """Yield a session's algorithm. However the block ends, the journal says so."""
    session.stop.listen(is_loop=True)
    try:
        checkpointer = AlgorithmCheckpointer(session)
    except BaseException as error:
        session.interrupted(error)
        raise
    with _TrainHooks(session, checkpointer):
        yield checkpointer.algorithm


class _TrainHooks:
    """Wraps an algorithm's `train` and `stop` for a block."""

    def __init__(self, session: LoopSession, checkpointer: AlgorithmCheckpointer) -> None:
        self._session = session
        self._checkpointer = checkpointer
        self._algorithm = checkpointer.algorithm
        self._actors: Actors = {}  # those that were healthy as the last iteration began
        self._is_unsaved = False  # an iteration has ended since the last save
        self._is_half_done = False  # an iteration, or the body after it, has not ended well
        self._failure: Exception | None = None  # of the last iteration

    def __enter__(self) -> None:
        self._wrap("train", self._train)
        self._wrap("stop", self._stop)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        session = self._session
        for name in ("train", "stop"):
            vars(self._algorithm).pop(name, None)
        if error is None:
            self._save_at_end()

        if self._failure and error in (None, self._failure) and not session.stop.is_requested:
            session.failed(self._failure)
        elif error or self._is_unsaved or self._is_half_done:
            session.interrupted(error)
        else:
            session.finished()
        session.stop.raise_if_requested()

    def _wrap(self, name: str, ours: Function) -> None:
        patch(self._algorithm, name, lambda method: functools.wraps(method)(functools.partial(ours, method)))

    def _train(self, train: Function, *args: object, **options: object) -> object:
        self._between_iterations()
        self._is_half_done = True
        self._session.unsaved.begin_step(self._session.trial)
        try:
            result = train(*args, **options)
        except Exception as error:
            self._failure = error
            raise

        self._is_half_done = False
        self._is_unsaved = True
        self._failure = None
        with self._session.contained("Results are not journaled"), generators.kept():
            self._session.reported(result)
        return result

    def _stop(self, stop: Function, *args: object, **options: object) -> object:
        """Save while RLlib's actors still live, unless an exception has cut the body short."""
        if sys.exc_info()[0] is None:
            self._save_at_end()
        self._is_half_done |= self._is_unsaved
        return stop(*args, **options)

    def _between_iterations(self) -> None:
        """Save if a save is due, and stop if a signal has come. The loop's body has ended by now."""
        session = self._session
        iteration = self._algorithm.iteration
        session.lease.check()

        frequency = session.request.checkpoint_frequency
        is_asked = bool(frequency) and iteration % frequency == 0
        is_extra = not is_asked and not session.request.num_to_keep
        if is_asked or session.checkpoints.is_due(session.trial):
            self._save_if_whole(is_extra)

        if session.stop.is_requested:
            self._save_with_retries(is_extra)
            logger.warning("Stopped at iteration %s. To go on, run the script again.", iteration)
            session.stop.raise_if_requested()
            raise SystemExit(0)

        self._checkpointer.before_training()
        with session.contained("A signal that kills RLlib's actors too may leave a partial checkpoint"):
            self._actors = remote_owners(self._algorithm)

    def _save_at_end(self) -> None:
        self._session.lease.check()
        self._save_with_retries(is_extra=False)

    def _save_with_retries(self, is_extra: bool) -> None:
        """Save where no later save would make up for a failure, so try a few times."""
        checkpoints = self._session.checkpoints
        trial = self._session.trial
        while self._save_if_whole(is_extra) and self._is_unsaved and checkpoints.delays_stop(trial):
            while not checkpoints.is_due(trial):
                time.sleep(0.05)

    def _save_if_whole(self, is_extra: bool) -> bool:
        """Save what is unsaved, unless the algorithm is in no state for it. Returns whether it tried."""
        if not self._is_unsaved:
            return False
        if self._is_half_done:
            self._checkpointer.warn_unsaved("an exception has left the work after it half done")
        elif self._session.stop.is_requested and not are_alive(self._actors):  # the whole job was signalled
            self._checkpointer.warn_unsaved("some of RLlib's actors have died with their state")
        else:
            self._is_unsaved = not self._checkpointer.save(is_extra)
            return True
        return False
