"""The last reports of a Ray Train run, and which of them Tune lacks.

Train stores a checkpoint before Tune hears of it, so after a kill it can go on from a step that Tune has no
row for. The reports go into Train's own list of its checkpoints, and so are stored exactly when that is.
"""

from __future__ import annotations

import base64
import json
import pickle
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ray import cloudpickle

# Train gets three reports ahead of Tune, and the journal is up to five seconds behind that.
MOST_REPORTS = 64
MOST_BYTES = 4 << 20
_KEY = "tune_resume"  # Train ignores the keys that it does not know


class Report(NamedTuple):
    """One call of `ray.train.report` by all workers."""

    checkpoint: str  # its name in the run's folder, or ""
    pickled_metrics: str

    @classmethod
    def of(cls, checkpoint: str, metrics: Sequence[Mapping[str, object]]) -> Report:
        return cls(checkpoint, base64.b64encode(cloudpickle.dumps(metrics)).decode())

    def metrics(self) -> list[dict[str, object]]:
        """Return the metrics of each worker."""
        return list(pickle.loads(base64.b64decode(self.pickled_metrics)))


class Gap(NamedTuple):
    """What lies between a trial's rows and the checkpoint that Train goes on from."""

    rows: int  # how many of the rows come before it
    lost: int  # reports that are too old to be in the log
    missed: tuple[Report, ...]  # those after them


@dataclass(frozen=True)
class ReportLog:
    """How many reports a run has made, and the last of them."""

    count: int = 0
    recent: tuple[Report, ...] = ()

    @classmethod
    def in_snapshot(cls, text: str | bytes) -> ReportLog:
        """Read the log up to the latest checkpoint. Without us, Train keeps only that one's own report."""
        snapshot = json.loads(text)
        latest = snapshot["latest_checkpoint_result"]
        if not latest:
            return cls()
        name = latest["checkpoint_dir_name"]
        ours = snapshot.get(_KEY, {})
        recent = tuple(Report(*report) for report in ours.get("recent", ()))
        if recent and recent[-1].checkpoint == name:
            return cls(ours["count"], recent)
        return cls(snapshot["current_report_index"], (Report.of(name, [latest["metrics"]]),))

    def added_to(self, snapshot: str) -> str:
        """Return Train's snapshot with this log in it."""
        return json.dumps(json.loads(snapshot) | {_KEY: {"count": self.count, "recent": self.recent}})

    def followed_by(self, report: Report) -> ReportLog:
        """Return the log with one more report, and without the oldest that no longer fit."""
        recent = (*self.recent, report)[-MOST_REPORTS:]
        while len(recent) > 1 and sum(len(kept.pickled_metrics) for kept in recent) > MOST_BYTES:
            recent = recent[1:]
        return ReportLog(self.count + 1, recent)

    def gap_after(self, rows: int, checkpoints: Mapping[str, int], before: int = 0) -> Gap:
        """Compare the log with a trial's `rows`. `checkpoints` says how many of them lead up to each.

        A checkpoint that both know aligns the two. Without one, the run is taken to begin after `before`.
        """
        forgotten = self.count - len(self.recent)
        uses = Counter(report.checkpoint for report in self.recent)
        for number, (name, _) in enumerate(self.recent, forgotten + 1):
            if name in checkpoints and uses[name] == 1:
                before = checkpoints[name] - number

        has_last = not self.recent or self.recent[-1].checkpoint in checkpoints
        known = min(rows - before, self.count if has_last else self.count - 1)
        return Gap(before + known, max(forgotten - known, 0), self.recent[max(known - forgotten, 0) :])
