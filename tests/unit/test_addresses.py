"""The path in a message opens the same folder when it is pasted, and has no credentials."""

import json
import shlex

import fsspec
import pyarrow.fs
import pytest

from tests import s3
from tests.counting import contents
from tests.synthetic import point, row, run, write
from tests.unit.test_forks import record
from tune_resume._record.addresses import options_of
from tune_resume._record.folder import Folder

HOST = "127.0.0.1:9"  # these filesystems are only made, and never asked for anything
S3 = {"access_key": "me", "secret_key": "hunter2", "session_token": "hunter2", "region": "eu-west-1"}
AZURE = {"account_name": "team", "account_key": "hunter2="}
EMULATED = {"blob_storage_authority": HOST, "dfs_storage_authority": HOST}
EMULATED |= {"blob_storage_scheme": "http", "dfs_storage_scheme": "http"}
PLACE = ("account_name", "anonymous", "region", *EMULATED)


@pytest.mark.parametrize("root", ["bucket/runs/exp", "bucket/my runs/lr=0.1,50%?#é"])
@pytest.mark.parametrize(
    ("kind", "options", "shown"),
    [
        ("S3", S3 | {"endpoint_override": HOST, "scheme": "http"}, f"?endpoint_override={HOST}&scheme=http&"),
        ("S3", S3 | {"endpoint_override": f"http://me:hunter2@{HOST}/"}, f"={HOST}&scheme=http&"),
        ("S3", S3 | {"endpoint_override": HOST}, f"?endpoint_override={HOST}&region=eu-west-1"),
        ("Gcs", {"anonymous": True, "endpoint_override": HOST}, f"?endpoint_override={HOST}"),
        ("Azure", AZURE, "abfs://team.blob.core.windows.net/bucket/"),
        ("Azure", {"account_name": "team", "sas_token": "?sig=hunter2", **EMULATED}, "&enable_tls=false"),
    ],
)
def test_an_address_opens_the_same_place(kind, options, shown, root):
    if not hasattr(pyarrow.fs, f"{kind}FileSystem"):
        pytest.skip("this pyarrow lacks it")
    folder = Folder(getattr(pyarrow.fs, f"{kind}FileSystem")(**options), root)

    pasted = Folder.at(str(folder))

    assert shown in str(folder) and "hunter2" not in str(folder)
    assert (pasted.root, str(pasted)) == (root, str(folder)) and folder.as_arguments == repr(str(folder))
    given, opened = options_of(folder.filesystem), options_of(pasted.filesystem)
    assert [opened.get(name) for name in PLACE] == [given.get(name) for name in PLACE]
    assert Folder.at(str(folder), folder.filesystem) == folder


def test_aws_itself_needs_no_query_and_a_subtree_is_spelt_out():
    filesystem = pyarrow.fs.S3FileSystem(**S3)
    assert str(Folder(filesystem, "bucket/exp")) == "s3://bucket/exp"
    assert str(Folder.at("s3://me:hunter2@bucket/exp", filesystem)) == "s3://bucket/exp"
    assert (
        str(Folder(pyarrow.fs.SubTreeFileSystem("bucket/runs", filesystem), "exp")) == "s3://bucket/runs/exp"
    )


def test_a_hint_asks_for_a_filesystem_that_no_uri_describes():
    filesystem = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(fsspec.filesystem("memory")))
    assert Folder.at("runs/exp", filesystem).as_arguments == "'runs/exp', storage_filesystem=..."


@pytest.mark.parametrize("path", ["exp", "./exp", "file://{}/exp"])
def test_names_are_whole_where_fsspec_spells_the_folder_in_its_own_way(tmp_path, monkeypatch, path):
    Folder.at(tmp_path).write("exp/trial/state", b"123")
    monkeypatch.chdir(tmp_path)
    filesystem = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(fsspec.filesystem("file")))
    folder = Folder.at(path.format(tmp_path), filesystem)
    assert (folder.names(), folder.sizes()) == (["trial"], {"trial/state": 3})


@pytest.mark.lengthy
def test_the_commands_hints_work_in_a_shell_and_a_fork_records_no_credentials(tmp_path):
    original = record(tmp_path / "exp")
    write(original, [point("c"), row("c", 1)], total_trials=3)
    with s3.bucket() as bucket:
        name = f"{tmp_path.name}/my%20exp"
        with_secret = bucket.uri(name).replace("://", "://testing:s3-secret@")
        forked = run("fork", original, with_secret, "--trial", "b")
        *command, uri = shlex.split(forked.partition("Next: ")[2])
        assert command == ["tune-resume", "resume"] and f"'{uri}'" in forked
        assert json.loads(run("doctor", uri, "--json", **bucket.env))["verdict"] == "resumes"

        inside = run("doctor", with_secret.replace("?", "/b?"), expect=2)
        again = run("fork", with_secret, tmp_path / "again")

    assert f"Pass {uri}" in inside and f"a fork of '{uri}'" in again
    assert "s3-secret" not in forked + inside + again
    assert not any(b"s3-secret" in data for data in contents(tmp_path / "again").values())
