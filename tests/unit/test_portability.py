"""What differs on Windows and macOS, tried by taking away what those systems lack."""

import itertools
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pyarrow.fs
import pytest

from tests.lab import PROJECTS
from tune_resume._ray.trials import relative_path
from tune_resume._record.folder import Folder
from tune_resume._record.paths import stays_inside


def test_signals_leases_and_the_cache_need_no_sigusr1_user_ids_or_proc(lab):
    was_stopped, refusal, cached = lab.run(PROJECTS / "portability/without_posix.py").answer
    assert was_stopped
    assert "is already running in process" in refusal
    assert cached == "kept"


@pytest.mark.parametrize("form", [str, PureWindowsPath.as_posix])
def test_the_journal_names_a_windows_checkpoint_with_forward_slashes(form):
    path = PureWindowsPath("C:/Users/me/ray_results/exp/trial_0/checkpoint_000003")
    assert relative_path(SimpleNamespace(path=form(path))) == "trial_0/checkpoint_000003"


@pytest.mark.parametrize(
    "path", [r"C:\results\exp", "C:/results/exp", "C://results/exp", r"\\server\share\exp"]
)
def test_a_drive_letter_is_not_taken_for_a_uri_scheme(path):
    assert isinstance(Folder.at(path).filesystem, pyarrow.fs.LocalFileSystem)


def test_names_are_judged_as_windows_reads_them():
    for name in map("".join, itertools.product(["", "C", "C:", ".", "..", "/", "\\"], repeat=5)):
        path = PureWindowsPath(name)
        is_below = bool(path.parts) and not path.anchor and ".." not in path.parts
        assert stays_inside(name) == is_below, name


@pytest.mark.parametrize(
    "name", [r"..\up.py", r"a\..\..\up.py", r"C:\x.py", "C:x.py", r"\x.py", r"\\host\share\x.py"]
)
def test_a_recorded_name_cannot_leave_its_folder_in_windows_spelling(name):
    assert not stays_inside(name)
