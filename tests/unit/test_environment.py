"""Which environment variables are stored. Ray is not started."""

import os
import sys
from types import SimpleNamespace

import pyarrow.fs
import pytest

from tests.lab import PROJECTS
from tune_resume._environment.variables import SourceText, applied, names_read, portable, set_by_script
from tune_resume._ray import job
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder
from tune_resume._run.recording.environment import ResumedEnvironment

SOURCE = b"""
os.environ["MODE"] = "fast"
os.environ["DEMO_TOKEN"] = "published"
user, data = "admin", os.environ.get("DATA_DIR")
print(os.getenv('CUDA_VISIBLE_DEVICES'), "hunter22")
"""


@pytest.mark.parametrize(
    ("name", "value", "is_stored"),
    [
        ("SCALE", "4", True),
        ("RATE", "-2.5e-3", True),
        ("TOKENIZERS_PARALLELISM", "False", True),
        ("MAX_TOKENS", "512", True),
        ("MODE", "fast", True),
        ("DEMO_TOKEN", "published", True),
        ("MODE", "slow", False),
        ("SERVICE", "hunter2", False),
        ("DATA_DIR", "/not/on/this/machine", False),
        ("DATA_DIR", os.path.dirname(__file__), True),
        ("DB_PASSWORD", "admin", False),
        ("DB_PASSWORD", "123456", False),
        ("ACCOUNT", "4111111111111111", False),
        ("MLFLOW_TRACKING_URI", "file:///data/mlruns", True),
        ("MLFLOW_TRACKING_URI", "postgresql://me:hunter2@127.0.0.1/runs", False),
    ],
)
def test_a_value_is_stored_only_where_that_discloses_nothing(name, value, is_stored):
    assert SourceText([SOURCE]).storable({name: value}) == {name: value if is_stored else None}


def test_the_machines_variables_and_the_caches_of_libraries_are_not_recorded():
    variables = dict.fromkeys(
        ["CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID", "https_proxy", "TUNE_RESULT_BUFFER_LENGTH"], "1"
    )
    assert portable(variables) == {"TUNE_RESULT_BUFFER_LENGTH": "1"}
    assert SourceText([SOURCE]).storable({"SOME_CACHE_DIR": "/tmp/x"}) == {}
    assert SourceText([SOURCE]).names_used() == {"MODE", "DEMO_TOKEN", "DATA_DIR"}


def test_the_audio_driver_is_recorded_only_if_the_user_chose_it_and_not_gymnasium():
    assert portable({"SDL_AUDIODRIVER": "dsp"}) == {}
    assert portable({"SDL_AUDIODRIVER": "dummy"}) == {"SDL_AUDIODRIVER": "dummy"}


def test_the_backend_that_jupyter_sets_is_not_recorded():
    assert portable({"MPLBACKEND": "module://matplotlib_inline.backend_inline"}) == {}
    assert portable({"MPLBACKEND": "Agg"}) == {"MPLBACKEND": "Agg"}


@pytest.mark.parametrize(
    ("executable", "unrecorded"),
    [("/opt/bin/uv run --python 3.11.7 python", []), ("python -X dev", ["py_executable"])],
)
def test_the_executable_that_ray_sets_under_uv_run_is_no_obstacle(monkeypatch, executable, unrecorded):
    monkeypatch.setenv("UV_RUN_RECURSION_DEPTH", "1")
    monkeypatch.setattr(job, "_runtime_env", lambda: {"py_executable": executable})
    assert job.unrecorded_settings() == unrecorded


def test_a_name_counts_as_read_however_it_reaches_the_environment():
    helper = b"def setting(name): return os.environ[name]"
    assert names_read([helper, b"setting('SCALE'), 'HOME'"], {"LEVEL", "x"}) == {"SCALE", "LEVEL"}
    assert names_read([b"print('SCALE')"], {"LEVEL"}) == set()


def test_on_windows_the_scripts_variables_are_told_by_pythons_first_copy_in_any_letter_case(monkeypatch):
    with monkeypatch.context() as windows:
        windows.setitem(sys.modules, "nt", SimpleNamespace(environ={**os.environ, "Kept": "1"}))
        windows.setenv("KEPT", "1")
        windows.setenv("NEW", "1")
        new = {name for name in set_by_script() if name.isupper()}
        used = SourceText([b"os.getenv('Scale')"]).names_used()
    assert (new, used) == ({"NEW"}, {"SCALE"})


def test_what_the_script_set_is_told_from_what_it_inherited(lab):
    program = PROJECTS / "environment/set_by_script.py"
    assert lab.run(program, env={"KEPT": "1", "CHANGED": "1"}).answer == {"NEW": "1", "CHANGED": "2"}


def test_applied_variables_are_put_back(monkeypatch):
    monkeypatch.setenv("GONE", "1")
    with applied({"GONE": None, "ADDED": "2"}):
        assert (os.getenv("GONE"), os.getenv("ADDED")) == (None, "2")
    assert (os.getenv("GONE"), os.getenv("ADDED")) == ("1", None)


def test_the_recorded_value_wins_over_the_shells_unless_the_user_lists_it_or_its_path_is_gone(
    monkeypatch, tmp_path
):
    recorded = {"SCALE": "3", "LEVEL": "1", "DATA": str(tmp_path / "gone"), "OUT": str(tmp_path)}
    last = Attempt.of(driver_variables=recorded, worker_variables=recorded, absent_variables=["EXTRA"])
    shell = {"SCALE": "5", "LEVEL": "2", "DATA": str(tmp_path), "OUT": "/", "EXTRA": "1"}
    for name, value in (shell | {"TUNE_RESUME_CHANGED": "LEVEL, OTHER"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("tune_resume._environment.variables.at_start", os.environ.copy)
    surroundings = ResumedEnvironment(last)
    assert surroundings.for_workers() == recorded | {"LEVEL": "2", "DATA": str(tmp_path)}
    assert surroundings.unset_in_workers() == ("EXTRA",)
    assert "also set TUNE_RESUME_CHANGED=SCALE." in " ".join(surroundings.notes())


def test_a_part_of_the_experiments_path_is_stored():
    store = pyarrow.fs.SubTreeFileSystem("/", pyarrow.fs.LocalFileSystem())
    text = SourceText.of([], Blobs(Folder(store, "bucket/runs/exp/tune_resume/blobs")))
    variables = {
        "A": "bucket/runs",
        "B": "gs://bucket/runs/",
        "C": "s3://me:pw@bucket/runs",
        "D": "s3://other",
    }
    assert text.storable(variables) == variables | {"C": None, "D": None}
