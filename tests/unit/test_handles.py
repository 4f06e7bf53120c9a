"""`lazy` and `artifact` outside an experiment."""

import copy
import os
import pickle
import threading
from pathlib import Path
from unittest import mock

import pytest

from tests.lab import PROJECTS
from tune_resume import DamagedRecord, ResumeError, artifact, lazy
from tune_resume._code import artifacts
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder


def test_a_lazy_object_is_built_once_per_process_and_never_pickled():
    handle = lazy(threading.Lock)
    assert handle.get() is pickle.loads(pickle.dumps(handle)).get() is copy.deepcopy(handle).get()
    assert lazy(threading.Lock).get() is not handle.get()


def test_an_artifact_arrives_at_a_lazy_function_as_a_path(tmp_path):
    (tmp_path / "w.txt").write_text("weights")
    handle = artifact(tmp_path / "w.txt")
    assert lazy(dict, one=handle, many=[handle]).get() == {
        "one": str(tmp_path / "w.txt"),
        "many": [str(tmp_path / "w.txt")],
    }


def test_mistakes_are_explained(tmp_path):
    with pytest.raises(ResumeError, match="found nothing at"):
        artifact(tmp_path / "absent")
    with pytest.raises(ResumeError, match="Pass the function"):
        lazy(3)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_RESUME_CACHE", str(tmp_path / "cache"))
    (tmp_path / "model/inner").mkdir(parents=True)
    (tmp_path / "model/inner/w.bin").write_bytes(os.urandom(20 << 20))
    handle, blobs = artifact(tmp_path / "model"), Blobs(Folder.at(tmp_path / "blobs"))
    artifacts.store(handle.digest, blobs)
    blobs.save()
    (tmp_path / "model").rename(tmp_path / "moved")
    with artifacts.supplied([handle.digest], lambda: blobs):
        yield handle


def test_a_stored_folder_is_streamed_back_after_the_original_is_gone(stored, tmp_path):
    assert (stored / "inner/w.bin").read_bytes() == (tmp_path / "moved/inner/w.bin").read_bytes()
    assert Path(stored).name == "model"


def test_a_damaged_artifact_is_refused(stored, tmp_path):
    with max((tmp_path / "blobs").iterdir(), key=os.path.getsize).open("r+b") as blob:
        blob.write(b"damage")
    with pytest.raises(DamagedRecord, match=r"model/inner/w\.bin"):
        os.fspath(stored)


def import_splits(root):
    module = {"__name__": "splits"}
    with mock.patch.dict(os.environ, SPLITS=str(root)):
        exec((PROJECTS / "handles/splits.py").read_text(), module)
    return [Path(module[name]).read_text() for name in ("TRAIN", "TEST", "AGAIN")]


@pytest.fixture
def splits(tmp_path, monkeypatch):
    """A module's three artifacts with one file name, stored. Two of them have the same content."""
    monkeypatch.setenv("TUNE_RESUME_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(artifacts, "places", {})
    for split, text in {"train": "a", "test": "b", "again": "a"}.items():
        (tmp_path / "old" / split).mkdir(parents=True)
        (tmp_path / "old" / split / "data.txt").write_text(text)
    import_splits(tmp_path / "old")
    places, blobs = dict(artifacts.places), Blobs(Folder.at(tmp_path / "blobs"))
    for digest in places.values():
        artifacts.store(digest, blobs)
    (tmp_path / "old").rename(tmp_path / "moved")
    (tmp_path / "moved/train/data.txt").write_text("new")
    return places, blobs


@pytest.mark.parametrize(
    ("root", "is_same_code", "texts"),
    [
        ("old", True, "a b a"),
        ("elsewhere", True, "a b a"),
        ("moved", True, "a b a"),
        ("moved", False, "new b a"),
    ],
)
def test_artifacts_with_one_file_name_keep_their_own_content(tmp_path, splits, root, is_same_code, texts):
    places, blobs = splits
    with artifacts.supplied(list(places.values()), lambda: blobs, places, is_same_code):
        assert import_splits(tmp_path / root) == texts.split()


def test_a_record_that_has_only_the_file_name_does_not_confuse_them_in_silence(tmp_path, splits):
    places, blobs = splits
    by_name = {"splits:data.txt": next(iter(places.values()))}
    with (
        artifacts.supplied(list(by_name.values()), lambda: blobs, by_name),
        pytest.raises(ResumeError, match="several artifacts named"),
    ):
        import_splits(tmp_path / "old")
