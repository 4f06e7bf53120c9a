"""When a loop is saved and stopped: between its calls of `train`, and at its end."""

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
from tune_resume._rllib.state.actors import Place, all_answer
from tune_resume._rllib.state.owner_internals import remote_owners

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def hooked_algorithm(session: LoopSession) -> Iterator[Algorithm]:
    """Yield a session's algorithm. However the block ends, the journal hears of it."""
    session.stop.listen(is_loop=True)
    try:
        keeper = AlgorithmCheckpointer(session)
    except BaseException as error:
        session.interrupted(error)
        raise
    with _TrainHooks(session, keeper):
        yield keeper.algorithm


class _TrainHooks:
    """Steps into an algorithm's `train` and `stop` for a block."""

    def __init__(self, session: LoopSession, keeper: AlgorithmCheckpointer) -> None:
        self._session, self._keeper, self._algorithm = session, keeper, keeper.algorithm
        self._actors: dict[Place, object] = {}  # those that were healthy as the last iteration began
        self._is_unsaved = False
        self._is_half_done = False  # an iteration, or the body after it, has not ended well
        self._failure: Exception | None = None  # of the last iteration

    def __enter__(self) -> None:
        patch(self._algorithm, "train", functools.partial(_through, self._train))
        patch(self._algorithm, "stop", functools.partial(_through, self._stop))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        session = self._session
        for name in ("train", "stop"):
            vars(self._algorithm).pop(name, None)
        if error is None:
            session.lease.check()
            self._save_last(is_extra=False)
        if self._failure and error in (None, self._failure) and not session.stop.is_requested:
            session.failed(self._failure)
        elif error or self._is_unsaved or self._is_half_done:
            session.interrupted(error)
        else:
            session.finished()
        session.stop.raise_if_requested()

    def _train(self, train: Function, *args: object, **options: object) -> object:
        self._between_iterations()
        self._is_half_done = True
        self._session.unsaved.begin_step(self._session.trial)
        try:
            result = train(*args, **options)
        except Exception as error:
            self._failure = error
            raise
        self._is_half_done, self._is_unsaved, self._failure = False, True, None
        with self._session.contained("Results are not journaled"), generators.kept():
            self._session.reported(result)
        return result

    def _stop(self, stop: Function, *args: object, **options: object) -> object:
        """Save while RLlib's actors still live, unless an exception has cut the body short."""
        if sys.exc_info()[0] is None:
            self._session.lease.check()
            self._save_last(is_extra=False)
        self._is_half_done |= self._is_unsaved
        return stop(*args, **options)

    def _between_iterations(self) -> None:
        """The loop's body has had its turn, so this is where a save is due and a signal takes effect."""
        session, iteration = self._session, self._algorithm.iteration
        session.lease.check()
        frequency = session.request.checkpoint_frequency
        is_asked = bool(frequency) and iteration % frequency == 0
        is_extra = not is_asked and not session.request.num_to_keep
        if is_asked or session.checkpoints.is_due(session.trial):
            self._save_if_whole(is_extra)
        if session.stop.is_requested:
            self._save_last(is_extra)
            logger.warning("Stopped at iteration %s. To go on, run the script again.", iteration)
            session.stop.raise_if_requested()
            raise SystemExit(0)
        self._keeper.before_training()
        with session.contained("A signal that kills RLlib's actors too may leave a partial checkpoint"):
            self._actors = remote_owners(self._algorithm)

    def _save_last(self, is_extra: bool) -> None:
        """Save where no later save would make up for a failure, so try a few times."""
        checkpoints = self._session.checkpoints
        trial = self._session.trial
        while self._save_if_whole(is_extra) and self._is_unsaved and checkpoints.delays_stop(trial):
            while not checkpoints.is_due(trial):
                time.sleep(0.05)

    def _save_if_whole(self, is_extra: bool) -> bool:
        """Return whether a save was tried."""
        if not self._is_unsaved:
            return False
        if self._is_half_done:
            self._keeper.say_unsaved("an exception has left the work after it half done")
        elif self._session.stop.is_requested and not all_answer(self._actors):  # the whole job was signalled
            self._keeper.say_unsaved("some of RLlib's actors have died with their state")
        else:
            self._is_unsaved = not self._keeper.save(is_extra)
            return True
        return False


def _through(ours: Function, original: Function) -> Function:
    return functools.wraps(original)(functools.partial(ours, original))
