"""This module holds what an attempt needs while it runs, under Tune or in a hand-written loop."""

import contextlib
import functools
import logging
import threading
import uuid
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tune_resume._common.containment import Containment
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.summary import summarize
from tune_resume._logs.files import LogMarker
from tune_resume._plan.plan import TrialPlan
from tune_resume._ray import hook
from tune_resume._ray.protocols import TrainingResult, Trial
from tune_resume._ray.trials import relative_path
from tune_resume._record.journal import PACK_BYTES, JournalWriter
from tune_resume._record.lease import Lease
from tune_resume._run import command
from tune_resume._run.checkpoints import CheckpointRetention
from tune_resume._run.marks import RestoreMarks
from tune_resume._run.recorder import Recorder
from tune_resume._run.self_check import SelfCheck
from tune_resume._run.signals.handlers import Handlers, StopRequest
from tune_resume._run.signals.unsaved import UnsavedWork
from tune_resume._run.workers import variables_for_actors
from tune_resume._search.state import SearchState
from tune_resume._secrets import references
from tune_resume._trainables.options import Options
from tune_resume._worker.setup import Setup

logger = logging.getLogger(__name__)

_NO_MARKS = "A resume writes the logs again from their first row"


@dataclass(frozen=True)
class Start:
    """What an attempt starts from, beyond its record. The defaults are for a launch into a new folder."""

    used_folders: Collection[str] = ()  # what an earlier experiment has left there
    plans: Sequence[TrialPlan] = ()  # of the trials that a resume restores
    config: Mapping[str, object] = field(default_factory=dict)  # overrides for every trial that runs
    resources: object = None  # what each trial reserves, in place of its own request
    max_running: int | None = None  # if a resume restores more trials than the search would let run


class Session:
    """A launch or resume while it runs. It owns the lease, the journal and the signal handlers.

    Create it after the attempt is recorded. `dump_config` gives the text that a trial's points hold.
    """

    def __init__(
        self,
        experiment: Experiment,
        lease: Lease,
        handlers: Handlers,
        start: Start,
        dump_config: Callable[[Trial], str],
        search_state: SearchState | None = None,
    ) -> None:
        record = experiment.record
        self.experiment = experiment
        self.lease = lease
        self.start = start
        self.stop = StopRequest(handlers, record.latest.options["save_within_s"], self._before_forced_exit)
        self.contained = Containment()
        self.unsaved = UnsavedWork()
        self.log_marker = LogMarker(())

        self._right_to_write = threading.RLock()
        summarizer = functools.partial(summarize, record)
        self.journal = JournalWriter(record, experiment.elapsed_s, self._may_write, summarizer)
        if experiment.unsummarized > 2 * PACK_BYTES:
            self.journal.summarize_earlier_attempts()

        self._exits = contextlib.ExitStack()
        self._exits.enter_context(references.using(references.current()))
        for step in (lease.release, self.stop.put_back, self.journal.close):
            self._exits.callback(step)

        self.kv = hook.ClusterKV(f"tune_resume-{uuid.uuid4().hex[:12]}")
        self.marks = RestoreMarks(self.kv, experiment.trials.values(), self.contained)
        self.recorder = Recorder(record, self.journal, dump_config, search_state, self.contained)
        self.checkpoints = CheckpointRetention(experiment.folder, record.latest, self.kv)
        self.self_check = SelfCheck(record, start.plans, self.recorder)
        self._exits.callback(self.self_check.close)
        command.current.began(self)
        self._exits.callback(command.current.ended, self)

    def variables_for_workers(self, setup: Setup) -> dict[str, str]:
        """Return the environment variables that make an actor install `setup`."""
        record = self.experiment.record
        options = Options(
            self.kv,
            is_on=record.latest.options["state"] != "off",
            code=" ".join(sorted(record.latest.sources)),
            starts=record.starts,
            launch=f"{zlib.crc32(record.attempts[0].launch_key.encode()):08x}",
            is_resume=len(record.attempts) > 1,
            every_s=record.latest.options["checkpoint_every_s"],
            takes_boundaries=True,
        )
        return variables_for_actors(
            setup, record, options, self.start.config, self._exits, lambda: self.stop.is_requested
        )

    def expect_result(self, trial: Trial) -> None:
        """Prepare the marks of the logs. Call this before the loggers get a result."""
        with self.contained(_NO_MARKS):
            self.log_marker.before_result(trial)

    def take_result(self, trial: Trial, row: dict[str, object], judged: bool) -> None:
        """Journal a result, and compare it with its first run if it had one."""
        self.unsaved.finish_step(trial)
        command.current.reported(self)
        marks = None
        with self.contained(_NO_MARKS):
            if not row.get("done"):  # a resume may undo `done`
                marks = self.log_marker.marks(trial)
        self.recorder.reported(trial, row, judged, marks)
        with self.contained("Steps that run again are not compared with their first run"):
            self.self_check.see_result(trial.trial_id, row)

    def take_checkpoint(self, trial: Trial, result: TrainingResult, is_extra: bool) -> None:
        """Journal a checkpoint that the trial has registered."""
        assert result.checkpoint
        self.unsaved.forget(trial)
        self.checkpoints.note_save(trial)
        if is_extra:
            self.checkpoints.add_extra(trial, relative_path(result.checkpoint))
        self.recorder.saved(trial, result, is_extra)
        with self.contained("Older checkpoints keep their large parts until the disk is nearly full"):
            self.checkpoints.note_registered(trial)

    def delete_outdated_checkpoints(self) -> None:
        """Delete the checkpoints that the journal no longer needs. Call this after a commit."""
        if self.lease.is_ours() and not self.recorder.lacks_points:
            self.checkpoints.delete_outdated(self.journal)

    def report_missed_saves(self) -> None:
        """Warn of the work that a signal has cost, and journal that. The run ends here."""
        if note := self.unsaved.give_up(self.stop):
            logger.warning("%s", note)
            self.journal.drop_uncommitted()  # which may be half of an event
            self.recorder.noted(note)
            self.journal.commit()

    def close(self) -> None:
        with self.contained("The record was not closed in good order"):
            self._exits.close()

    def _may_write(self) -> bool:
        with self._right_to_write:
            return self.lease.is_ours()

    def _before_forced_exit(self) -> None:
        self._right_to_write.acquire()  # for good: the main thread may yet wake up
        self.report_missed_saves()
        self.lease.release()
