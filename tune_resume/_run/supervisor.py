"""This module wraps the methods of Tune's controller, to journal a run and to stop it in good order.

Callbacks are not enough: none is called when a trial is created or paused, none says why a trial ended,
and none can hold a trial's next step until its checkpoint is in the journal.
"""

import logging
import time
from typing import Any

from ray.exceptions import RayActorError, RayTaskError

from tune_resume._ray import stoppers, trials
from tune_resume._ray.patches import Function
from tune_resume._ray.protocols import TrainingResult, Trial
from tune_resume._ray.train import RETURNED
from tune_resume._record.events import BY_BUDGET, BY_ITSELF, BY_RULE, BY_STOP_ALL, RUNNING, SearchClosed
from tune_resume._run.marks import is_lost_node
from tune_resume._run.stalls.detection import Stalls
from tune_resume._run.tune_session import TuneSession
from tune_resume._search.stop_keys import StopKeys
from tune_resume._trainables.options import BOUNDARY

logger = logging.getLogger(__name__)

# When a whole job is signalled or killed, its workers can die a moment before the driver hears of it.
SIGNAL_GRACE_S = 2.0
SAVE_TIMEOUT_S = 60.0
QUICK_WRITE_S = 0.002  # handing such a write to another thread would take longer
POLL_S = 0.002
_NO_EXTRAS = "Trials get no checkpoints by the clock or on a signal"


class Supervisor:
    """Wraps the controller of a session, from its construction on.

    Each public method runs in place of one of the controller's, and gets that method as `original`.
    `_ray/controller.py` lists the pairs.
    """

    def __init__(self, session: TuneSession) -> None:
        self._session = session
        self._controller = session.call.controller
        self._journal = session.journal
        self._recorder = session.recorder
        self._checkpoints = session.checkpoints
        self._stop = session.stop
        self._stop_keys = StopKeys(
            self._controller, session.search_state, session.experiment.folder, self._stop.request
        )
        attempt = session.experiment.record.latest
        self._stalls = Stalls(self._controller, attempt.options["stalled_after"], attempt.run.rllib)
        self._lost_trials = session.search_state.lost_trials
        self._lost_trials.on_telling = self._recorder.searcher_told

        self._is_stopping = False  # read once per step, so that a step sees one answer
        self._is_recording = True
        self._after_commit: dict[Trial, None] = {}  # their next step waits for the journal
        self._last_tried_entry = 0  # that a commit has tried to write
        self._idle: set[Trial] = set()  # they need nothing more before the stop
        self._saving_extra: set[Trial] = set()  # their pending save is ours, and not Tune's
        self._to_save_again: set[Trial] = set()  # their save before the stop has failed
        self._awaited_saves: set[Trial] = set()  # a commit has waited for their save, which may hang
        self._ended_by_stop: list[Trial] | None = None  # collected while Tune stops the whole experiment
        self._ended_by_failure: set[Trial] = set()
        self._last_death = -SIGNAL_GRACE_S
        self._last_failure: Exception | None = None  # the journal has it already
        self._logged: dict[str, object] = {}  # the last result, as the callbacks have left it
        self._controller.supervise(self)

    def step(self, original: Function) -> None:
        """Take one step of the loop, and end the loop once a requested stop has nothing to wait for."""
        try:
            self._stop.listen()
            self._stop.announce()
            self._session.lease.check()
            self._is_stopping = self._stop.is_requested
            if self._is_stopping:
                self._session.trainable_marks.stopping()
            for trial in list(filter(self._checkpoints.is_due, self._to_save_again)):
                self._save_extra(trial)
            with self._session.contained("A trial that has stalled is not noticed"):
                self._stalls.check()

            with self._session.state_file_writer.working_after():
                original()

            running = self._controller.running_trials
            if self._is_stopping and (self._stop.is_overdue or not any(map(self._is_awaited, running))):
                self._session.call.interrupt.set()
                self._stop.pass_interrupt_on()
        except (SystemExit, KeyboardInterrupt):  # Tune skips its clean-up for these
            self._session.report_missed_saves()
            self._session.close()
            raise
        except Exception as error:
            if error is not self._last_failure:
                self._recorder.aborted(error)
            raise

    def await_event(self, original: Function, timeout: float | None = None) -> object:
        """Wait for one of Tune's events, or until a trial's checkpoint is in the journal."""
        deadline = time.monotonic() + (timeout or 0)
        while self._after_commit and time.monotonic() < deadline:
            has_happened = original(timeout=POLL_S)
            if has_happened or not all(map(self._awaits_journal, self._after_commit)):
                return has_happened
        return original(timeout=POLL_S if self._after_commit else timeout)

    def save_state(self, original: Function, force: bool = False, wait: bool = False) -> None:
        """Commit the journal after an event, and let the trials go on whose checkpoints it has stored."""
        if force or self._recorder.is_due:
            self._commit(in_background=not force and self._journal.write_s > QUICK_WRITE_S)
        self._journal.send_in_background()

        released = [
            trial for trial in self._after_commit if not (trial.is_saving or self._awaits_journal(trial))
        ]
        for trial in released:
            del self._after_commit[trial]
            if trial.status == RUNNING and trial in self._controller.actors:
                self._controller.train(trial)
        self._session.delete_outdated_checkpoints()

        if self._session.lease.is_ours():
            writer = self._session.state_file_writer
            if force:
                writer.finish()
            if not writer.pending:
                original(force=force, wait=wait)

    def write_state(self, original: Function) -> None:
        """Let the journal go first, so that it is never behind Tune's state."""
        self._journal.wait()
        original()

    def clean_up(self, original: Function) -> None:
        self._is_recording = False  # Tune now marks interrupted trials as terminated
        try:
            self._session.report_missed_saves()
            original()
        finally:
            self._session.close()
            self._stop.raise_if_requested()

    def add_trial(self, original: Function, trial: Trial) -> None:
        self._session.add_new_trial(trial)

    def create_trials(self, original: Function) -> None:
        if not self._is_stopping:
            original()

    def start_actors(self, original: Function) -> None:
        """Keep to `max_running`. The search limits only the trials that it creates, and not a resume's."""
        if self._is_stopping:
            return
        limit = self._session.start.max_running
        count = len(self._controller.actors)
        if not limit:
            original()
        elif count < limit:
            self._controller.start_at_most(limit - count, original)

    def start_actor(self, original: Function, trial: Trial, *args: object, **options: object) -> None:
        self._session.trainable_marks.starting(trial)
        original(trial, *args, **options)

    reuse_actor = start_actor

    def pause_trial(self, original: Function, trial: Trial, should_checkpoint: bool = True) -> None:
        self._session.trainable_marks.ending(trial, "pause")
        original(trial, should_checkpoint=should_checkpoint)

    def set_status(self, original: Function, trial: Trial, status: str) -> None:
        original(trial, status)
        if status == RUNNING:
            self._checkpoints.start_clock(trial)
        else:
            self._session.unsaved.forget(trial)
            self._after_commit.pop(trial, None)
            self._to_save_again.discard(trial)
            self._session.staged_files.note(trial)

        if trial.is_finished():
            self._session.log_marker.forget(trial)
        if self._ended_by_stop is not None:
            self._ended_by_stop.append(trial)
        if self._is_recording:
            self._recorder.status_changed(trial)

    def stop_all_if_due(self, original: Function) -> None:
        """Journal why the whole experiment was stopped, if it is."""
        search_alg = self._controller.search_alg
        was_searching = not search_alg.is_finished()
        self._ended_by_stop = ended = list[Trial]()
        original()
        self._ended_by_stop = None

        if self._controller.is_failing_fast:
            self._ended_by_failure.update(ended)  # in the journal they stay unfinished
        elif ended or (was_searching and search_alg.is_finished()):
            left_s = stoppers.budget_left_s(self._controller.stopper)
            reason = BY_BUDGET if left_s is not None and left_s <= 0 else BY_STOP_ALL
            self._recorder.add(SearchClosed(reason), is_urgent=True)
            for trial in ended:
                self._recorder.will_end(trial, reason)

    def train(self, original: Function, trial: Trial) -> None:
        """Begin a step. During a stop only a function does, on its way to its next checkpoint."""
        self._after_commit.pop(trial, None)
        if self._is_stopping and self._checkpoints.delays_stop(trial):
            self._to_save_again.add(trial)
        elif self._is_stopping and (trial not in self._session.unsaved or self._checkpoints.can_save(trial)):
            self._idle.add(trial)
        elif self._awaits_journal(trial):
            self._after_commit[trial] = None
        else:
            with self._session.contained(_NO_EXTRAS):
                if trial.latest_checkpoint_result or self._checkpoints.can_save(trial):
                    self._session.unsaved.begin_step(trial)
            original(trial)

    def process_result(self, original: Function, trial: Trial, result: dict[str, object]) -> object:
        """Journal a result, and whether the scheduler was asked about it. Returns Tune's decision."""
        if BOUNDARY in result:
            self._take_boundary(trial, result[BOUNDARY])
            return None

        is_row = RETURNED not in result
        if is_row and self._stalls.passes_over(trial, result):
            self._controller.train(trial)
            return None

        was_done = result.get("done")
        had_tag = "experiment_tag" in result
        scheduler = self._session.search_state.scheduler_proxy
        scheduler.was_asked = False
        with self._session.contained("The history of a trial that keeps its own state may be wrong"):
            self._session.realignment.see_result(trial, result)
        if is_row and result.get("iterations_since_restore") == 1:
            with self._session.contained("The keys of the stopping rule are not checked"):
                self._stop_keys.check(trial, result)
            self._is_stopping = self._stop.is_requested

        decision = original(trial, result)

        if is_row:
            row = self._logged | result
            if not had_tag:  # Tune adds the tag after its loggers have written the row
                row.pop("experiment_tag", None)
            self._session.take_result(trial, row, judged=scheduler.was_asked)
        if not scheduler.was_asked:
            self._recorder.will_end(trial, BY_RULE if is_row and not was_done else BY_ITSELF)
        return decision

    def _take_boundary(self, trial: Trial, why: object) -> None:
        """Save a function that has halted between two passes of `resumable`, and let it go on."""
        self._checkpoints.resumable.add(trial.trial_id)
        if why == "first":
            self._controller.train(trial)
            return
        if why == "extra":
            self._saving_extra.add(trial)
        self._controller.save(trial)
        self._controller.go_on_after_save(trial)

    def tell_callbacks(self, original: Function, result: dict[str, object], **info: Any) -> None:
        """Keep what the callbacks add to a result. Older releases give them a copy, for the logs only."""
        self._logged = result
        self._session.expect_result(info["trial"])
        original(result=result, **info)

    def save_if_due(self, original: Function, trial: Trial, force: bool = False) -> None:
        """Add a checkpoint by the clock, before a stop, or as a function around `resumable` is ended."""
        is_done = bool(trial.last_result.get("done"))
        force = force or (is_done and trial.trial_id in self._checkpoints.resumable)
        if is_done and force:
            self._session.trainable_marks.ending(trial, "stop")
        original(trial, force=force)
        with self._session.contained(_NO_EXTRAS):
            is_wanted = self._is_stopping or self._checkpoints.is_due(trial)
            if (
                is_wanted
                and not trial.is_saving
                and trials.has_actor(trial)
                and self._checkpoints.can_save(trial)
            ):
                self._save_extra(trial)

    def _save_extra(self, trial: Trial) -> None:
        self._to_save_again.discard(trial)
        self._saving_extra.add(trial)
        self._controller.save(trial)

    def process_save(self, original: Function, trial: Trial, checkpoint_value: TrainingResult) -> None:
        """Have Tune register a checkpoint without deleting any, and journal it."""
        is_extra = trial in self._saving_extra
        self._saving_extra.discard(trial)
        self._awaited_saves.discard(trial)
        self._session.realignment.shift(trial, checkpoint_value.metrics)
        with self._checkpoints.registering(trial, is_extra):
            original(trial, checkpoint_value)
        if checkpoint_value.checkpoint and self._is_recording:
            self._session.staged_files.note(trial)
            self._session.take_checkpoint(trial, checkpoint_value, is_extra)
            self._session.marks.saved(trial.relative_logdir, checkpoint_value.metrics)

    def process_failure(self, original: Function, trial: Trial, exception: Exception) -> None:
        """Let a trial fail, unless a signal, a stall or an extra checkpoint of ours is the cause."""
        stall = self._stalls.take_failure(trial)
        exception = stall or exception
        cause = getattr(exception, "cause", None)
        is_death = isinstance(exception, RayActorError) or isinstance(cause, RayActorError)
        if is_death and time.monotonic() - self._last_death > SIGNAL_GRACE_S:
            self._stop.wait(SIGNAL_GRACE_S)
            self._last_death = time.monotonic()

        is_our_save = trial in self._saving_extra and isinstance(exception, RayTaskError)
        self._saving_extra.discard(trial)
        self._awaited_saves.discard(trial)
        if is_our_save and not (is_death and self._stop.is_requested):
            if self._checkpoints.note_failure(trial):
                logger.warning("Trial %s failed to save. It goes on, and tries again: %s", trial, exception)
            self._controller.go_on_without_save(trial)
        elif self._stop.is_requested:  # it stays unfinished, and the searcher and the scheduler hear nothing
            self._idle.add(trial)
        elif stall and stall.preempted:
            self._last_failure = stall
            self._note_failure(trial, stall)
            self._controller.retry(trial, stall)
        else:
            self._last_failure = exception
            if self._controller.raises_on_failure:  # Tune leaves at once, and never marks the trial
                self._commit()
                self._recorder.aborted(exception, trial)
                original(trial, exception)
            elif is_lost_node(exception) and self._lost_trials.can_wait:
                self._note_failure(trial, exception, is_withheld=True)
                with self._lost_trials.withholding():
                    original(trial, exception)
            else:
                self._note_failure(trial, exception)
                original(trial, exception)

    def stop_trial(self, original: Function, trial: Trial, exception: Exception | None = None) -> None:
        if exception is not None and exception is not self._last_failure:  # such as a failed reuse
            self._note_failure(trial, exception)
        original(trial, exception=exception)

    def _note_failure(self, trial: Trial, exception: Exception, is_withheld: bool = False) -> None:
        self._recorder.failed(trial, exception, is_withheld)
        self._session.marks.failed(trial.relative_logdir, exception)

    def _commit(self, in_background: bool = False) -> None:
        self._last_tried_entry = self._journal.next_entry
        needs_snapshots = self._session.search_state.needs_snapshots
        if needs_snapshots:  # the scheduler already counts on these checkpoints
            saving = [trial for trial in self._controller.running_trials if trial.is_saving]
            for trial in saving:
                is_late = self._stop.is_overdue or trial in self._awaited_saves
                self._awaited_saves.add(trial)
                self._controller.finish_save(trial, 0 if is_late else SAVE_TIMEOUT_S)
        if self._session.lease.is_ours():
            with self._session.contained("A kill may cost the end of error files and of PBT's policies"):
                self._session.staged_files.store(with_policies=needs_snapshots)
        self._recorder.commit(self._controller.tunes.get_live_trials(), self._ended_by_failure, in_background)

    def _awaits_journal(self, trial: Trial) -> bool:
        """Tell whether the entry with a trial's last checkpoint is yet to be stored."""
        entry = self._recorder.entry_of(trial)
        has_failed = self._journal.next_entry <= entry <= self._last_tried_entry  # the commit itself raised
        return self._journal.is_worth_waiting_for(entry) and not has_failed

    def _is_awaited(self, trial: Trial) -> bool:
        """Tell whether a stop has to wait for a trial to save."""
        return trial not in self._idle and (trial.is_saving or trial in self._session.unsaved)
