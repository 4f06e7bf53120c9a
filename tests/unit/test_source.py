"""Which files are recorded, and how they are imported again. Ray is not started."""

import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.lab import PROJECTS
from tune_resume._code.importer import importing_from
from tune_resume._code.tree import Tree
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder, without_credentials
from tune_resume._record.paths import stays_inside
from tune_resume._record.source import Source
from tune_resume.errors import DamagedRecord

CAPTURE = "from capturing import capture\nanswer(capture())"


def capture(lab, files, program=CAPTURE, **options):
    """The names, the modules and the archive's hash that `program` would record."""
    for name, text in files.items():
        lab.write(name, text)
    source = lab.run(program, **options).answer
    return sorted(source["files"]), source["modules"], source["archive"]


def test_code_and_data_are_recorded_and_secrets_results_and_environments_are_not(lab):
    kept = [
        "later.py",
        "pkg/__init__.py",
        "pkg/table.csv",
        "settings.yaml",
        "local_settings.py",
        "secrets.py",
        "pkg/.gitignore",
        "pkg/keep.bin",
    ]
    left_out = [
        *(".env", ".env.local", "pkg/server.pem", "id_rsa", "credentials.json", ".aws/config", "train.log"),
        *(
            "env/pyvenv.cfg",
            "env/lib/x.py",
            "out/exp/tuner.pkl",
            "out/exp/t/result.json",
            "ray_results/a.txt",
        ),
        *("ignored/x.py", "pkg/big.bin", ".git/config"),
    ]
    files = dict.fromkeys(kept + left_out, "")
    files |= {
        ".gitignore": "\ufeffignored/\r\n*.bin\r\nlocal_settings.py\r\n!\r\n",
        "pkg/.gitignore": "!keep.bin",
    }
    recorded, modules, _ = capture(lab, files, "import local_settings\n" + CAPTURE)
    assert recorded == sorted([*kept, ".gitignore", "main.py"])
    assert modules.keys() == {"later", "pkg", "local_settings", "secrets", "main"}


def test_include_and_exclude_win(lab):
    files = {
        ".gitignore": "data/",
        "data/small.csv": "",
        "data/other.txt": "",
        "notes/a.md": "",
        "notes/b.py": "",
    }
    program = "from capturing import capture\n"
    program += "answer(capture(include=['data/*.csv'], exclude=['notes/', '.git*']))"
    recorded, *_ = capture(lab, files, program)
    assert recorded == ["data/small.csv", "main.py"]


def test_a_src_layout_pythonpath_and_an_editable_install_are_all_found(lab):
    site, far = lab.root / "site-packages", lab.root / "far"
    info = site / "plug-1.0.dist-info"
    for path, text in {
        far / "lib/shared.py": "",
        far / "lib/unrelated.csv": "",
        far / "plug/plug/__init__.py": "",
        far / "plug/plug/map.txt": "",
        site / "installed.py": "",
        info / "top_level.txt": "plug",
        info / "direct_url.json": json.dumps({"dir_info": {"editable": True}}),
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    program = PROJECTS / "source/editable_and_src.py"
    files = {"src/app/__init__.py": "", "src/json.py": ""}
    recorded, modules, _ = capture(lab, files, program, env={"PYTHONPATH": f"{far}/lib:{site}"})
    assert [name for name in recorded if name.startswith("far")] == [
        "far/lib/shared.py",
        "far/plug/plug/__init__.py",
        "far/plug/plug/map.txt",
    ]
    # src/json.py loses to the standard library here, so it must lose on workers too.
    assert modules == {
        "main": ["project"],
        "src": ["project"],
        "app": ["project/src"],
        "shared": ["far/lib"],
        "plug": ["far/plug"],
    }


def test_over_the_limit_the_largest_data_files_are_left_out_by_name(lab):
    files = {"huge.bin": "x" * 9000, "medium.bin": "x" * 2000, "code.py": "#" * 5000}
    recorded, *_ = capture(lab, files, "from capturing import capture\nanswer(capture(size_limit=8000))")
    assert recorded == ["code.py", "main.py", "medium.bin"]
    assert "huge.bin" in lab.jobs[-1].output.partition("ANSWER")[0]


def test_unchanged_source_has_the_same_hash(lab):
    first = capture(lab, {"a.py": "x = 1"})
    os.utime(lab.project / "a.py", (0, 0))
    assert capture(lab, {}) == first


@pytest.fixture
def record(lab, monkeypatch):
    monkeypatch.setenv("TUNE_RESUME_CACHE", str(lab.root / "cache"))
    blobs = Blobs(Folder.at(lab.root / "blobs"))

    def record(files, at_origin=True):
        for name, text in files.items():
            lab.write(name, text)
        digest = blobs.add(Source.pack(lab.project, list(files), {"toy": ["."]}, blobs).to_json())

        def unpacked():
            tree = Tree(digest, Source.read(digest, blobs), lambda: blobs, at_origin)
            tree.copy()
            return tree

        return unpacked

    return record


def test_recorded_modules_win_over_imported_ones_which_come_back_afterwards(lab, record, monkeypatch):
    tree = record({"toy/__init__.py": "", "toy/inner.py": "version = 'recorded'"})
    lab.write("toy/inner.py", "version = 'edited'")
    monkeypatch.syspath_prepend(lab.project)
    try:
        from toy import inner as edited

        with importing_from([tree()]):
            from toy import inner

            assert (inner.version, inner.__file__) == ("recorded", str(lab.project / "toy/inner.py"))
        assert sys.modules["toy.inner"] is edited
    finally:
        del sys.modules["toy"], sys.modules["toy.inner"]


def test_recorded_data_wins_and_unrecorded_data_is_still_found_through_file(lab, record):
    tree = record({"toy/__init__.py": "", "toy/table.txt": "recorded"}, at_origin=False)
    lab.write("toy/table.txt", "edited")
    lab.write("data/big.txt", "unrecorded")
    with importing_from([tree()]):
        import toy

    here = Path(toy.__file__).resolve().parent
    assert [(here / name).read_text() for name in ("table.txt", "../data/big.txt")] == [
        "recorded",
        "unrecorded",
    ]
    assert "toy" not in sys.modules


def test_the_cache_is_private_and_heals_when_it_is_touched(lab, record):
    tree = record({"toy.py": "x = 1"})
    (tree().copy() / "toy.py").write_text("x = 22")
    assert (tree().copy() / "toy.py").read_text() == "x = 1"
    assert (lab.root / "cache").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "name", ["../x", "/etc/x", "a/../../x", "C:x", "C:\\x", "..\\x", "\\\\host\\share\\x", ""]
)
def test_paths_that_leave_their_folder_on_any_system_are_refused(name):
    assert not stays_inside(name)
    index = {"origin": "", "files": {name: [0, ""]}, "modules": {}, "archive": "", "home": "."}
    with pytest.raises(DamagedRecord, match="leads outside"):
        Source.from_json(json.dumps(index).encode())


def test_an_archive_that_is_larger_than_its_index_says_is_refused(tmp_path):
    blobs, archive = Blobs(Folder.at(tmp_path)), io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("a.py", bytes(10**7))
    with pytest.raises(DamagedRecord, match="larger"):
        Source("", {"a.py": (10, "")}, {}, blobs.add(archive.getvalue())).unpack(blobs, tmp_path)
    assert not list(tmp_path.iterdir())


def test_uris_are_shown_without_credentials():
    assert without_credentials("s3://key:se/cret@bucket/exp?token=1") == "s3://bucket/exp"


def test_importing_the_package_imports_nothing_heavy():
    code = "import sys, tune_resume; print([m for m in ('ray', 'torch', 'gymnasium') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
