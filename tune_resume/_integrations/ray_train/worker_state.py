"""A worker of Ray Train inside a trial. Each rank keeps its own state, in the folder of the run.

Often only one rank hands over a checkpoint. It tells the others in the `ClusterKV`, with the places of the
arrays in its files, before the ranks meet in Train's report.
"""

import json
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tune_resume._common.containment import contained
from tune_resume._integrations.ray_train.reports import ReportLog
from tune_resume._ray import train
from tune_resume._record.folder import Folder
from tune_resume._record.outages import contained_unless_passing
from tune_resume._state.in_files import Place
from tune_resume._trainables.loop_tracer import LoopTracer
from tune_resume._trainables.options import NOT_RESTORED, NOT_SAVED, Options
from tune_resume._trainables.own_checkpoints import OwnCheckpoints
from tune_resume._trainables.saving import GivenCheckpoint, PieceLocation
from tune_resume._trainables.training import Captured, Training
from tune_resume._worker import uploads
from tune_resume._worker.reseeding import failure_topic


class TrainWorker:
    """One start of one rank. Make it in the thread that is about to run the user's function."""

    def __init__(self, context: Any, options: Options) -> None:
        storage = context.storage_context
        rank = context.get_world_rank()
        self._context = context
        self._kv = options.kv
        self._run = Folder.at(storage.experiment_fs_path, storage.storage_filesystem)
        self._states = self._run / f"tune_resume/rank-{rank}"  # with a folder for each report that saved
        self._numbers: dict[str, int] = {}  # of those reports, by their checkpoints' names
        self._captured: Captured | None = None

        self._training = Training(options, f"{self._run.name}-rank-{rank}", str(rank))
        self._training.set_config(None)
        with contained_unless_passing(NOT_RESTORED):
            if context.checkpoint:
                checkpoint = Folder.at(context.checkpoint.path, context.checkpoint.filesystem)
                self._training.given = self._state_of(checkpoint)
        self._training.begin(self._states, threading.current_thread())
        self.own = OwnCheckpoints(self._training)
        self.tracer = LoopTracer(self.own, getattr(context.train_run_context, "train_loop_config", None))

    def note_failure(self) -> None:
        self._kv.put(failure_topic(self._training.name), "1")

    def report(self, original: Callable[[], object], checkpoint: Any) -> object:
        """Wrap `ray.train.report`. A rank that hands over a checkpoint captures its state first."""
        self.tracer.before_report()
        self._captured = None
        with contained(NOT_SAVED):
            if checkpoint and self.tracer.has_asked:
                self._capture_and_tell(checkpoint)
        outcome = original()
        self.tracer.after_report()
        return outcome

    def save(self, checkpoint: str) -> None:
        """Store this rank's state if any rank has a checkpoint. The ranks have just agreed on its name."""
        with contained(NOT_SAVED):
            number = self._context.report_call_index
            if not self.tracer.has_asked:
                return
            told = json.loads(self._kv.get(self._topic(number)) or "{}")
            if told.get("number") != number:
                return

            known = {bytes.fromhex(digest): Place(*place) for digest, place in told["places"].items()}
            captured = self._captured or self._capture(number, None, known)
            captured.state.checkpoint = checkpoint
            with uploads.with_more_files():
                self.own.write(captured)
            self._numbers[checkpoint] = number
            self._kv.remove(failure_topic(self._training.name))
            self._delete_outdated()

    def _capture_and_tell(self, checkpoint: Any) -> None:
        number = self._context.report_call_index + 1
        files = Path(checkpoint.path) if checkpoint.filesystem.type_name == "local" else None
        self._captured = self._capture(number, files, {})
        places = {digest.hex(): place for digest, place in self._captured.state.in_files.places.items()}
        self._kv.put(self._topic(number), json.dumps({"number": number, "places": places}))

    def _capture(self, number: int, files: Path | None, known: dict[bytes, Place]) -> Captured:
        home = self._states / str(number)
        if home.exists():  # from a start that came further
            home.delete_tree()
        self.tracer.before_save()
        return self.own.capture(PieceLocation(home, 0), files, known)

    def _topic(self, number: int) -> str:
        """Return the key for a report. Two take turns, as a rank can be one report ahead of the others."""
        return f"saving/{self._context.train_run_context.run_id}/{number % 2}"

    def _stored_numbers(self) -> list[int]:
        return sorted(int(name) for name in self._states.names() if name.isdigit())

    def _state_of(self, checkpoint: Folder) -> GivenCheckpoint | None:
        for number in reversed(self._stored_numbers()):
            given = GivenCheckpoint.read(checkpoint, PieceLocation(self._states / str(number), 0))
            if given and given.state.checkpoint == checkpoint.name:
                self._numbers[checkpoint.name] = number
                return given
        return None

    def _delete_outdated(self) -> None:
        """Delete the states before the last checkpoint that Train has listed, which it never goes back to."""
        try:
            log = ReportLog.in_snapshot(self._run.read(train.SNAPSHOT) or b"")
        except ValueError:  # it is missing, or is being written
            return
        listed = self._numbers.get(log.recent[-1].checkpoint, 0) if log.recent else 0
        for number in self._stored_numbers():
            if number < listed:
                (self._states / str(number)).delete_tree()
