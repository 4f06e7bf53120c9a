"""Logs from Tune's own loggers are cut and completed, however far their upload came. No Ray is started."""

import json
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pyarrow.fs
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ray import tune

from tests.counting import csv_rows, history, tensorboard_points
from tests.synthetic import ended, point, row, run, write
from tune_resume._checkpoints.inspection import ReadingInspection
from tune_resume._common.containment import Containment
from tune_resume._experiment.summary import read_journal
from tune_resume._logs import files as logs
from tune_resume._plan.plan import Choices, make_plan
from tune_resume._ray.history import LOGGERS, protect_logs
from tune_resume._ray.standalone import StandaloneTrial, storage_at
from tune_resume._record.attempt import Attempt
from tune_resume._record.events import from_json, to_json
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record
from tune_resume._resume.repair import roll_back
from tune_resume._run.recorder import Recorder

pytestmark = pytest.mark.every_ray


def attempt(root, steps, in_place=False):
    """Resume, take some steps, upload and die. Returns its plan. A loop on a disk writes `in_place`."""
    record = Record.read(Folder.at(root))
    experiment = read_journal(record)
    plan = make_plan(experiment, record.folder.sizes(), Choices(), ReadingInspection(record.folder, {}))
    record.add(Attempt(record.next_number(), first_entry=experiment.last_entry + 1))
    journal, [own] = JournalWriter(record, 0, lambda: True), plan.trials
    roll_back(SimpleNamespace(experiment=experiment, journal=journal), plan)
    with tempfile.TemporaryDirectory() as staging:
        staging = str(root / "a") if in_place else staging
        storage = storage_at(str(root.parent), root.name, pyarrow.fs.LocalFileSystem())
        trial = StandaloneTrial(tune.Trainable, {}, "a", "a", storage, staging)
        protect_logs(loggers := [kind() for kind in LOGGERS])
        logs.stage_logs(trial, own.logs, record.folder / "a")
        logs.add_rows(loggers, trial, own.trial, own.logs.rows)
        recorder, marker = Recorder(record, journal, None, None, Containment()), logs.LogMarker(loggers)
        recorder.follow(trial, own.trial)
        earlier = set(Path(staging).glob("events.*"))
        for logger in loggers:
            logger.log_trial_start(trial)
        [events] = set(Path(staging).glob("events.*")) - earlier
        events.rename(events.with_name(f"events.out.tfevents.{1000 * record.latest.number}.host"))
        for step in range(own.point.rows + 1, own.point.rows + steps + 1):
            time = 1000 * record.latest.number + step
            result = {"training_iteration": step, "value": step, "text": "two\nlines", "timestamp": time}
            marker.before_result(trial)
            for logger in loggers:
                logger.log_trial_result(0, trial, result)
            recorder.reported(trial, result, True, marker.marks(trial))
            if step % 3 == 0:
                journal.add(*from_json([point("a", step=step)]))
        for logger in loggers:
            logger.log_trial_end(trial)
        if not in_place:
            shutil.copytree(staging, root / "a", dirs_exist_ok=True)
    journal.commit()
    journal.close()
    return own


def assert_whole(root, steps):
    wanted = list(range(1, steps + 1))
    assert history(root / "a", "value") == [int(row["value"]) for row in csv_rows(root / "a")] == wanted
    assert tensorboard_points(root / "a") == list(zip(wanted, wanted, strict=True))


def log_files(root):
    return sorted(file for file in (root / "a").iterdir() if not file.name.startswith("params."))


@pytest.mark.lengthy
@settings(derandomize=True, deadline=None, max_examples=12, database=None)
@given(st.lists(st.tuples(st.integers(1, 7), st.integers(0, 9), st.floats(0, 1.5)), min_size=1, max_size=4))
@example([(7, 0, 0.5), (1, 0, 1), (4, 0, 0.9), (2, 1, 1)])
def test_whichever_upload_is_torn_each_step_ends_up_in_each_log_once(kills):
    with tempfile.TemporaryDirectory() as parent:
        root = write(Path(parent, "exp"), [point("a")])
        for steps, which, share in kills:
            begun = attempt(root, steps).point.rows
            assert_whole(root, begun + steps)
            torn = (files := log_files(root))[which % len(files)]
            torn.write_bytes(torn.read_bytes()[: int(share * torn.stat().st_size)])
        assert_whole(root, attempt(root, 2).point.rows + 2)


def test_only_what_is_cut_is_set_aside_and_nothing_is_written_again(tmp_path):
    root = write(tmp_path / "exp", [point("a")])
    attempt(root, 8)
    before = {file.name: file.read_bytes() for file in log_files(root)}

    plan = attempt(root, 3)

    aside = root / "tune_resume/experiment-1/replaced/3/a"
    assert (plan.logs.rows, history(aside)) == (6, [7, 8])
    for name, data in before.items():
        assert (root / "a" / name).read_bytes()[: plan.logs.shortened[name]] + (
            aside / name
        ).read_bytes() == data
    assert attempt(root, 1).logs.rows == 9 and not (aside.parents[1] / "4").exists()
    assert not list(root.glob("a/*.restored"))
    assert_whole(root, 10)


@pytest.mark.parametrize("in_place", [False, True])
def test_attempts_that_reach_no_checkpoint_leave_the_earlier_files_alone(tmp_path, in_place):
    root = write(tmp_path / "exp", [point("a")])
    assert [attempt(root, steps, in_place).logs.rows for steps in (4, 4, 1, 2, 3)] == [0, 3, 6, 6, 6]
    assert_whole(root, 9)


def test_a_log_that_was_edited_is_set_aside_whole_and_written_again(tmp_path):
    root = write(tmp_path / "exp", [point("a")])
    attempt(root, 6)
    edited = b"# my note\n" + (root / "a/progress.csv").read_bytes()
    (root / "a/progress.csv").write_bytes(edited)

    assert attempt(root, 1).logs.rows == 0
    assert (root / "tune_resume/experiment-1/replaced/3/a/progress.csv").read_bytes() == edited
    assert_whole(root, 7)


@pytest.mark.parametrize("pattern", ["result.json", "progress.csv", "events.*.2000.*", "events.*.3000.*"])
def test_a_log_with_the_right_size_and_a_wrong_byte_is_written_again(tmp_path, pattern):
    root = write(tmp_path / "exp", [point("a")])
    attempt(root, 30)
    attempt(root, 30)
    [file] = root.glob(f"a/{pattern}")
    data = bytearray(file.read_bytes())
    data[len(data) // 3] ^= 1
    file.write_bytes(data)

    assert attempt(root, 1).logs.rows == 0
    assert_whole(root, 61)


def test_the_logs_of_a_finished_trial_are_checked_by_their_bytes(tmp_path):
    (tmp_path / "a").mkdir()
    (log := tmp_path / "a/result.json").write_text('{"value": 1}\n')
    written = logs.logs_written(SimpleNamespace(trial_id="a", local_path=tmp_path / "a"))
    write(tmp_path, [point("a"), row("a", 1), ended("a"), to_json(written)])

    def is_rewritten():
        return json.loads(run("doctor", tmp_path, "--json"))["plan"][0]["rewrite_logs"]

    assert not is_rewritten()
    log.write_text('{"value": 7}\n')
    assert is_rewritten()
