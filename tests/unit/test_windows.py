"""Windows's paths, processes and shell, tried with `ntpath` and with what that system does otherwise."""

import contextlib
import ntpath
import os
import subprocess
import sys
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pyarrow.fs
import pytest

from tune_resume._cli import resume
from tune_resume._code import project, tree
from tune_resume._code.project import ignores
from tune_resume._common import users_code, wording
from tune_resume._logs import files as history
from tune_resume._record.folder import Folder
from tune_resume._record.source import Source

WINDOWS = SimpleNamespace(path=ntpath, sep="\\")


def test_gits_answers_hold_in_subfolders_and_in_any_letter_case(monkeypatch):
    listed = {"--cached": ["Conf/base.yaml"], "--others": ["Conf/local.yaml", "Conf/runs/"]}
    monkeypatch.setattr(ignores, "os", WINDOWS)
    monkeypatch.setattr(ignores, "_list_files", lambda folder, option, *more: listed[option])
    rules = ignores.Ignores(ignores.Checkout.ask, ignores.Checkout.ask(r"C:\project"))

    assert rules.is_ignored(r"c:\project\conf\local.yaml", is_link=False)
    assert rules.is_ignored(r"C:\project\Conf\runs/", is_link=False)
    assert not rules.is_ignored(r"C:\project\Conf\base.yaml", is_link=False)
    assert rules.is_tracked(r"C:\project\Conf\base.yaml") and rules.is_tracked(r"C:\project\Conf/")


def test_patterns_hold_without_git(tmp_path, monkeypatch):
    (tmp_path / ".gitignore").write_bytes(b"conf/Local.yaml\r\n")
    monkeypatch.setattr(ignores, "os", WINDOWS)
    rules = ignores.Ignores(lambda folder: None).inside(str(tmp_path), {".gitignore"}, is_linked=False)

    assert rules.is_ignored(rf"{tmp_path}\Conf\local.YAML", is_link=False)
    assert not rules.is_ignored(rf"{tmp_path}\local.yaml", is_link=False)


@pytest.mark.parametrize("path", [r"c:\Project\DATA\table.txt", "C:/project/data/Table.txt"])
def test_a_recorded_file_is_known_in_any_spelling(path, monkeypatch):
    monkeypatch.setattr(tree, "os", WINDOWS)
    recorded = tree.Tree("", Source(r"C:\project", {"data/Table.txt": (0, "")}, {}, ""), None, at_origin=True)
    assert (recorded.name_of(path), recorded.is_in_origin(path)) == ("data/Table.txt", True)
    assert recorded.name_of(r"D:\project\data\Table.txt") is None


@pytest.mark.lengthy
def test_pythons_own_folders_on_the_import_path_are_no_part_of_the_project(tmp_path):
    for folder in ("python/DLLs", "project/.venv"):
        (tmp_path / folder).mkdir(parents=True)
    code = (
        f"import sys; from {users_code.__name__} import is_users\n"
        "sys.base_prefix, sys.prefix = 'python', 'project/.venv'\n"
        "print([path for path in sys.argv[1:] if is_users(path)])"
    )
    command = [sys.executable, "-c", code, "python", "python/DLLs", "project/.venv", "project"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == "['project']"


@pytest.mark.lengthy
def test_an_edited_script_that_runs_again_keeps_its_arguments_and_its_status():
    child = [sys.executable, "-c", "import sys; print(sys.argv[1:]); sys.exit(7)", 'two "words"']
    code = (
        "import os, sys; from tune_resume._code.recorded import _replace_process\n"
        "del os.execv; sys.platform = 'win32'; _replace_process(sys.argv[1:])"
    )
    ended = subprocess.run([sys.executable, "-c", code, *child], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout.strip()) == (7, str(['two "words"']))


def test_a_logs_size_is_not_taken_from_a_listing_that_lags(tmp_path, monkeypatch):
    (log := tmp_path / "result.json").write_text("a row")
    entry = SimpleNamespace(name=log.name, path=str(log), stat=lambda: SimpleNamespace(st_size=0))
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda folder: contextlib.nullcontext([entry]))
        assert history._new_marks(str(tmp_path), (log.name,), {})[log.name][0] == 5


def test_a_drive_is_one_drive_in_either_case(monkeypatch, caplog):
    monkeypatch.setattr(project, "os", WINDOWS)
    script, library = PureWindowsPath("c:/work/app"), PureWindowsPath("C:/work/lib")
    assert str(project._common_folder([script, library])) == r"c:\work"
    assert project._holds_any(script, [PureWindowsPath("C:/Work/app/main.py")])
    assert not caplog.text


def test_an_experiment_at_the_top_of_a_drive_has_that_top_as_its_storage_path():
    assert Folder(pyarrow.fs.LocalFileSystem(), "D:/exp").parent.root == "D:/"


def test_suggested_commands_are_quoted_for_the_shell_of_windows(monkeypatch):
    monkeypatch.setattr(wording, "sys", SimpleNamespace(platform="win32"))
    assert wording.quoted("C:/Users/Ann Lee/exp") == '"C:/Users/Ann Lee/exp"'
    assert wording.quoted(r"C:\results\exp") == r"C:\results\exp"


def test_a_module_can_be_given_as_the_shell_completes_its_file(monkeypatch):
    monkeypatch.setattr(resume, "PurePath", PureWindowsPath)
    assert resume._imported(r".\tune_resume\errors.py", "--import").__name__ == "tune_resume.errors"
