"""Make a resumed trial's history and counters follow where it has really gone on from."""

import json
from collections.abc import Sequence
from typing import Any

from tune_resume._common.containment import Containment
from tune_resume._plan.experiment import Experiment
from tune_resume._plan.plan import TrialPlan
from tune_resume._ray.controller import Controller
from tune_resume._ray.hook import Board
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import TrialRealigned
from tune_resume._run import results
from tune_resume._run.continuation import Position, position_of
from tune_resume._run.history import replace_open_logs
from tune_resume._run.recorder import Recorder
from tune_resume._worker.checkpoint_use import has_ignored_checkpoint

# Tune's totals, each with the key of the increment that a result adds to it.
_TOTALS = {
    "time_total_s": "time_this_iter_s",
    "timesteps_total": "timesteps_this_iter",
    "episodes_total": "episodes_this_iter",
}


class Realignment:
    """Looks at the first result of each trial that `plans` lets run, once those are rolled back."""

    def __init__(
        self,
        controller: Controller,
        experiment: Experiment,
        plans: Sequence[TrialPlan],
        board: Board,
        recorder: Recorder,
    ) -> None:
        self._controller, self._experiment, self._record = controller, experiment, experiment.record
        self._board, self._recorder, self._warnings = board, recorder, Containment()
        self._unseen = {p.trial.id: p for p in plans if p.runs and (p.trial.rows or p.trial.cut)}
        self._offsets: dict[str, dict[str, float]] = {}

    def see_result(self, trial: Trial, result: dict[str, object]) -> None:
        """Look at a result before Tune does, and correct its counters."""
        if result.get("iterations_since_restore") == 1:  # a new actor, which counts from its checkpoint
            self._offsets.pop(trial.trial_id, None)
        plan = self._unseen.pop(trial.trial_id, None)
        if plan and "__duplicate__" not in result:
            self._follow(trial, plan, result)
        elif plan and plan.action == "start":  # its own state says that nothing is left to do
            self._move(trial, plan, len(plan.trial.cut))
        self.shift(trial, result)

    def shift(self, trial: Trial, metrics: dict[str, Any]) -> None:
        """Move Tune's counters in a result or a checkpoint's metrics to where the trial really is."""
        for key, offset in self._offsets.get(trial.trial_id, {}).items():
            if key in metrics:
                metrics[key] += offset

    def _follow(self, trial: Trial, plan: TrialPlan, result: dict[str, object]) -> None:
        has_ignored = plan.action == "resume" and has_ignored_checkpoint(self._board, trial.trial_id)
        if plan.action == "resume" and not has_ignored:
            return
        known = plan.trial
        earlier = [row.values for _, row in sorted((known.rows | known.cut).items())]
        # A paused function that never loads would have begun again without the interruption too.
        position = None if known.is_paused else position_of(json.loads(results.as_json(result)), earlier)
        if has_ignored and not (position and position.rows >= len(known.rows)):
            self._say_ignored(trial, plan, position)
        elif not (position and position.is_certain):
            self._say_guessed(trial, position)
        if position and (position.skipped or position.rows != len(known.rows)):
            self._move(trial, plan, position.rows)
            if result.get("training_iteration") == plan.point.iteration + 1:  # else the trainable counts
                self._offsets[trial.trial_id] = _offsets(result, earlier, position)
        if position and position.skipped:
            self._note(
                f"lost {trial}",
                f"The last {position.skipped} results of trial {trial} before the interruption "
                "were never stored, so its history lacks them.",
            )

    def _move(self, trial: Trial, plan: TrialPlan, rows: int) -> None:
        """Make the first `rows` of the earlier results the trial's history."""
        known, had = plan.trial, len(plan.trial.rows)
        positions = sorted(known.rows | known.cut)[:rows]
        event = TrialRealigned(known.id, positions[-1] + 1 if positions else 0)
        self._experiment.apply([event], self._record.latest.number)
        self._recorder.realigned(trial, known, event)
        replace_open_logs(self._controller, trial, known, self._record)
        trial.run_metadata.metric_analysis.clear()
        for count, row in enumerate(known.history):
            trial.update_last_result(results.reported(row))
            if count >= had:
                self._controller.stopper(known.id, results.reported(row))

    def _say_ignored(self, trial: Trial, plan: TrialPlan, position: Position | None) -> None:
        outcome = (
            "It has begun again, so its iterations and its history do too."
            if position
            else f"It has probably begun again, while Tune counts on from iteration {plan.point.iteration}."
        )
        self._note(
            "ignored",
            f"Trial {trial} was given {plan.point.checkpoint}, and reported without calling "
            f"get_checkpoint(). {outcome} To go on from checkpoints, "
            "load what get_checkpoint() returns before the training loop.",
        )

    def _say_guessed(self, trial: Trial, position: Position | None) -> None:
        guess = "gone on from state of its own" if position and position.rows else "begun again"
        self._note(
            guess,
            f"Trial {trial} was not restored from a checkpoint of Tune's, and is taken to have {guess}. "
            f"Its logs from before are in {self._record.replaced}. "
            "To make this certain, report a step counter.",
        )

    def _note(self, topic: str, text: str) -> None:
        if self._warnings.warn_once(topic, text):
            self._recorder.noted(text)


def _offsets(result: dict[str, Any], earlier: list[dict[str, Any]], position: Position) -> dict[str, float]:
    before = earlier[position.rows - 1] if position.rows else {}
    offsets = {
        total: before.get(total, 0) + result[step] - result[total]
        for total, step in _TOTALS.items()
        if result.get(total) is not None and result.get(step) is not None
    }
    iteration = before.get("training_iteration", 0) + position.skipped + 1
    return offsets | {"training_iteration": iteration - result["training_iteration"]}
