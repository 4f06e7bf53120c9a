"""Nothing on a disk is deleted before what replaces it has been flushed."""

import contextlib
import errno
import os
from pathlib import Path

import pytest

from tests.synthetic import add_json, point, row, write
from tune_resume._checkpoints.state_files import Manifest, write_manifest
from tune_resume._ray import trials
from tune_resume._record import journal as journal_module
from tune_resume._record.attempt import Attempt
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record
from tune_resume._run.checkpoints import CheckpointRetention


@pytest.fixture
def flushed_at_deletion(monkeypatch):
    """For each folder that is deleted, the paths that had been flushed by then."""
    flushed, found, delete_tree = set(), {}, Folder.delete_tree

    def note_and_delete(folder):
        found[folder.name] = set(flushed)
        delete_tree(folder)

    monkeypatch.setattr(os, "fsync", lambda file: flushed.add(Path(f"/proc/self/fd/{file}").resolve()))
    monkeypatch.setattr(Folder, "delete_tree", note_and_delete)
    return found


def journal_in(path):
    record = Record.read(Folder.at(write(path, [point("a")])))
    record.add(Attempt(2, first_entry=2))
    return JournalWriter(record, 0, lambda: True), record


def replace_checkpoint(path, journal, keeper, index):
    folder = Folder.at(path / "a")
    folder.write(f"checkpoint_{index:06d}/learner/state.pkl", b"weights")
    folder.write(f"tune_resume_pieces/{index:06d}-digest", b"buffer")
    keeper._hold(folder.filesystem, folder.path(f"checkpoint_{index - 1:06d}"))
    add_json(journal, point("a", step=index + 1))
    journal.commit()
    keeper.delete_outdated(journal)


def test_a_checkpoint_its_pieces_and_the_record_are_flushed_before_an_older_one_goes(
    tmp_path, flushed_at_deletion
):
    journal, record = journal_in(tmp_path)
    keeper = CheckpointRetention(record.folder, Attempt(), kv=None)
    for index in (1, 2, 3):
        record.blobs.add(b"data %d" % index)
        replace_checkpoint(tmp_path, journal, keeper, index)
        needed = {tmp_path, *tmp_path.rglob("*")} - set(tmp_path.glob("tune_resume/*/summaries/**/*"))
        assert needed <= flushed_at_deletion[f"checkpoint_{index - 1:06d}"]
    assert [path.name for path in tmp_path.glob("a/checkpoint_*")] == ["checkpoint_000003"]


def test_the_last_whole_checkpoint_stays_until_a_later_one_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(CheckpointRetention, "can_save", lambda *_: True)
    monkeypatch.setattr(trials, "registering", lambda *_: contextlib.nullcontext())
    monkeypatch.setattr(trials, "folder_of", lambda _: "a")
    journal, record = journal_in(tmp_path)
    keeper = CheckpointRetention(record.folder, Attempt(), kv=None)
    kept = []
    for index, is_partial in enumerate([False, True, True, False], 1):
        checkpoint = tmp_path / f"a/checkpoint_{index:06d}"
        checkpoint.mkdir(parents=True)
        write_manifest(checkpoint, Manifest(is_partial=is_partial))
        with keeper.registering(None):
            replace_checkpoint(tmp_path, journal, keeper, index)
        kept.append(sorted(int(path.name[-1]) for path in tmp_path.glob("a/checkpoint_*")))
    assert kept == [[1], [1, 2], [1, 3], [4]]


def test_a_pack_is_flushed_before_its_loose_entries_go(tmp_path, flushed_at_deletion, monkeypatch):
    monkeypatch.setattr(journal_module, "PACK_ENTRIES", 2)
    journal, _ = journal_in(tmp_path)
    for step in (1, 2):
        add_json(journal, row("a", step))
        journal.commit()
    journal.close()
    [pack] = tmp_path.rglob("000002-*.pack")
    assert {pack, pack.parent} <= flushed_at_deletion["000002-000000002"]


@pytest.mark.parametrize(("code", "kept"), [(errno.EIO, 2), (errno.EINVAL, 1)])
def test_the_older_checkpoint_stays_if_the_disk_fails_but_not_if_it_cannot_flush(
    tmp_path, monkeypatch, code, kept
):
    def fail(file):
        raise OSError(code, os.strerror(code))

    journal, record = journal_in(tmp_path)
    keeper = CheckpointRetention(record.folder, Attempt(), kv=None)
    replace_checkpoint(tmp_path, journal, keeper, 1)
    monkeypatch.setattr(os, "fsync", fail)
    replace_checkpoint(tmp_path, journal, keeper, 2)
    assert len(list(tmp_path.glob("a/checkpoint_*"))) == kept
