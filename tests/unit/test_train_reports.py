"""The log of a Ray Train run: what it keeps, what Tune lacks of it, and its place in Train's file."""

import asyncio
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tune_resume._integrations.ray_train.recording import keep_reports
from tune_resume._integrations.ray_train.reports import MOST_BYTES, MOST_REPORTS, Report, ReportLog
from tune_resume._ray import contract, train


def log_of(steps, every=2, name="c{}"):
    log = ReportLog()
    for step in range(1, steps + 1):
        log = log.followed_by(Report.of("" if step % every else name.format(step), [{"step": step}]))
    return log


def steps_in(reports):
    return [report.metrics()[0]["step"] for report in reports]


@pytest.mark.parametrize(
    ("log", "rows", "checkpoints", "before", "expected"),
    [
        pytest.param(log_of(4), 5, {"c2": 2, "c4": 4}, 0, (4, 0, []), id="Tune is ahead"),
        pytest.param(log_of(2), 5, {"c2": 2, "c4": 4}, 0, (2, 0, []), id="Train's folder is an older copy"),
        pytest.param(log_of(6), 3, {"c2": 2}, 0, (3, 0, [4, 5, 6]), id="Train is ahead"),
        pytest.param(log_of(2), 0, {}, 0, (0, 0, [1, 2]), id="Tune has nothing"),
        pytest.param(log_of(6), 7, {"c2": 2, "c4": 6}, 0, (7, 0, [6]), id="Tune has retried the trial"),
        pytest.param(log_of(2), 9, {}, 8, (9, 0, [2]), id="another run came first"),
        pytest.param(log_of(6, name="last"), 3, {"last": 2}, 0, (3, 0, [4, 5, 6]), id="one name for all"),
        pytest.param(log_of(4), 5, {}, 0, (3, 0, [4]), id="the rows name no checkpoint"),
        pytest.param(log_of(MOST_REPORTS + 6), 4, {"c4": 4}, 0, (4, 2, range(7, 71)), id="too far behind"),
    ],
)
def test_the_gap_between_tunes_rows_and_trains_checkpoint(log, rows, checkpoints, before, expected):
    gap = log.gap_after(rows, checkpoints, before)
    assert (gap.rows, gap.lost, steps_in(gap.missed)) == (*expected[:2], list(expected[2]))


def test_a_large_report_pushes_the_others_out():
    log = log_of(3).followed_by(Report.of("c4", [{"step": 4, "image": bytes(MOST_BYTES)}]))
    assert (log.count, steps_in(log.recent)) == (4, [4])


@pytest.mark.parametrize("add_ours", [str, log_of(2).added_to], ids=["no log", "an outdated log"])
def test_a_snapshot_of_plain_rays_still_gives_its_last_report(add_ours):
    latest = {"checkpoint_dir_name": "c4", "metrics": {"step": 4}}
    snapshot = json.dumps({"latest_checkpoint_result": latest, "current_report_index": 4})
    gap = ReportLog.in_snapshot(add_ours(snapshot)).gap_after(2, {"c2": 2})
    assert (gap.rows, gap.lost, steps_in(gap.missed)) == (2, 1, [4])


@pytest.mark.lengthy
@pytest.mark.skipif(not contract.loss_without(train.FIT), reason="this Ray's Train is not supported")
def test_trains_snapshot_is_replaced_whole_and_stays_valid_for_plain_ray(tmp_path, monkeypatch):
    from ray.train import Checkpoint, CheckpointConfig
    from ray.train.v2._internal.execution.checkpoint.checkpoint_manager import CheckpointManager
    from ray.train.v2._internal.execution.storage import StorageContext

    storage = StorageContext(tmp_path, "run")
    snapshot, first = Path(storage.checkpoint_manager_snapshot_path), tmp_path / "first"

    async def report(*steps):
        manager = CheckpointManager(CheckpointConfig(), storage)
        for step in steps:
            (folder := tmp_path / f"run/c{step}").mkdir()
            metrics = {"step": np.int8(step) if step % 2 else step}
            checkpoint = None if step % 2 else Checkpoint(str(folder))
            sent = SimpleNamespace(checkpoint=checkpoint, metrics=metrics, validation=False)
            manager.after_report(training_report=sent, metrics=[metrics])
        return manager.latest_checkpoint_result.metrics

    with monkeypatch.context() as undone:
        for target in (train.TAKE_REPORT, train.DUMP_SNAPSHOT, train.LOAD_SNAPSHOT, train.WRITE_SNAPSHOT):
            name = target.rpartition(".")[2]
            undone.setattr(CheckpointManager, name, getattr(CheckpointManager, name))
        keep_reports(SimpleNamespace(get=bool))
        asyncio.run(report(1, 2, 3))
        first.hardlink_to(snapshot)  # which shows a write in place
        asyncio.run(report(5, 6))

    assert snapshot.name == train.SNAPSHOT
    assert steps_in(ReportLog.in_snapshot(first.read_text()).recent) == [1, 2]
    steps = steps_in(ReportLog.in_snapshot(snapshot.read_text()).recent)
    assert steps == [1, 2, 5, 6] and type(steps[0]) is np.int8
    assert asyncio.run(report()) == {"step": 6}
