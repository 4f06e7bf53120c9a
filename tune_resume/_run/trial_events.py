"""Tune's trials as events of the journal."""

import base64

from ray import cloudpickle

from tune_resume._common.containment import ignored
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import Point, PointReached, StatusChanged
from tune_resume._results import encoding as results
from tune_resume._results.encoding import without_config


def point_reached(trial: Trial, ordinal: int, point: Point) -> PointReached:
    exact = results.exact_metrics(point.metrics) if point.metrics else None
    return PointReached(trial.trial_id, str(trial), trial.relative_logdir, ordinal, point, exact=exact)


def status_changed(trial: Trial, reason: str | None) -> StatusChanged:
    result = None
    if trial.is_finished():  # JSON would turn the arrays and objects in a final result into lists and text
        with ignored():
            data = cloudpickle.dumps(without_config(trial.run_metadata.last_result))
            result = base64.b64encode(data).decode()
    return StatusChanged(trial.trial_id, trial.status, reason, result)
