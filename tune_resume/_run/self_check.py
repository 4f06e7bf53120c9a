"""A resume checks itself: the steps that run again are compared with their first run, as they come in."""

import json
import logging
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from tune_resume._common.containment import Containment
from tune_resume._common.wording import quoted
from tune_resume._experiment.rows import Row
from tune_resume._experiment.trial import TrialState
from tune_resume._plan.plan import TrialPlan
from tune_resume._record.events import StepRepeated
from tune_resume._record.record import Record
from tune_resume._results.encoding import as_json, without_config
from tune_resume._results.repeats import Difference, Repeat, comparable, differences
from tune_resume._run.recorder import Recorder
from tune_resume._secrets import references

logger = logging.getLogger(__name__)

MOST_LINES = 5  # for identical trials, and as many for those that differ
MOST_NAMES = 5  # of the metrics that differ, after the first
_CAUSES = (
    " A difference is expected in a time that you measure, and after a change or a failure. "
    "Otherwise the checkpoint lacks some of the trial's state, or steps are not deterministic."
)


@dataclass
class _Comparison:
    """A trial that has steps left to repeat."""

    trial: TrialState
    rows: deque[tuple[int, Row]]  # of the first run, each with its position
    steps: int = 0  # that were compared
    iteration: int = 0  # of the last of them
    metrics: set[str] = field(default_factory=set)
    differences: dict[str, Difference] = field(default_factory=dict)  # the first of each metric
    has_reported: bool = False

    def as_event(self) -> StepRepeated:
        identical = len(self.metrics) - len(self.differences)
        event = StepRepeated(self.trial.id, self.steps, self.iteration, identical=identical)
        if not self.differences:
            return event
        metric, *others = self.differences
        first = asdict(self.differences[metric])
        return replace(event, **first, differing=len(self.differences), others=others[:MOST_NAMES])


def with_earlier_rows(plans: Sequence[TrialPlan]) -> dict[str, TrialPlan]:
    """Return, by the trial's id, the plans of the trials that run on and have reported before."""
    return {plan.trial.id: plan for plan in plans if plan.runs and (plan.trial.rows or plan.trial.cut)}


class SelfCheck:
    """Compares the results of the trials that `plans` let run, journals the outcome and logs it."""

    def __init__(self, record: Record, plans: Sequence[TrialPlan], recorder: Recorder) -> None:
        self._record = record
        self._recorder = recorder
        # All rows, because only its first result shows whether a trial begins again.
        self._open = {
            trial_id: _Comparison(plan.trial, deque(plan.trial.with_cut.items()))
            for trial_id, plan in with_earlier_rows(plans).items()
        }
        self._warnings = Containment()
        self._outcomes = Counter[bool]()  # how many trials differ, and how many do not

    def see_result(self, trial_id: str, result: Mapping[str, object]) -> None:
        """Take a result whose counters `Realignment` has corrected."""
        comparison = self._open.get(trial_id)
        if not comparison:
            return
        row = json.loads(as_json(without_config(result)))
        row = references.current().keys.hide_texts(row)  # as the journal has its first run
        iteration = row["training_iteration"]

        # Pass over the rows that were not rolled back, and those of the steps that the trial has skipped.
        rows = comparison.rows
        while rows and (rows[0][0] in comparison.trial.rows or rows[0][1].iteration < iteration):
            rows.popleft()

        if rows and rows[0][1].iteration == iteration:
            _, first = rows.popleft()
            self._compare(comparison, iteration, first.values, row)
        elif not comparison.has_reported and not self._record.latest.run.rllib:  # whose metrics come and go
            self._look_for_lost_metrics(comparison.trial, row)
        comparison.has_reported = True
        if not rows:
            self._conclude(trial_id)

    def close(self) -> None:
        """Log the trials that ended with steps left to repeat, and count those that got no line."""
        for trial_id in list(self._open):
            self._conclude(trial_id)
        if max(self._outcomes.values(), default=0) > MOST_LINES:
            logger.warning(
                "The repeated steps were identical in %s of %s trials. "
                "To list them: tune-resume status %s --all",
                f"{self._outcomes[False]:,}",
                f"{self._outcomes.total():,}",
                quoted(str(self._record.folder)),
            )

    def _compare(
        self,
        comparison: _Comparison,
        iteration: int,
        first: Mapping[str, object],
        again: Mapping[str, object],
    ) -> None:
        rllib = self._record.latest.run.rllib
        first = comparable(first, rllib=rllib)
        again = comparable(again, rllib=rllib)
        if not first and not again:  # calling these identical would claim too much
            return

        comparison.steps += 1
        comparison.iteration = iteration
        comparison.metrics.update(first, again)
        for metric, difference in differences(iteration, first, again).items():
            comparison.differences.setdefault(metric, difference)
        self._recorder.add(comparison.as_event())

    def _look_for_lost_metrics(self, trial: TrialState, row: Mapping[str, object]) -> None:
        """Name the metrics that a trial's first new result lacks, and that its last two both had."""
        before = [earlier.values.keys() for earlier in trial.history[-2:]]
        if len(before) < 2 or not row.keys() <= before[1]:  # such as a final summary
            return
        missing = sorted((before[0] & before[1]) - row.keys())
        if lost := comparable(dict.fromkeys(missing), rllib=False):
            text = (
                f"The first result of trial {trial.name} after the resume lacks {', '.join(lost)}, which "
                "the results before had. Its checkpoint may not hold what that is computed from."
            )
            if self._warnings.warn_once("lost metrics", text):
                self._recorder.noted(text)

    def _conclude(self, trial_id: str) -> None:
        comparison = self._open.pop(trial_id)
        if not comparison.steps:
            return
        found = Repeat.of(self._record.latest.number, comparison.as_event())
        differs = found.difference is not None
        self._outcomes[differs] += 1
        if self._outcomes[differs] <= MOST_LINES:
            level = logging.WARNING if differs else logging.INFO
            logger.log(level, "Trial %s: %s.%s", comparison.trial.name, found, _CAUSES if differs else "")
