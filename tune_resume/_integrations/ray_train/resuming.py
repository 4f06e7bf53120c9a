"""Find the folder of a Ray Train run in a resumed trial, and bring Tune level with the run's checkpoint."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ray import tune
from ray.train import Checkpoint
from ray.train.v2.api.callback import UserCallback
from ray.tune.integration.ray_train import TuneReportCallback

from tune_resume._common.containment import contained
from tune_resume._integrations.ray_train.recording import LOSS, has_asked
from tune_resume._integrations.ray_train.reports import Report, ReportLog
from tune_resume._ray import train
from tune_resume._ray.hook import ClusterKV
from tune_resume._record.folder import Folder
from tune_resume._worker.handover import Earlier, Handover, Onset


@contextlib.contextmanager
def resumed(trainer: Any, session: Any, kv: ClusterKV) -> Iterator[None]:
    """Wrap `trainer.fit()` in the actor of a trial."""
    config = trainer.run_config
    trial_id = session.trial_info.id
    experiment = Folder.at(session.storage.experiment_fs_path, session.storage.storage_filesystem)
    folder = _find_storage(config, experiment, trial_id) / config.name
    callbacks = config.callbacks
    forwarders = [callback for callback in callbacks if isinstance(callback, TuneReportCallback)]
    if not forwarders:
        yield
        return

    snapshot = folder.read(train.SNAPSHOT)
    log = ReportLog.in_snapshot(snapshot) if snapshot else ReportLog()
    catch_up = CatchUp(Handover(kv, trial_id), config.name, folder, log, forwarders)
    config.callbacks = [catch_up, *callbacks]
    try:
        yield
    finally:
        config.callbacks = callbacks

    with contained(LOSS):
        train.wait_until_forwarded(forwarders[0])
    # A run that had finished reports nothing, so its controller has not caught up.
    direct = [train.sending_to(tune.report, forwarder) for forwarder in forwarders]
    catch_up.send(trainer.train_run_context, direct)


def _find_storage(config: Any, experiment: Folder, trial_id: str) -> Folder:
    """Return Train's storage. If the run was moved or copied along with the experiment, point Train there."""
    given = Folder.at(config.storage_path, config.storage_filesystem)
    if trial_id not in given.path(config.name):  # then one of the same name could be another experiment's
        return given
    found = next(
        (place for place in _places(given, experiment) if _has_run(place / config.name, trial_id)), given
    )
    if str(found) != str(given):
        train.move_run(config, found.root, found.filesystem)
        contained.warn_once(
            "Train's storage",
            f"Ray Train goes on in {found}, where its runs have moved with the experiment, not in {given}.",
        )
    return found


def _places(storage: Folder, experiment: Folder) -> Iterator[Folder]:
    """Yield each end of the storage's path, the longest first, inside of the experiment and beside it."""
    parts = storage.root.strip("/").split("/")
    for start in range(len(parts) + 1):
        tail = "/".join(parts[start:])
        for home in (experiment, experiment.parent):
            yield home / tail if tail else home


def _has_run(folder: Folder, trial_id: str) -> bool:
    try:
        return trial_id in folder.root and folder.exists(train.SNAPSHOT)
    except OSError:  # the place is only a guess, and may be forbidden
        return False


@dataclass(eq=False)
class CatchUp(UserCallback):  # type: ignore[misc]
    """Gives Tune the reports that it missed, and tells the driver where the trial's history goes on.

    That waits for the run's first report or its end, which show whether the workers use their checkpoint.
    """

    handover: Handover
    name: str
    folder: Folder
    log: ReportLog  # as it was before the run began
    forwarders: Sequence[Any]

    def after_report(self, run_context: object, metrics: object, checkpoint: object) -> None:
        self.send(run_context, self.forwarders)
        self.forwarders = ()

    def send(self, run_context: object, forwarders: Sequence[Any]) -> None:
        """Catch up, unless that was done by the controller, or before Tune retried the trial."""
        with contained(LOSS):
            if forwarders and self.handover.kv.is_first(f"caught up/{self.handover.trial_id}/{self.name}"):
                for report in self._missed():
                    path = self.folder.path(report.checkpoint)
                    checkpoint = Checkpoint(path, self.folder.filesystem) if report.checkpoint else None
                    for forwarder in forwarders:
                        forwarder.after_report(run_context, report.metrics(), checkpoint)

    def _missed(self) -> Sequence[Report]:
        """Return the reports that Tune lacks, and tell the driver where the trial goes on from."""
        earlier = self.handover.earlier()
        is_restored = self.log.count and has_asked(self.handover.kv, self.name)
        if earlier and is_restored:
            return self._missed_after(earlier)
        if earlier and self.handover.onset().rows is None:  # else this run follows one that was restored
            self.handover.tell(self._fault(earlier))
        if not is_restored:
            return ()
        # The trial has no rows, or none beyond what it has reported since the resume.
        if lost := self.log.count - len(self.log.recent):
            contained.warn_once(
                f"lost {self.name}",
                f"The history of trial {self.handover.trial_id} lacks the first {lost} results of the Ray "
                f"Train run {self.name}, which goes on from a later checkpoint.",
            )
        return self.log.recent

    def _missed_after(self, earlier: Earlier) -> Sequence[Report]:
        own = {}
        for path, rows in earlier.train_checkpoints.items():
            _, is_own, checkpoint = path.rpartition(f"/{self.name}/")
            if is_own:
                own[checkpoint] = rows
        gap = self.log.gap_after(earlier.rows, own, before=self.handover.onset().rows or earlier.standing)
        self.handover.tell(Onset(gap.rows, gap.lost))
        return gap.missed

    def _fault(self, earlier: Earlier) -> Onset:
        """Return why the run begins again, although the trial had results."""
        if self.log.count:
            return Onset(
                fault=f"was given {self.log.recent[-1].checkpoint} by Ray Train, and its workers reported "
                "without calling ray.train.get_checkpoint()",
                advice="To go on from checkpoints, load what that returns before the training loop.",
            )
        if unused := [path for path, rows in earlier.train_checkpoints.items() if rows > earlier.standing]:
            return Onset(
                fault=f"had saved {unused[-1]}, and Ray Train now finds no checkpoint in {self.folder}",
                advice="Train's name and storage_path must be the same at each start of a trial, and its "
                "folder must stay where it is or move into the experiment's.",
            )
        return Onset()
