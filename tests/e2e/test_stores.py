"""Azure Blob Storage against Azurite, and the filesystems of fsspec: s3fs against moto, and adlfs."""

import hashlib
import os
import time
import tracemalloc

import pyarrow.fs
import pytest

from tests import azure, s3, stores
from tests.synthetic import point, row, write
from tune_resume import ExperimentInUse
from tune_resume._experiment.reading import read_experiment
from tune_resume._record import lease
from tune_resume._record.folder import Folder

pytestmark = pytest.mark.stores


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with s3.bucket() as bucket, azure.container(tmp_path_factory.mktemp("azurite")) as container:
        yield bucket, container


class Store:
    """The user's filesystem, and `other`, through which another machine would reach the same files."""

    def __init__(self, kind, bucket, container):
        s3fs = {
            "key": "testing",
            "secret": "s3-secret",
            "client_kwargs": {"endpoint_url": f"http://{bucket.endpoint}", "region_name": "us-east-1"},
        }
        self.kind, self.other = kind, bucket.filesystem if kind == "s3" else container.filesystem
        self.options = {
            "s3": s3fs,
            "az": {"connection_string": container.connection_string},
            "AzureFileSystem": container.options,
        }[kind]
        self.filesystem = self.other
        if kind != "AzureFileSystem":
            import fsspec

            self.fsspec = fsspec.filesystem(kind, **self.options)
            self.filesystem = wrapped(self.fsspec)


def wrapped(filesystem):
    return pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(filesystem))


@pytest.fixture(params=["AzureFileSystem", "az", "s3"])
def store(request, servers):
    return Store(request.param, *servers)


through_fsspec = pytest.mark.parametrize("store", ["az", "s3"], indirect=True)


@pytest.mark.parametrize(
    "store", [pytest.param("AzureFileSystem", marks=pytest.mark.promise), "az", "s3"], indirect=True
)
def test_a_killed_experiment_resumes_and_rewinds_without_moving_a_checkpoint(lab, store):
    stores.use_store(lab, store.kind, store.options)
    stores.kill_with_a_stale_checkpoint(lab)
    before = stores.copy_of(lab, store.other, "before")
    job = stores.resume_and_rewind(lab)
    stores.assert_nothing_is_mixed_or_lost(lab, job, before, store.other)
    assert "Traceback" not in job.output and "Cannot " not in job.output


def test_a_file_is_set_aside_and_nothing_is_overwritten(store, tmp_path):
    folder = Folder.at(f"bucket/{tmp_path.name}", store.filesystem)
    for content in (b"first", b""):
        folder.write("t/result.json", content)
        folder.move("t/result.json", folder / "aside")
    assert Folder(store.other, folder.root).sizes() == {"aside/t/result.json": 5, "aside/t/result.json.2": 0}


@pytest.mark.parametrize("store", ["AzureFileSystem"], indirect=True)
def test_a_large_log_is_streamed_where_there_is_no_move(store, tmp_path):
    folder, data = Folder.at(f"bucket/{tmp_path.name}", store.filesystem), os.urandom(80 << 20)
    folder.write("result.json", data)
    tracemalloc.start()
    folder.move("result.json", folder / "aside")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert folder.sizes() == {"aside/result.json": len(data)} and peak < len(data) / 3
    assert hashlib.sha256(folder.read("aside/result.json")).digest() == hashlib.sha256(data).digest()


@through_fsspec
@pytest.mark.parametrize("layer", ["none", "SubTreeFileSystem", "DirFileSystem"])
def test_what_another_machine_writes_is_seen_at_once(store, tmp_path, layer):
    from fsspec.implementations.dirfs import DirFileSystem

    theirs = Folder(store.other, f"bucket/{tmp_path.name}")
    ours = {
        "none": Folder(store.filesystem, theirs.root),
        "SubTreeFileSystem": Folder(pyarrow.fs.SubTreeFileSystem("bucket", store.filesystem), theirs.name),
        "DirFileSystem": Folder(wrapped(DirFileSystem("bucket", store.fsspec)), theirs.name),
    }[layer]

    def cache_a_listing():
        store.fsspec.invalidate_cache()
        store.fsspec.ls(theirs.root)

    theirs.write("lease.json", b"short")
    cache_a_listing()
    theirs.write("lease.json", b"much longer")
    assert ours.read("lease.json") == b"much longer"
    cache_a_listing()
    theirs.write("1.log", b"1")
    assert ours.names() == ["1.log", "lease.json"]
    cache_a_listing()
    theirs.write("2.log", b"22")
    assert ours.exists("2.log")
    cache_a_listing()
    theirs.delete("lease.json")
    assert ours.sizes() == {"1.log": 1, "2.log": 2}
    assert store.fsspec.dircache.use_listings_cache


@through_fsspec
def test_the_journal_is_read_as_it_is_now(store, tmp_path):
    root = f"bucket/{tmp_path.name}"
    for step in (1, 2):
        write(tmp_path, [point("a"), row("a", step)])
        pyarrow.fs.copy_files(str(tmp_path), root, destination_filesystem=store.other, use_threads=False)
        assert read_experiment(Folder.at(root, store.filesystem)).trials["a"].iteration == step


def test_a_driver_on_another_machine_is_seen_to_be_alive(store, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_S", 0.5)
    monkeypatch.setattr(lease.Holder, "is_here", False)
    ours = Folder.at(f"bucket/{tmp_path.name}", store.filesystem)
    Folder(store.other, ours.root).write("tune_resume/manifest.json", b"{}")
    assert (ours / "tune_resume").names() == ["manifest.json"]  # a listing without the lease
    theirs, began = lease.Lease(Folder(store.other, ours.root)), time.monotonic()
    try:
        with pytest.raises(ExperimentInUse, match="already running"):
            lease.Lease(ours)
    finally:
        theirs.release()
    assert time.monotonic() - began < lease.EXPIRY_S / 2


def test_a_file_that_is_replaced_while_it_is_opened_is_read_again(store, tmp_path, monkeypatch):
    ours = Folder.at(f"bucket/{tmp_path.name}", store.filesystem)
    theirs, real_open, replacements = Folder(store.other, ours.root), Folder.open, [b""]
    theirs.write("lease.json", b"a heartbeat")

    def open_and_replace(folder, name):
        stream = real_open(folder, name)
        if replacements:
            theirs.write(name, replacements.pop())  # as Azure does first, in every write
        return stream

    monkeypatch.setattr(Folder, "open", open_and_replace)
    assert ours.read("lease.json") == b""


@through_fsspec
@pytest.mark.parametrize("spelling", ["{path}", "{path}/", "{kind}://{path}"])
def test_names_are_whole_however_the_path_is_spelt(store, tmp_path, spelling):
    theirs = Folder(store.other, f"bucket/{tmp_path.name}")
    store.other.create_dir(theirs.path("trial/checkpoint_000000"))  # an empty object stands for each folder
    theirs.write("trial/checkpoint_000000/state", b"123")
    text = spelling.format(path=theirs.root, kind=store.kind)
    for folder in (Folder.at(text, store.filesystem), Folder(store.filesystem, text)):
        assert (folder.names(), folder.sizes()) == (["trial"], {"trial/checkpoint_000000/state": 3})
    assert Folder.at(text, store.filesystem).root == theirs.root


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_the_hint_for_s3fs_is_a_uri_that_opens_the_same_folder(store, servers, tmp_path, monkeypatch):
    for name, value in servers[0].env.items():
        monkeypatch.setenv(name, value)
    folder = Folder.at(f"bucket/{tmp_path.name}", store.filesystem)
    folder.write("file", b"1")
    assert "endpoint_override=127.0.0.1" in str(folder) and "s3-secret" not in str(folder)
    assert Folder.at(str(folder)).sizes() == {"file": 1}


@through_fsspec
def test_the_hint_is_that_of_pyarrows_own_filesystem_and_can_be_given_with_the_users(store):
    folder = Folder.at("bucket/my runs/exp", store.filesystem)
    assert str(folder) == str(Folder(store.other, folder.root))
    assert Folder.at(str(folder), store.filesystem) == folder
