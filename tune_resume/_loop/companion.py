"""What we do around a loop's calls of `train`: restore before the first, and save between two."""

import contextlib
import functools
import logging
import sys
import tempfile
from collections.abc import Iterator

from tune_resume._common import generators
from tune_resume._common.wording import in_short
from tune_resume._loop.session import LoopSession
from tune_resume._loop.source import has_new_code
from tune_resume._ray import trials
from tune_resume._ray.patches import Function, patch
from tune_resume._ray.protocols import TrainingResult
from tune_resume._rllib.hints import Algorithm
from tune_resume._rllib.internals import build
from tune_resume._rllib.state.actors import Place, all_answer
from tune_resume._rllib.state.algorithm_trial import AlgorithmTrial, digests_of
from tune_resume._rllib.state.owner_internals import remote_owners

logger = logging.getLogger(__name__)


class Companion:
    """Builds a session's algorithm, brings it back, and steps into its `train` and `stop` for a block."""

    def __init__(self, session: LoopSession) -> None:
        self._session, self._trial, self._stop = session, session.trial, session.stop
        self._state: AlgorithmTrial | None = None
        self._restored: dict[
            str, int | None
        ] = {}  # digests of the loop's own attributes, until it first trains
        self._actors: dict[Place, object] = {}  # those that were healthy as the last iteration began
        self._is_unsaved = False
        self._is_half_done = False  # an iteration has begun, and has not ended well
        self._failure: Exception | None = None

    @contextlib.contextmanager
    def training(self) -> Iterator[Algorithm]:
        """Yield the algorithm. However the block ends, the journal hears of it."""
        self._stop.listen()
        try:
            self._build_and_restore()
            turns: dict[str, Function] = {"train": self._train, "stop": self._stop_algorithm}
            for name, ours in turns.items():
                patch(self._algorithm, name, functools.partial(_through, ours))
            try:
                yield self._algorithm
            finally:
                for name in turns:
                    vars(self._algorithm).pop(name, None)
        except BaseException as error:
            self._end(error)
            raise
        self._end(self._failure)

    def _build_and_restore(self) -> None:
        request, experiment = self._session.request, self._session.experiment
        settings, plan = digests_of(request.config, code=""), next(iter(self._session.start.plans), None)
        saver = experiment.attempt_for(str(plan and plan.point.checkpoint))
        is_edited = has_new_code(saver, experiment.record.latest, experiment.record.blobs)
        self._algorithm = algorithm = build(request.config)
        built, carried = set(vars(algorithm)), request.options["state"]
        if carried != "off":
            self._state = AlgorithmTrial(
                algorithm, self._session.board, settings, carried == "whole", is_edited
            )
            self._state.prepare()
        try:
            if start := self._session.starting_point:
                self._restore(trials.TrainingResult(trials.Checkpoint(start.root, start.filesystem), {}))
                self._save(is_extra=False)  # so that no later run needs that checkpoint
            elif latest := self._trial.latest_checkpoint_result:
                self._restore(latest)
                logger.warning("%s goes on from iteration %s.", request.folder, algorithm.iteration)
        except BaseException:
            algorithm.stop()
            raise
        self._restored = self._digests(vars(algorithm).keys() - built)
        self._session.checkpoints.start_clock(self._trial)

    def _restore(self, source: TrainingResult) -> None:
        assert source.checkpoint
        place = source.checkpoint.path, source.checkpoint.filesystem
        restoring = self._state.restoring(place) if self._state else contextlib.nullcontext()
        with self._trial.storing(self._algorithm), restoring:
            self._algorithm.restore(source)

    def _train(self, train: Function, *args: object, **options: object) -> object:
        self._between_iterations()
        self._is_half_done = True
        try:
            result = train(*args, **options)
        except Exception as error:
            self._failure = error
            raise
        self._is_half_done, self._is_unsaved, self._failure = False, True, None
        with self._session.contained("Results are not journaled"), generators.kept():
            self._session.reported(result)
        return result

    def _stop_algorithm(self, stop: Function, *args: object, **options: object) -> object:
        """Save while RLlib's actors still live, unless an exception has cut the body short."""
        if sys.exc_info()[0] is None:
            self._session.lease.check()
            self._save_if_whole(is_extra=False)
        self._is_half_done |= self._is_unsaved
        return stop(*args, **options)

    def _between_iterations(self) -> None:
        """The loop's body has had its turn, so this is where a save is due and a signal takes effect."""
        self._session.lease.check()
        self._warn_of_overwritten_attributes()
        frequency = self._session.request.checkpoint_frequency
        is_asked = bool(frequency) and self._algorithm.iteration % frequency == 0
        is_extra = not is_asked and not self._session.request.num_to_keep
        if is_asked or self._session.checkpoints.is_due(self._trial):
            self._save_if_whole(is_extra)
        if self._stop.is_requested:
            self._save_if_whole(is_extra)
            logger.warning(
                "Stopped at iteration %s. To go on, run the script again.", self._algorithm.iteration
            )
            self._stop.raise_if_requested()
            raise SystemExit(0)
        if self._state:
            self._state.prepare()
        with self._session.contained("A signal that kills RLlib's actors too may leave a partial checkpoint"):
            self._actors = remote_owners(self._algorithm)

    def _save_if_whole(self, is_extra: bool) -> None:
        if not self._is_unsaved or self._is_half_done:
            return
        if self._stop.is_requested and not all_answer(self._actors):  # the whole job was signalled
            text = "Iteration %s is not saved, because some of RLlib's actors have died with their state."
            logger.warning(text, self._algorithm.iteration)
            return
        self._save(is_extra)

    def _save(self, is_extra: bool) -> None:
        """Save a checkpoint. If that fails, the loop goes on as it would without us."""
        algorithm, session = self._algorithm, self._session
        try:
            if self._state:
                self._state.prepare()
            saving = self._state.saving() if self._state else contextlib.nullcontext()
            with generators.kept(), tempfile.TemporaryDirectory() as folder:
                with self._trial.storing(algorithm), saving:
                    result = algorithm.save(folder)
                result.metrics = self._trial.run_metadata.last_result | {
                    "training_iteration": algorithm.iteration
                }
                session.saved(result, is_extra)
            self._is_unsaved = False
        except Exception as error:
            logger.debug("Cannot save.", exc_info=True)
            text = "Iteration %s is not saved, so the next run would go on from an earlier one: %r"
            logger.warning(text, algorithm.iteration, error)
        session.checkpoints.start_clock(self._trial)

    def _end(self, error: BaseException | None) -> None:
        session = self._session
        if error is None:
            session.lease.check()
            self._save_if_whole(is_extra=False)
        if error is None and not (self._is_unsaved or self._is_half_done):
            session.finished()
        elif error and error is self._failure and not self._stop.is_requested:
            session.failed(self._failure)
        else:
            session.commit()
            if isinstance(error, Exception) and not self._stop.is_requested:
                session.recorder.aborted(error)
        self._stop.raise_if_requested()

    def _digests(self, names: set[str]) -> dict[str, int | None]:
        state, attributes = self._state, vars(self._algorithm)
        return {name: state.digest_of(attributes.get(name)) for name in names} if state else {}

    def _warn_of_overwritten_attributes(self) -> None:
        restored, self._restored = self._restored, {}
        now = self._digests(set(restored))
        if changed := sorted(name for name in now if now[name] != restored[name]):
            logger.warning(
                "These attributes of the algorithm came back, and the script changed them before its first "
                "train(): %s. It does that at every start, so the run differs from an uninterrupted one. "
                "Set first values only where hasattr() finds none, and update them after train().",
                in_short(changed),
            )


def _through(ours: Function, original: Function) -> Function:
    return functools.wraps(original)(functools.partial(ours, original))
