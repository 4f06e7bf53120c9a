"""The steps that Tune and a loop share: roll the folder back, and give trials their results again."""

import base64
import logging
import pickle
from collections.abc import Sequence

from tune_resume._checkpoints.set_aside import set_aside
from tune_resume._common.containment import ignored
from tune_resume._common.nested import merged
from tune_resume._experiment.trial import TrialState
from tune_resume._plan.announcement import announcement
from tune_resume._plan.plan import Plan, TrialPlan
from tune_resume._ray import trials
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import ERROR, Event, Point
from tune_resume._record.folder import Folder
from tune_resume._results.encoding import reported
from tune_resume._run.session import Session
from tune_resume._secrets import references
from tune_resume.errors import ResumeError

logger = logging.getLogger(__name__)


def roll_back(session: Session, plan: Plan, more: Sequence[Event] = ()) -> None:
    """Journal the plan and then set files aside, so that after a kill in between the folder plans the same.

    `more` events are journaled with the plan's. So are those in `experiment.caught_up`, which the experiment
    has applied already.
    """
    record = session.experiment.record
    events = [*plan.rewinds(), *plan.cuts(), *more]
    for event in (*session.experiment.caught_up, *events):
        session.journal.add(event)
    session.journal.commit()
    if session.journal.is_behind:
        raise ResumeError(
            f"Cannot write to {record.journal}, so nothing was repaired. Resume when it is writable."
        )
    session.experiment.apply(events, record.latest.number)
    if record.latest.kind != "launch":
        for line in announcement(session.experiment, plan):
            logger.info("%s", line)

    for trial in plan.trials:
        for name in trial.set_aside:
            set_aside(record, name)
        if trial.logs:
            for name, size in trial.logs.shortened.items():
                record.folder.copy_part(f"{trial.trial.folder}/{name}", record.replaced, size)


def restore_past(experiment: Folder, trial: Trial, plan: TrialPlan) -> None:
    """Give a new `Trial` the last result and the checkpoints that its plan keeps.

    Tune deletes the checkpoints that it finds too many, so call this where deleting is held back.
    """
    _restore_result(trial, plan.trial)
    _restore_checkpoints(experiment, trial, plan)
    trial.storage.current_checkpoint_index = plan.last_index


def _restore_result(trial: Trial, known: TrialState) -> None:
    result = trial.run_metadata.last_result or reported(known.last_row)  # a loop's has none yet
    trial.run_metadata.last_result = result
    if known.pickled_result:
        with ignored():  # the row says the same, in JSON's types
            data = base64.b64decode(known.pickled_result)
            result.update(pickle.loads(references.current().fill(data)))
    if result:
        result["config"] = merged(result.get("config") or {}, trial.config)
        trial.run_metadata.last_result_time = result.get("timestamp", 0)
    trial.run_metadata.num_failures = len(known.failures) if known.status == ERROR else 0
    trials.forget_location(trial)


def _restore_checkpoints(experiment: Folder, trial: Trial, plan: TrialPlan) -> None:
    def result_at(point: Point) -> object:
        metrics = reported(plan.trial.row_at(point))
        if point == plan.point:  # Tune makes these the trial's last result
            metrics["config"] = merged(metrics.get("config") or {}, trial.config)
        return trials.TrainingResult(trials.checkpoint_at(experiment, str(point.checkpoint)), metrics)

    ranked = [point for point in plan.own_checkpoints if not point.extra]
    trials.register_checkpoints(trial, map(result_at, ranked))
    if plan.checkpoints and plan.checkpoints[-1] not in ranked[-1:]:
        trials.set_latest_checkpoint(trial, result_at(plan.checkpoints[-1]))
