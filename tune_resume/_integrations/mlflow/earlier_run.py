"""What an MLflow run holds from earlier attempts.

MLflow shows the newest value of a step, so logging a step again corrects it. But it removes nothing, and
a metric's value in its tables is that of the highest step.
"""

import contextlib
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from ray.tune.utils import flatten_dict


def step_of(result: Mapping[str, Any]) -> int:
    """Return the step under which Ray's callback logs a result."""
    return int(result.get("timesteps_total") or result["training_iteration"])


class ResumedRun:
    """A trial's run during a resume. `run` is MLflow's own object, as it was when the trial took it up."""

    def __init__(self, client: Any, run: Any) -> None:
        self._client = client
        self.id: str = run.info.run_id
        self.params: Mapping[str, str] = run.data.params
        self.iteration: float = run.data.metrics.get("training_iteration", 0)
        self.is_aligned = False
        self.results: list[dict[str, Any]] = []  # those of this attempt, while the run may yet be replaced
        self._last_steps = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        self._ahead: dict[tuple[int, str], Any] = {}  # by step and key, the points after the trial's history
        self._abandoned: set[tuple[int, str]] = set()  # those of them that came from results

    def align(self, last_kept_step: float, is_from_result: Callable[[str], bool]) -> None:
        """Read what the run holds after the history that the trial has kept."""
        self.is_aligned = True
        for key, last_step in self._last_steps.items():
            if last_step > last_kept_step:
                points = self._client.get_metric_history(self.id, key)
                for point in sorted(points, key=lambda point: (point.timestamp, point.value)):
                    if point.step > last_kept_step:
                        self._ahead[point.step, key] = point
        self._abandoned = {(step, key) for step, key in self._ahead if is_from_result(key)}

    def has_abandoned_values(self, up_to_step: float = math.inf) -> bool:
        """Tell whether the run holds values that the trial has rolled back, and has not reported again."""
        return any(step <= up_to_step for step, _ in self._abandoned)

    def log(self, step: int, metrics: dict[str, object]) -> None:
        """Log the values of a step that the run does not show yet."""
        from mlflow.entities import Metric

        now_ms = int(time.time() * 1000)
        batch = []
        for key, value in _numbers_in(metrics).items():
            self._abandoned.discard((step, key))
            shown = self._ahead.pop((step, key), None)
            if shown is None:
                batch.append(Metric(key, value, now_ms, step))
            elif shown.value != value and not (math.isnan(shown.value) and math.isnan(value)):
                # The clock of the machine that logged it first may have been ahead.
                batch.append(Metric(key, value, max(now_ms, shown.timestamp + 1), step))
        if batch:
            self._client.log_batch(self.id, metrics=batch)


def _numbers_in(metrics: dict[str, object]) -> dict[str, float]:
    numbers = {}
    for key, value in flatten_dict(metrics).items():
        with contextlib.suppress(ValueError, TypeError):  # as Ray's callback does
            numbers[key] = float(value)
    return numbers
