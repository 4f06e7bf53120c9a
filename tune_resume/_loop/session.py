"""A run of a loop: its one trial, whose results, checkpoints and end go into the journal."""

import traceback

from tune_resume._logs.files import LogMarker
from tune_resume._logs.without_tune import Logs
from tune_resume._loop.preparation import PreparedLoop
from tune_resume._loop.request import LoopRequest
from tune_resume._loop.settings import overrides_in
from tune_resume._ray import hook
from tune_resume._ray.protocols import TrainingResult
from tune_resume._ray.standalone import StandaloneTrial
from tune_resume._record.events import BY_ITSELF, RUNNING, TERMINATED
from tune_resume._record.lease import Lease
from tune_resume._resume.repair import restore_past, roll_back
from tune_resume._rllib import overrides, workers
from tune_resume._run.session import Session, Start
from tune_resume._worker import uploads
from tune_resume._worker.setup import Setup


class LoopSession(Session):
    """The session of a hand-written loop. Making it repairs the folder, and sets RLlib's actors up."""

    def __init__(
        self, request: LoopRequest, prepared: PreparedLoop, lease: Lease, storage: object, setup: Setup
    ) -> None:
        self.request = request
        self.starting_point = prepared.starting_point
        start = Start(plans=prepared.plan.trials, config=overrides_in(request.config, prepared.changed))
        settings = prepared.settings.dumps()
        super().__init__(prepared.experiment, lease, request.handlers, start, lambda _: settings)
        try:
            roll_back(self, prepared.plan)
            self._begin_trial(storage)
            self._set_processes_up(setup)
        except BaseException:
            self.close()
            raise

    def _begin_trial(self, storage: object) -> None:
        request = self.request
        plan = next(iter(self.start.plans), None)
        trial_id = plan.trial.id if plan else StandaloneTrial.generate_id()
        folder = plan.trial.folder if plan else f"{request.cls.__name__}_{trial_id}"
        self._logs = Logs(request.folder / folder, self.lease, self.contained)
        self._exits.callback(self._logs.delete_staged)
        self.trial = trial = StandaloneTrial(
            request.cls,
            request.config.to_dict(),
            trial_id,
            folder,
            storage,
            self._logs.local_path,
            checkpoint_frequency=request.checkpoint_frequency,
            num_to_keep=request.num_to_keep,
        )

        if plan:
            with self.checkpoints.restoring(trial, plan):
                restore_past(self.experiment.folder, trial, plan)
            self.recorder.follow(trial, plan.trial)
        else:
            self.recorder.created(trial)
        self._set_status(RUNNING)

        self._logs.open(trial, plan.trial if plan else None, plan.logs if plan else None)
        self.log_marker = LogMarker(self._logs.loggers)
        self._exits.callback(self._logs.end, trial)

    def _set_processes_up(self, setup: Setup) -> None:
        with self.contained("RLlib's actors get neither the recorded names nor the metric guard"):
            self._exits.enter_context(hook.giving_actors(self.variables_for_workers(setup)))
        workers.prepare(self.request.options["metrics"])
        uploads.describe_uploads()
        overrides.pin(self.start.config)
        self._exits.callback(overrides.pin, {})

    def reported(self, result: dict[str, object]) -> None:
        """Log and journal the result of an iteration."""
        row = result | {"trial_id": self.trial.trial_id}  # a copy, since the loop may change its own
        self.expect_result(self.trial)
        self._logs.add(self.trial, row)
        self.take_result(self.trial, row, judged=False)
        self.trial.run_metadata.last_result = row
        if self.recorder.is_due:
            self.commit()

    def saved(self, result: TrainingResult, is_extra: bool) -> None:
        """Journal a checkpoint, and only then delete the older ones that are no longer to be kept."""
        with self.checkpoints.registering(self.trial, is_extra):
            self.trial.on_checkpoint(result)
        self.take_checkpoint(self.trial, result, is_extra)
        self.commit()
        self._logs.upload()

    def commit(self) -> None:
        self.recorder.commit([self.trial])
        self.delete_outdated_checkpoints()

    def finished(self) -> None:
        """Journal that the loop has come to its end."""
        self._logs.end(self.trial)
        self.recorder.will_end(self.trial, BY_ITSELF)
        self._set_status(TERMINATED)

    def failed(self, error: Exception) -> None:
        """Journal that an iteration has failed, with its traceback as text, as Tune gets it from an actor."""
        self.commit()
        self.recorder.aborted(Exception("".join(traceback.format_exception(error))), self.trial)

    def interrupted(self, error: BaseException | None) -> None:
        """Leave the trial unfinished. An error of the loop's body is journaled, unless a signal has come."""
        self.commit()
        if isinstance(error, Exception) and not self.stop.is_requested:
            self.recorder.aborted(error)
        self.report_missed_saves()
        self.stop.raise_if_requested()

    def _set_status(self, status: str) -> None:
        self.trial.status = status
        self.recorder.status_changed(self.trial)
        self.commit()
