"""Make a resumed trial's history and counters follow the point that it has really gone on from.

A resume rolls each trial back to its checkpoint in Tune. But a trainable may keep state of its own, or ignore
the checkpoint. Its first result shows that, and the journal, the logs and Tune's counters are then moved.
"""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tune_resume._common.containment import Containment
from tune_resume._common.wording import option
from tune_resume._logs.files import replace_open_logs
from tune_resume._plan.plan import TrialPlan
from tune_resume._ray.controller import Controller
from tune_resume._ray.protocols import Trial
from tune_resume._ray.train import CHECKPOINT_KEY, RETURNED
from tune_resume._record.events import LogsCut, TrialRealigned
from tune_resume._results.encoding import as_json, reported
from tune_resume._results.metric_analysis import replay_results
from tune_resume._run.realignment.continuation import Position, position_of
from tune_resume._run.self_check import with_earlier_rows
from tune_resume._run.session import Session
from tune_resume._worker.checkpoint_use import has_ignored_checkpoint
from tune_resume._worker.handover import Earlier, Handover, Onset

# Tune's totals, each with the key of the increment that a result adds to it.
_TOTALS = {
    "time_total_s": "time_this_iter_s",
    "timesteps_total": "timesteps_this_iter",
    "episodes_total": "episodes_this_iter",
}


class Realignment:
    """Places each trial that `plans` lets run by its first result, and corrects its later results."""

    def __init__(self, controller: Controller, session: Session, plans: Sequence[TrialPlan]) -> None:
        self._controller = controller
        self._session = session
        self._record = session.experiment.record
        self._warnings = Containment()
        self._unseen = with_earlier_rows(plans)
        self._offsets: dict[str, dict[str, float]] = {}
        with self._warnings("The history of a trial that runs Ray Train or XGBoost may be wrong"):
            for trial_id, plan in self._unseen.items():
                Handover(session.kv, trial_id).open(_summary_of(plan))

    def see_result(self, trial: Trial, result: dict[str, object]) -> None:
        """Look at a result before Tune does, and correct its counters."""
        if result.get("iterations_since_restore") == 1:  # a new actor, which counts from its checkpoint
            self._offsets.pop(trial.trial_id, None)
        if plan := self._unseen.pop(trial.trial_id, None):
            onset = Handover(self._session.kv, trial.trial_id).close()
            if RETURNED not in result:
                self._follow(trial, plan, result, onset)
            elif plan.action == "start" or onset.rows:  # its own state says that nothing is left to do
                self._move(trial, plan, len(plan.trial.with_cut))
            if onset.rows and plan.action == "start" and plan.trial.failed_since_checkpoint:
                self._note(
                    "not restarted",
                    f"Trial {trial} had failed, and goes on from Ray Train's checkpoint, as it does even "
                    f"with {option('restart_errored', True)}. To start such a trial again, move the folder "
                    "of its Train run away.",
                )
        self.shift(trial, result)

    def shift(self, trial: Trial, metrics: dict[str, Any]) -> None:
        """Move Tune's counters in a result or a checkpoint's metrics to where the trial really is."""
        for key, offset in self._offsets.get(trial.trial_id, {}).items():
            if key in metrics:
                metrics[key] += offset

    def _follow(self, trial: Trial, plan: TrialPlan, result: dict[str, object], onset: Onset) -> None:
        """Move a trial to the position that its actor has told, or else to the one that its result shows."""
        if onset.rows is None:
            position = self._infer(trial, plan, result, onset)
        else:
            position = Position(onset.rows, onset.skipped)
        if not position:
            return

        if position.skipped or position.rows != len(plan.trial.rows):
            earlier = _earlier_rows(plan)
            self._move(trial, plan, position.rows)
            if result.get("training_iteration") == plan.point.iteration + 1:  # else the trainable counts
                self._offsets[trial.trial_id] = _offsets(result, earlier, position)
        if position.skipped:
            self._note(
                f"lost {trial}",
                f"The last {position.skipped} results of trial {trial} before the interruption "
                "were never stored, so its history lacks them.",
            )

    def _infer(
        self, trial: Trial, plan: TrialPlan, result: dict[str, object], onset: Onset
    ) -> Position | None:
        """Place a trial by its first result. Return None if it goes on from where Tune has put it."""
        has_ignored = plan.action == "resume" and has_ignored_checkpoint(self._session.kv, trial.trial_id)
        if plan.action == "resume" and not has_ignored and not onset.fault:
            return None

        position = None
        # A paused function that never loads would have begun again without the interruption too.
        if not plan.trial.is_paused:
            position = position_of(json.loads(as_json(result)), _earlier_rows(plan))
            if has_ignored and not position:
                position = Position(0, is_certain=False)

        if has_ignored and not (position and position.rows >= len(plan.trial.rows)):
            fault = f"was given {plan.point.checkpoint}, and reported without calling get_checkpoint()"
            advice = "To go on from checkpoints, load what get_checkpoint() returns before the training loop."
            onset = Onset(fault=fault, advice=advice)
        if onset.fault:
            self._note(
                onset.advice, f"Trial {trial} {onset.fault}. {_outcome(plan, position)} {onset.advice}"
            )
        elif not (position and position.is_certain):
            guess = "gone on from state of its own" if position and position.rows else "begun again"
            self._note(
                guess,
                f"Trial {trial} was not restored from a checkpoint of Tune's, and is taken to have {guess}. "
                f"Its logs from before are in {self._record.replaced}. "
                "To make this certain, report a step counter.",
            )
        return position

    def _move(self, trial: Trial, plan: TrialPlan, rows: int) -> None:
        """Make the first `rows` of the earlier results the trial's history."""
        known = plan.trial
        rows_before = len(known.rows)
        positions = list(known.with_cut)[:rows]
        event = TrialRealigned(known.id, positions[-1] + 1 if positions else 0)
        self._session.experiment.apply([event, LogsCut(known.id, 0, {})], self._record.latest.number)
        self._session.recorder.realigned(trial, known, event)

        replace_open_logs(self._controller, trial, known, self._record)
        self._session.log_marker.forget(trial)
        replay_results(trial, known)
        for row in known.history[rows_before:]:
            self._controller.stopper(known.id, reported(row))

    def _note(self, topic: str, text: str) -> None:
        if self._warnings.warn_once(topic, text):
            self._session.recorder.noted(text)


def _earlier_rows(plan: TrialPlan) -> list[dict[str, Any]]:
    return [row.values for row in plan.trial.with_cut.values()]


def _summary_of(plan: TrialPlan) -> Earlier:
    """Return what a trial's actor needs to know of the earlier results to tell where it goes on from."""
    rows = _earlier_rows(plan) if CHECKPOINT_KEY in plan.trial.result_keys else []
    paths = [str(row.get(CHECKPOINT_KEY, "")) for row in rows]
    uses = Counter(paths)
    checkpoints = {path: count for count, path in enumerate(paths, 1) if path and uses[path] == 1}
    standing = sum(position < plan.point.rows for position in plan.trial.rows)  # it is yet to be rolled back
    return Earlier(plan.point.iteration, standing, len(plan.trial.with_cut), checkpoints)


def _outcome(plan: TrialPlan, position: Position | None) -> str:
    if position is None and plan.point.iteration:
        return f"It has probably begun again, while Tune counts on from iteration {plan.point.iteration}."
    verb = "has" if position and position.is_certain else "is taken to have"
    if position and position.rows:
        return f"It {verb} gone on from state of its own, after result {position.rows}."
    return f"It {verb} begun again, so its iterations and its history do too."


def _offsets(result: dict[str, Any], earlier: list[dict[str, Any]], position: Position) -> dict[str, float]:
    """Return what to add to each of Tune's counters so that `result` follows the rows before `position`."""
    before = earlier[position.rows - 1] if position.rows else {}
    offsets = {
        total: before.get(total, 0) + result[step] - result[total]
        for total, step in _TOTALS.items()
        if result.get(total) is not None and result.get(step) is not None
    }
    iteration = before.get("training_iteration", 0) + position.skipped + 1
    return offsets | {"training_iteration": iteration - result["training_iteration"]}
