"""What a run writes into its project, followed through kills, moves and machines. Ray is not started."""

import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import time
from dataclasses import replace

import pyarrow.fs
import pytest

from tests import s3
from tests.lab import wait_for
from tune_resume._code.edits import changed_files, output_of
from tune_resume._code.output.driver import keeping_output
from tune_resume._code.output.put_back import put_back_in_edited
from tune_resume._code.output.watcher import OutputWatcher
from tune_resume._code.recorded import Code
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder
from tune_resume._record.output import StoredOutput
from tune_resume._record.source import Source
from tune_resume.errors import DamagedRecord

FILES = {"toy.py": "", "best.txt": "10", "conf/input.txt": "recorded"}


class Run:
    """An experiment's attempts, each of which is left without a word, as by a kill."""

    def __init__(self, lab, monkeypatch):
        self.lab = lab
        self.project = lab.project
        self._monkeypatch = monkeypatch
        self.check_out()
        filesystem = pyarrow.fs.SubTreeFileSystem(str(lab.root), pyarrow.fs.LocalFileSystem())
        self.blobs = Blobs(Folder.at("exp/tune_resume/blobs", filesystem))
        self.source = Source.pack(lab.project, list(FILES), {"toy": ["."]}, self.blobs)
        self.digest = self.blobs.add(self.source.to_json())
        self.blobs.save()
        self.last = Attempt(number=0, sources=[self.digest])
        self.stored = StoredOutput(self.blobs, self.last.recording, self.digest)

    def check_out(self):
        shutil.rmtree(self.project, ignore_errors=True)
        for name, text in FILES.items():
            self.lab.write(name, text)

    def code(self, machine="one", is_new_attempt=True):
        self._monkeypatch.setenv("TUNE_RESUME_CACHE", str(self.lab.root / machine))
        self._monkeypatch.setattr("socket.gethostname", lambda: machine)
        self.last = replace(self.last, number=self.last.number + is_new_attempt)
        sources = {self.digest: not self.edits()}
        known = output_of(self.last, self.blobs)
        return Code(pickle.dumps(self.blobs), sources, {}, resumed_at=time.time(), output=known)

    def attempt(self, machine="one", is_new_attempt=True):
        """Return the folder that the code sees, and the watcher."""
        [tree] = self.code(machine, is_new_attempt).trees
        watcher = OutputWatcher([tree], self.last.number)
        return type(self.project)(tree.shown(".")), watcher

    def write(self, files, machine="one", is_new_attempt=True):
        folder, watcher = self.attempt(machine, is_new_attempt)
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        watcher.store()
        return folder

    def edits(self):
        return [path.name for path in changed_files(self.last, self.blobs)]

    def kept(self, pattern):
        return sorted(path.read_text() for path in self.lab.root.glob(f"exp/tune_resume/output/*/{pattern}"))


@pytest.fixture
def run(lab, monkeypatch):
    return Run(lab, monkeypatch)


def test_a_rewritten_file_is_read_as_it_is_and_an_edit_after_the_kill_as_recorded(run):
    run.write({"best.txt": "90"})
    (run.project / "best.txt").write_text("95")  # in the instant before the kill
    (run.project / "conf/input.txt").write_text("edited")

    assert run.edits() == ["input.txt"]
    with run.code().active():
        assert [(run.project / name).read_text() for name in ("best.txt", "conf/input.txt")] == [
            "95",
            "recorded",
        ]


def test_a_write_by_another_process_is_stored_without_being_asked_for(run):
    folder, watcher = run.attempt()
    watcher.start_thread()
    subprocess.run("printf 90 > new && mv new best.txt", shell=True, cwd=folder, check=True)
    wait_for(lambda: run.kept("*/best.txt") == ["90"], timeout=20)
    watcher.close()
    assert run.edits() == []


def test_output_follows_the_run_to_a_machine_without_the_project_and_back(run, caplog):
    run.write({"best.txt": "90"})
    run.project.rename(away := run.lab.root / "away")

    assert (run.attempt("two")[0] / "best.txt").read_text() == "90"
    run.write({"best.txt": "95", "out/model.txt": "trained"}, "two")
    assert (run.attempt("three")[0] / "out/model.txt").read_text() == "trained"
    run.write({"best.txt": "97"}, "three")
    assert (run.attempt("two")[0] / "best.txt").read_text() == "97"

    away.rename(run.project)
    os.utime(run.lab.write("out/model.txt", "never seen"), (0, 0))
    run.attempt()
    assert [(run.project / name).read_text() for name in ("best.txt", "out/model.txt")] == ["97", "trained"]
    assert (run.kept("0*/best.txt"), run.kept("displaced/**/*.txt")) == (["90", "95", "97"], ["never seen"])
    assert f"{run.project / 'out/model.txt'} gets the run's later version" in caplog.text


def test_a_file_that_cannot_be_kept_is_not_written_over(run, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef")
    (run.project / "settings.txt").write_text("key: 0123456789abcdef")
    os.utime(run.project / "settings.txt", (0, 0))
    run.project.rename(away := run.lab.root / "away")
    run.write({"settings.txt": "defaults"})
    away.rename(run.project)
    run.attempt()
    assert (run.project / "settings.txt").read_text() == "key: 0123456789abcdef"


def test_the_driver_names_what_only_another_node_has_written(run, caplog):
    with keeping_output(run.code("head")):
        run.project.rename(away := run.lab.root / "away")
        run.write({"model.txt": "trained"}, "worker", is_new_attempt=False)
        away.rename(run.project)
    assert "000001-worker/model.txt" in caplog.text


def test_a_resume_without_the_project_says_where_its_output_is(run, caplog):
    run.lab.delete_project()
    code = run.code()
    with code.active(), keeping_output(code):
        (run.project / "model.txt").write_text("trained")
    assert "000001-one/model.txt" in caplog.text


def test_a_new_checkout_at_the_same_path_gets_the_output_unless_it_is_recorded_anew(run):
    run.write({"best.txt": "90"})
    run.check_out()
    put_back_in_edited(run.source, run.stored)
    assert (run.project / "best.txt").read_text() == "10"
    run.attempt("two")
    assert (run.project / "best.txt").read_text() == "90"


def test_a_project_that_is_recorded_anew_gets_what_was_written_in_its_absence(run):
    run.project.rename(away := run.lab.root / "away")
    run.write({"best.txt": "95", "model.txt": "trained"})
    away.rename(run.project)
    put_back_in_edited(run.source, run.stored)
    assert [(run.project / name).read_text() for name in ("best.txt", "model.txt")] == ["95", "trained"]


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_write_that_a_kill_kept_from_being_stored_is_stored_by_the_next_attempt(run, is_gone):
    if is_gone:
        run.lab.delete_project()
    folder = run.write({"best.txt": "90"})
    (folder / "best.txt").write_text("100")
    run.write({})
    shutil.rmtree(run.project, ignore_errors=True)
    assert (run.attempt("two")[0] / "best.txt").read_text() == "100"


def test_two_nodes_that_write_one_name_each_keep_their_version(run):
    run.lab.delete_project()
    run.write({"log.txt": "first"}, "one")
    run.write({"log.txt": "second"}, "two", is_new_attempt=False)
    assert run.kept("0*/log.txt") == ["first", "second"]
    assert (run.attempt("three")[0] / "log.txt").read_text() == "second"


def test_a_file_that_the_run_has_deleted_stays_deleted(run):
    folder, watcher = run.attempt()
    (folder / "best.txt").unlink()
    watcher.store()
    assert run.edits() == []
    run.lab.delete_project()
    assert not (run.attempt("two")[0] / "best.txt").exists()


def test_a_project_that_is_touched_or_deleted_under_the_run_has_no_output(run):
    folder, watcher = run.attempt()
    os.utime(folder / "best.txt", (0, 0))
    (folder / "toy.py").write_text("edited = True")
    (folder / "unrecorded.txt").write_text("the user's")
    watcher.store()
    run.lab.delete_project()
    watcher.store()
    assert run.stored.newest() == {}


def test_experiments_of_one_project_do_not_share_a_working_copy(run):
    run.lab.delete_project()
    run.write({"best.txt": "90"})
    run.last = replace(run.last, recording="another")
    assert (run.attempt()[0] / "best.txt").read_text() == "10"


def test_a_fork_gets_the_newest_output(run):
    run.write({"best.txt": "90"})
    run.write({"best.txt": "95"})
    forked = Blobs(Folder.at(run.lab.root / "fork/blobs"))
    run.stored.copy_to(forked)
    stored = StoredOutput(forked, run.last.recording, run.digest)
    stored.fetch("best.txt", stored.newest()["best.txt"], run.lab.root / "fetched")
    assert (run.lab.root / "fetched").read_text() == "95"


def test_a_resume_keeps_what_others_wrote_before_a_trial_replaces_it_and_names_the_output(run, caplog):
    run.write({"best.txt": "90"})
    (run.project / "conf/input.txt").write_text("edited")
    code = run.code()
    with code.active(), keeping_output(code):
        (run.project / "conf/input.txt").write_text("replaced")
    assert run.kept("displaced/*/conf/input.txt") == ["edited"]
    assert str(run.project / "best.txt") in caplog.text


def test_a_file_with_a_key_or_over_the_limit_is_output_without_a_copy(run, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef")
    monkeypatch.setattr("tune_resume._code.output.watcher.LARGEST_KEPT", 100)
    run.write({"best.txt": "9" * 101, "conf/input.txt": "key: 0123456789abcdef"})
    assert (run.edits(), run.kept("**/*.txt")) == ([], [])
    run.lab.delete_project()
    with keeping_output(run.code("two")):
        assert "lacks their last version:\n  best.txt\n  conf/input.txt" in caplog.text


def test_odd_names_and_links_do_not_keep_other_output_from_being_stored(run):
    run.lab.delete_project()
    folder, watcher = run.attempt()
    for name in ("c:x", os.fsdecode(b"\xff"), "model.txt"):
        (folder / name).write_text("trained")
    (folder / "data").symlink_to(run.lab.root)
    watcher.store()
    assert (run.attempt("two")[0] / "model.txt").read_text() == "trained"


def test_storing_a_database_does_not_cost_this_process_its_lock(run):
    run.lab.delete_project()
    folder, watcher = run.attempt()
    database = sqlite3.connect(folder / "scores.db", isolation_level=None)
    database.execute("create table scores (value)")
    database.execute("begin exclusive")
    watcher.store()
    rival = "import sqlite3; sqlite3.connect('scores.db', timeout=0).execute('begin exclusive')"
    assert b"locked" in subprocess.run([sys.executable, "-c", rival], cwd=folder, capture_output=True).stderr
    assert run.stored.newest()["scores.db"].state == "stored"
    database.close()


def test_output_that_was_moved_out_of_the_experiment_is_named_and_stops_nothing(run, caplog):
    run.lab.delete_project()
    run.write({"best.txt": "90", "model.txt": "trained"})
    next(run.lab.root.glob("exp/**/model.txt")).unlink()
    assert (run.attempt("two")[0] / "best.txt").read_text() == "90"
    assert "model.txt is gone" in caplog.text


@pytest.mark.lengthy
def test_output_goes_through_an_object_store(run):
    run.lab.delete_project()
    with s3.bucket() as bucket:
        blobs = Blobs(Folder.at(bucket.uri("exp/tune_resume/blobs"), bucket.filesystem))
        for digest in (run.digest, run.source.archive):
            blobs.add(run.blobs.get(digest, "the source"))
        blobs.save()
        run.blobs = blobs
        run.write({"out/model.txt": "first"})
        run.write({"out/model.txt": "trained"}, is_new_attempt=False)
        assert (run.attempt("two")[0] / "out/model.txt").read_text() == "trained"


def test_a_note_cannot_name_a_file_outside_the_project(run):
    run.stored.folder.write("000001-one.json", b'{"../x": {"state": "stored", "time_ns": 0}}')
    with pytest.raises(DamagedRecord, match="leads outside"):
        run.stored.newest()
