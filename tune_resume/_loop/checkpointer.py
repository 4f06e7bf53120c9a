"""Build, restore and save the algorithm of a loop."""

import contextlib
import logging
import tempfile
from collections.abc import Iterable

from tune_resume._common import generators
from tune_resume._common.wording import in_short
from tune_resume._loop.session import LoopSession
from tune_resume._loop.source import has_new_code
from tune_resume._ray import trials
from tune_resume._ray.protocols import TrainingResult
from tune_resume._rllib.internals import build
from tune_resume._rllib.state.algorithm_trial import AlgorithmTrial, digests_of

logger = logging.getLogger(__name__)


class AlgorithmCheckpointer:
    """Builds and restores a session's algorithm, and from then on saves it when asked."""

    def __init__(self, session: LoopSession) -> None:
        self._session = session
        self._trial = session.trial
        request = session.request
        settings = digests_of(request.config, code="", is_script=True)
        self.algorithm = build(request.config)
        self._state: AlgorithmTrial | None = None
        try:
            if request.carries_state:
                keeps_buffers = request.options["state"] == "whole"
                self._state = AlgorithmTrial(
                    self.algorithm, session.kv, settings, keeps_buffers, self._has_new_code(), is_script=True
                )
                self._state.prepare()
            built = set(vars(self.algorithm))
            self._restore_if_saved()
        except BaseException:
            self.algorithm.stop()
            raise

        # The attributes that the restore has added, until the algorithm first trains.
        self._restored = self._digests(vars(self.algorithm).keys() - built)
        session.checkpoints.start_clock(self._trial)

    def before_training(self) -> None:
        """Prepare for an iteration. Before the first, warn if the script has overwritten what came back."""
        if self._state:
            self._state.prepare()
        restored = self._restored
        self._restored = {}
        now = self._digests(restored)
        if changed := sorted(name for name in now if now[name] != restored[name]):
            logger.warning(
                "These attributes of the algorithm came back, and the script changed them before its first "
                "train(): %s. It does that at every start, so the run differs from an uninterrupted one. "
                "Set first values only where hasattr() finds none, and update them after train().",
                in_short(changed),
            )

    def save(self, is_extra: bool) -> bool:
        """Save a checkpoint, and say whether that worked. If not, the loop goes on as it would without us."""
        try:
            with generators.kept():
                self._session.saved(self._write_checkpoint(), is_extra)
        except Exception as error:
            logger.debug("Cannot save.", exc_info=True)
            if self._session.checkpoints.note_failure(self._trial):
                self.warn_unsaved(f"saving fails with {error!r}")
            return False
        return True

    def warn_unsaved(self, cause: str) -> None:
        text = "Iteration %s is not saved, because %s. The next run would go on from an earlier one."
        logger.warning(text, self.algorithm.iteration, cause)

    def _has_new_code(self) -> bool:
        experiment = self._session.experiment
        plans = self._session.start.plans
        saving_attempt = experiment.attempt_for(str(plans[0].point.checkpoint) if plans else "")
        return has_new_code(saving_attempt, experiment.record.latest, experiment.record.blobs)

    def _restore_if_saved(self) -> None:
        if start := self._session.starting_point:
            self._restore(trials.TrainingResult(trials.Checkpoint(start.root, start.filesystem), {}))
            self.save(is_extra=False)  # so that no later run needs that checkpoint
        elif latest := self._trial.latest_checkpoint_result:
            self._restore(latest)
            logger.warning(
                "%s goes on from iteration %s.", self._session.request.folder, self.algorithm.iteration
            )

    def _restore(self, source: TrainingResult) -> None:
        assert source.checkpoint
        place = source.checkpoint.path, source.checkpoint.filesystem
        restoring = self._state.restoring(place) if self._state else contextlib.nullcontext()
        with self._trial.storing(self.algorithm), restoring:
            self.algorithm.restore(source)

    def _write_checkpoint(self) -> TrainingResult:
        saving = self._state.saving() if self._state else contextlib.nullcontext()
        with tempfile.TemporaryDirectory() as folder, self._trial.storing(self.algorithm), saving:
            result: TrainingResult = self.algorithm.save(folder)
        result.metrics = self._trial.run_metadata.last_result | {
            "training_iteration": self.algorithm.iteration
        }
        return result

    def _digests(self, names: Iterable[str]) -> dict[str, int | None]:
        if not self._state:
            return {}
        return {name: self._state.digest_of(vars(self.algorithm).get(name)) for name in names}
