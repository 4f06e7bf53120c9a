"""Which values are secrets, and how references stand for them. Ray is not started."""

import base64
import dataclasses
import importlib.util
import json
import os
import pickle
import stat
import subprocess
import zipfile
import zlib
from pathlib import Path
from urllib.parse import quote

import fsspec
import pyarrow.fs
import pytest
from ray import cloudpickle

from tests.lab import PROJECTS
from tests.leaks import holders
from tests.synthetic import point, row, run, write
from tune_resume import fork
from tune_resume._code.withheld_modules import importable_in_place
from tune_resume._environment.withholding import credentials_of, files_with_keys, find_secrets
from tune_resume._experiment.reading import read_experiment
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._record.source import Reason, Source
from tune_resume._results import encoding as results
from tune_resume._search.descriptions import describe_space, differences
from tune_resume._secrets import finding, references
from tune_resume._secrets.files import entries_in
from tune_resume._secrets.recognition import Secrecy, secrecy_of

KEY, NEW = "zq7c1e09/b44d5a6f83e2d0", "a new and longer k3y " * 20
CAPTURE = "from capturing import capture\nanswer(capture())"


def secrets(**variables):
    known = references.Secrets()
    finding.add_found(known, finding.in_variables(variables, variables), lambda _: False, is_late=False)
    return known


def holding(key):
    return [
        key,
        {key: f"Bearer {key}"},
        f"https://me:{quote(key, safe='')}@127.0.0.1/".encode(),
        bytearray(key.encode()),
        eval(f"lambda: {key!r}"),
        pickle.dumps(["." * 70_000 + key, pickle.dumps(key)]),
    ]


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_key_in_any_string_of_a_pickle_is_replaced_by_the_new_one(protocol):
    hidden = secrets(API_KEY=KEY).hide(cloudpickle.dumps(holding(KEY), protocol))
    assert b"b44d5a6f" not in hidden
    if protocol > 2:  # which stores bytes as text, so that a pickle among them is none
        *plain, function, nested = pickle.loads(secrets(API_KEY=NEW).fill(hidden))
        text, innermost = pickle.loads(nested)
        assert plain == holding(NEW)[:4]
        assert (function(), text.lstrip("."), pickle.loads(innermost)) == (NEW, NEW, NEW)
    assert pickle.loads(secrets(API_KEY=KEY).fill(hidden))[:4] == holding(KEY)[:4]


def test_the_password_of_a_uri_is_hidden_where_code_has_taken_it_out():
    hidden = secrets(DATABASE_URL="pg://me:s3cr%40t-one@db/a").hide(pickle.dumps("s3cr@t-one"))
    assert b"s3cr" not in hidden
    assert pickle.loads(secrets(DATABASE_URL="pg://me:0ther-one@db/a").fill(hidden)) == "0ther-one"


def test_ordinary_values_and_chance_matches_are_left_alone():
    known = secrets(MODE="train", SORT_KEY="timestamp", DB_PASSWORD="password", SEED="123456", PIN="ab12cd")
    data = pickle.dumps({"train": "timestamp", "password": "123456", "digest": "77ab12cd99"})
    assert known.hide(data) is data
    assert known.hide(b"PIN ab12cd.") == b"PIN <tune_resume secret PIN>."


def test_a_withheld_value_that_names_the_experiment_is_no_secret(tmp_path, monkeypatch):
    variables = {"RUN_GROUP": "sweep_2026-03-01_10-00-00", "OTHER_GROUP": "other_2026-03-01_10-00-00"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    known = references.Secrets()
    blobs = Blobs(Folder.at(tmp_path / variables["RUN_GROUP"] / "tune_resume/blobs"))
    find_secrets(Attempt.of(driver_variables=dict.fromkeys(variables)), blobs, known)
    assert [known.occur_in(value.encode()) for value in variables.values()] == [False, True]


@pytest.mark.parametrize(
    ("name", "value", "secrecy"),
    [
        ("MODE", "train", "NONE"),
        ("ENV_ID", "HalfCheetah-v4", "NONE"),
        ("OBS_KEY", "observation", "NONE"),
        ("CREDENTIALS", __file__, "NONE"),
        ("MODEL", "bert-base-uncased", "PRIVATE"),
        ("DB_PASSWORD", "swordfish", "PRIVATE"),
        ("DB_PASSWORD", "hunter2", "KEY"),
        ("BROKER", KEY, "KEY"),
        ("HF_TOKEN", KEY, "CERTAIN"),
        ("DSN", "pg://me:hunter2@db/a", "CERTAIN"),
    ],
)
def test_a_value_is_judged_with_its_name(name, value, secrecy):
    assert secrecy_of(name, value) is Secrecy[secrecy]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", f"# ours\nEMPTY=\nexport A='{KEY}' # new\r\n"),
        ("secrets.yaml", f"broker:\n  key: {KEY}\n"),
        ("credentials.json", json.dumps({"a": [{"key": KEY}]})),
        ("credentials", f"[one]\nkey = other\n[two]\nkey = {KEY}\n"),
        (".netrc", f"machine db login me password {KEY}\n"),
        ("hf_token", f"{KEY}\n"),
        ("local.py", f"SETTINGS = dict(broker={KEY!r})\n"),
    ],
)
def test_values_are_read_from_each_kind_of_file(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert KEY in entries_in(tmp_path / name).values()


def test_a_key_may_change_in_its_file_and_a_setting_only_on_purpose(tmp_path):
    file, known = tmp_path / ".env", references.Secrets()
    file.write_text(f"API_KEY={KEY}\nMODEL=bert-base-uncased\n")
    finding.add_found(known, finding.in_file(file, is_secret=True), lambda _: False, is_late=False)
    assert finding.look_up(known.places, {"MODEL": "another"}, {}).values == known.values
    file.write_text("API_KEY=rotated\nMODEL=another\n")
    assert finding.look_up(known.places, {}, {}).values == {"API_KEY": "rotated"}
    assert finding.look_up(known.places, {}, {"MODEL": "another"}).values["MODEL"] == "another"
    assert KEY not in json.dumps(known.places)


def test_a_filesystems_credentials_are_found():
    class Own(fsspec.implementations.local.LocalFileSystem):
        pass

    own = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(Own(options={"account_key": KEY})))
    store = pyarrow.fs.S3FileSystem(access_key="me", secret_key=KEY, region="us-east-1")
    for filesystem in (own, store, pyarrow.fs.SubTreeFileSystem("bucket", store)):
        assert [each.value for each in credentials_of(Folder(filesystem, "a"))] == [KEY]
    assert credentials_of(Folder.at("/")) == []


def test_the_journal_has_references_and_a_resume_gets_the_result_with_the_new_key(tmp_path):
    result = {"url": f"https://db/?key={KEY}", "pair": (1, KEY), "config": {"key": KEY}}
    facts = [point("a", {"key": KEY}), row("a", 1, **result) | {"exact": results.exact_metrics(result)}]
    facts.append({"type": "failure", "trial": "a", "time": "", "text": f"401 for {KEY}"})
    write(tmp_path / "plain", facts)
    assert holders(tmp_path / "plain", KEY)
    with references.using(secrets(API_KEY=KEY)):
        write(tmp_path / "exp", facts)
    assert holders(tmp_path / "exp", KEY) == []
    with references.using(secrets(API_KEY=NEW)):
        again = results.reported(read_experiment(Folder.at(tmp_path / "exp")).trials["a"].last_row)
    assert (again["url"], again["pair"]) == (f"https://db/?key={NEW}", (1, NEW))


def test_a_space_with_another_key_is_the_same_space():
    stored = secrets(API_KEY=KEY).hide_texts(describe_space({"auth": [f"Bearer {KEY}", 1]}))
    assert differences(stored, describe_space({"auth": [f"Bearer {NEW}", 1]})) == []
    assert differences(stored, describe_space({"auth": [f"Bearer {NEW}", 2]}))


def test_a_fork_of_a_record_with_keys_has_none_and_doctor_names_those_that_it_needs(tmp_path, monkeypatch):
    folder, bucket_key = Folder.at(tmp_path / "exp"), "0nly-in-the-tuner"
    blobs, state = Record.new(folder).blobs, pickle.dumps({"session": KEY})
    store = pyarrow.fs.S3FileSystem(access_key="me", secret_key=bucket_key, region="us-east-1")
    tuner = {"storage_path": f"s3://me:{bucket_key}@b", "storage_filesystem": store, "failure_config": None}
    parts = {
        "tuner": blobs.add(pickle.dumps(pickle.dumps(tuner))),
        "trainable": blobs.add(pickle.dumps(["object", blobs.add(pickle.dumps(f"Bearer {KEY}"))])),
    }
    blobs.save()
    folder.write("a/checkpoint_000000/tune_resume_state.pkl", state)
    saved = point("a", step=1, files={"tune_resume_state.pkl": len(state)})
    saved["point"]["pickled_config"] = base64.b64encode(pickle.dumps(KEY)).decode()
    saved["checksums"] = {"tune_resume_state.pkl": zlib.crc32(state)}
    write(folder.root, [point("a"), row("a", 1, url=KEY), saved], parts=parts, driver_variables={"B": None})

    monkeypatch.setenv("B", KEY)
    gift = Path(fork(folder.root, tmp_path / "gift"))
    assert holders(gift, KEY) == holders(gift, bucket_key) == []
    assert json.loads(run("doctor", gift, "--json"))["plan"][0]["iteration"] == 1
    monkeypatch.delenv("B")
    findings = json.loads(run("doctor", gift, "--json", expect=1))["findings"]
    [problem] = [finding["text"] for finding in findings if finding["level"] == "problem"]
    assert problem.endswith("it is in the recorded trainable. Set the environment variable B.")


def test_a_file_that_holds_a_key_is_found_unless_it_publishes_it_or_it_is_a_placeholder(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("WANDB_API_KEY", "e" * 40)
    monkeypatch.setenv("BROKER_TOKEN", KEY)
    texts = {
        "given.py": f"KEY = '{'g' * 40}'",
        "set.sh": f"export K={'e' * 40}",
        "run.sh": f"BROKER_TOKEN={KEY} python launch.py",
        "login.txt": "anything",
        "demo.py": f"os.environ['BROKER_TOKEN'] = '{KEY}'",
        "plain.py": "test = setup_wandb(api_key_file='conf/login.txt')",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    found = files_with_keys([tmp_path / name for name in (*texts, "gone.py")], {}, ["g" * 40, "test"])
    assert {file.name for file in found} == {"given.py", "set.sh", "run.sh", "login.txt"}


@pytest.mark.lengthy
def test_pips_settings_and_an_ignored_module_with_a_key_are_withheld_and_a_version_is_not(lab):
    lab.write(".gitignore", "local.py\n_version.py\nsizes.py\n")
    lab.write("pip.conf", "[global]\nindex-url = https://me:t0ken4pip77aa91@127.0.0.1/simple\n")
    lab.write("requirements.txt", "-i https://me:t0ken4pip77aa91@127.0.0.1/other\n")
    lab.write("local.py", f"BROKER = {KEY!r}\n")
    lab.write("sizes.py", "BATCH, MODEL = 32, 'resnet50'\n")
    lab.write("_version.py", "version = '1.2+g0f3a9c41d7b2e855'\n")
    subprocess.run(["git", "init", "-q"], cwd=lab.project, check=True)
    job = lab.run("import _version, local, sizes\n" + CAPTURE)
    assert sorted(job.answer["files"]) == [".gitignore", "_version.py", "main.py", "sizes.py"]
    assert job.answer["left_out"] == {
        "local.py": "ignored by git, and the holder of a key",
        "pip.conf": "named like a secret",
        "requirements.txt": "the holder of a key",
    }
    assert "local.py is imported but ignored by git" in job.output


@pytest.mark.lengthy
def test_a_saved_registry_has_a_reference_and_is_loaded_with_the_new_key_or_refused(lab):
    saving = "import os, tune_resume\nr, key = tune_resume.ResumeRegistry(), os.environ['API_KEY']\n"
    lab.run(saving + "r.register_env('e', lambda _: key); r.save('../r.zip')", env={"API_KEY": KEY})
    with zipfile.ZipFile(lab.root / "r.zip") as archive:
        assert not any(KEY.encode() in archive.read(name) for name in archive.namelist())
    loading = """
        import os, pickle, driver, tune_resume
        said = driver.refusal(tune_resume.ResumeRegistry.load, "../r.zip")
        os.environ["API_KEY"] = "rotated"
        entries = tune_resume.ResumeRegistry.load("../r.zip")._registrations.entries
        answer([said, pickle.loads(entries["env", "e"])({})])
    """
    said, key = lab.run_elsewhere(loading).answer
    assert "Set the environment variable API_KEY" in said
    assert key == "rotated"


@pytest.mark.parametrize(
    ("mode", "folder_mode", "stored"), [(0o644, 0o755, 0o644), (0o640, 0o755, 0o640), (0o644, 0o700, 0o600)]
)
def test_blobs_are_no_more_readable_than_their_sources(tmp_path, mode, folder_mode, stored):
    module = tmp_path / "project/package/a.py"
    module.parent.mkdir(parents=True)
    module.touch()
    module.chmod(mode)
    module.parent.chmod(folder_mode)
    blobs = Blobs(Folder.at(tmp_path / "blobs"))
    source = Source.pack(tmp_path / "project", ["package/a.py"], {}, blobs)
    umask = os.umask(0o022)
    try:
        blobs.save()
    finally:
        os.umask(umask)
    assert stat.S_IMODE((tmp_path / "blobs" / source.archive).stat().st_mode) == stored


@pytest.mark.lengthy
def test_the_registry_in_a_pickled_callback_has_a_reference(lab):
    lab.write(".env", f"API_KEY={KEY}\n")
    job = lab.run(PROJECTS / "secrets/pickled_registry.py")
    is_in_pickle, key, refusal = job.answer
    assert (is_in_pickle, key) == (False, KEY)
    assert "the registry holds it. Set the environment variable API_KEY, or put" in refusal


def test_a_withheld_module_is_imported_from_its_place_and_doctor_refuses_once_it_is_gone(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "our_keys.py").write_text(f"KEY = {KEY!r}")
    (project / "trading.py").write_text("def train():\n    import our_keys\n")
    blobs = Record.new(Folder.at(tmp_path / "exp")).blobs
    source = Source.pack(project, ["trading.py"], {"trading": ["."]}, blobs)
    source = dataclasses.replace(source, left_out={"our_keys.py": Reason.IGNORED_KEY.value})
    trainable = blobs.add(b"\x80\x04\x8c\x07trading\x8c\x05train\x93.")
    blobs.save()
    write(tmp_path / "exp", [point("a")], source=lambda _: source, parts={"trainable": trainable})

    with importable_in_place([source]):
        assert importlib.util.find_spec("our_keys").origin == str(project / "our_keys.py")
    assert not importlib.util.find_spec("our_keys")
    run("doctor", tmp_path / "exp")
    (project / "our_keys.py").unlink()
    findings = json.loads(run("doctor", tmp_path / "exp", "--json", expect=1))["findings"]
    assert "our_keys.py, which is not recorded because it holds a key" in str(findings)
