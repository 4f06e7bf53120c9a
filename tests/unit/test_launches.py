"""A folder that was launched into again, on records that are written by hand."""

import json
import zlib

import pyarrow.fs
import pytest

from tests.synthetic import add_json, point, row, run
from tune_resume import ResumeError, fork
from tune_resume._experiment.reading import read_experiment
from tune_resume._plan.plan import Choices, make_plan
from tune_resume._record.attempt import Attempt
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record
from tune_resume._rllib.loading.selection import select
from tune_resume._run.shared_folders import SharedFolders


def launch(folder, trial, steps, trial_folder=None):
    """Add a launch with one trial, whose checkpoints hold the trial's id."""
    record, trial_folder = Record.new(folder), trial_folder or trial
    record.add(Attempt.of(trainable="train", total_trials=1, python="3"))
    last = SharedFolders(record).clear(trial_folder)
    journal = JournalWriter(record, 0, lambda: True)
    add_json(journal, point(trial, folder=trial_folder))
    for step in range(1, steps + 1):
        checkpoint = f"{trial_folder}/checkpoint_{last + step:06d}"
        folder.write(f"{checkpoint}/state", trial.encode())
        event = point(trial, step=step, files={"state": 1}, folder=trial_folder)
        event["point"] |= {"checkpoint": checkpoint, "index": last + step}
        add_json(journal, row(trial, step), event | {"checksums": {"state": zlib.crc32(trial.encode())}})
    journal.commit()
    journal.close()


def resume(folder, number):
    SharedFolders(Record.read(folder, number)).take_back()
    record = Record.read(folder, number)
    record.add(Attempt(record.next_number(), first_entry=2))


def goes_on_from(folder, number=None):
    experiment = read_experiment(folder, number)
    [plan] = make_plan(experiment, experiment.files, Choices()).trials
    return experiment.folder.read(f"{plan.point.checkpoint}/state").decode(), plan.point.iteration


@pytest.fixture
def twice(tmp_path):
    folder = Folder.at(tmp_path / "exp")
    launch(folder, "a", 5)
    launch(folder, "b", 1)
    return folder


def test_status_lists_the_other_launches_and_shows_any_of_them(twice):
    seen = json.loads(run("status", twice, "--json"))
    [other] = seen["other_launches"]
    assert (seen["launch"], other["number"], other["state"], other["iteration"]) == (2, 1, "interrupted", 5)
    assert "--launch N" in run("status", twice)
    assert f"Next: tune-resume resume {twice} --launch 1" in run("status", twice, "--launch", 1)
    assert json.loads(run("doctor", twice, "--launch", 1, "--json", expect=1))["plan"][0]["iteration"] == 5


def test_the_path_alone_means_the_launch_that_ran_last(twice):
    assert goes_on_from(twice) == ("b", 1)
    resume(twice, 1)
    assert goes_on_from(twice) == ("a", 5)
    launch(twice, "c", 2)
    assert goes_on_from(twice) == ("c", 2)
    resume(twice, 2)
    assert goes_on_from(twice) == ("b", 1)


@pytest.mark.parametrize(("number", "advice"), [(3, "Choose from 1, 2."), ("1", "is no number")])
def test_an_unknown_launch_is_refused(twice, tmp_path, number, advice):
    with pytest.raises(ResumeError, match=advice):
        fork(twice.root, tmp_path / "copy", launch=number)


def test_a_trials_own_folder_leads_to_its_own_launch(twice):
    assert [select(twice.path(path)).launch for path in ("a", "a/checkpoint_000001", "b")] == [1, 1, None]


@pytest.mark.parametrize("is_store", [False, True])
def test_launches_that_share_a_trials_folder_each_keep_their_checkpoints(tmp_path, is_store):
    store = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
    folder = Folder(store, "exp") if is_store else Folder.at(tmp_path / "exp")
    for trial, steps in (("a", 3), ("b", 2), ("c", 1)):
        launch(folder, trial, steps, "only")

    for resumed in (1, 3, 2, 1):
        assert [goes_on_from(folder, number) for number in (1, 2, 3)] == [("a", 3), ("b", 2), ("c", 1)]
        resume(folder, resumed)
    run("clean", tmp_path / "exp", "--yes")
    where = {"storage_filesystem": folder.filesystem, "launch": 2}
    assert select(folder.root, **where).folder.read("state") == b"b"
    assert goes_on_from(Folder.at(fork(folder.root, tmp_path / "copy", **where))) == ("b", 2)
