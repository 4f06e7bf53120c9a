"""Which files belong to the project. Ray is not started."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.lab import PROJECTS
from tests.synthetic import point, run, write
from tune_resume._code.project import selection
from tune_resume._code.project.selection import Depth, Selection
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder
from tune_resume._record.source import Source
from tune_resume._secrets.recognition import is_secret_file

PROGRAMS = PROJECTS / "selection"


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def git(root, *arguments):
    return subprocess.run(["git", *arguments], cwd=root, check=True, capture_output=True, text=True).stdout


def select(root, include=(), exclude=()):
    """The names that are taken, and the reason for each that is not."""
    chooser = Selection(include, exclude)
    files = chooser.under(root, Depth.EVERYTHING) | chooser.around(root)
    left_out = {
        os.path.relpath(path, root): why.value for path, why in chooser.left_out.items() if path not in files
    }
    return sorted(os.path.relpath(path, root) for path in files), left_out


def test_what_git_tracks_is_recorded_though_it_is_ignored_or_looks_like_a_by_product(tmp_path):
    tracked = ["weights.csv", "data/keep.bin", "golden.log", ".settings/a.yaml"]
    make(
        tmp_path,
        "main.py",
        *tracked,
        "other.csv",
        "data/big.bin",
        "run.log",
        ".settings/b.yaml",
        "new/a.txt",
        "new/b.csv",
    )
    (tmp_path / ".gitignore").write_text("*.csv\ndata/\n")
    git(tmp_path, "init")
    git(tmp_path, "add", "-f", *tracked)

    taken, left_out = select(tmp_path)

    assert taken == sorted([".gitignore", "main.py", "new/a.txt", *tracked])
    assert (left_out["new/b.csv"], left_out["run.log"]) == ("ignored by git", "a by-product")


def test_gits_own_settings_and_those_of_a_nested_checkout_count(tmp_path):
    make(tmp_path, "p/main.py", "p/mine.tmp", "p/lib/a.tmp", "p/lib/b.out")
    (tmp_path / "ignore").write_text("*.tmp")
    (tmp_path / "p/lib/.gitignore").write_text("*.out")
    git(tmp_path / "p", "init")
    git(tmp_path / "p", "config", "core.excludesFile", str(tmp_path / "ignore"))
    git(tmp_path / "p/lib", "init")

    assert select(tmp_path / "p")[0] == ["lib/.gitignore", "lib/a.tmp", "main.py"]


def test_a_script_in_a_subfolder_brings_the_tracked_files_of_its_checkout(tmp_path):
    make(tmp_path, "scripts/train.py", "configs/base.yaml", "configs/draft.yaml", "server.pem")
    git(tmp_path, "init")
    git(tmp_path, "add", "configs/base.yaml", "server.pem")

    taken, left_out = select(tmp_path / "scripts")

    assert taken == ["../configs/base.yaml", "train.py"]
    assert left_out["../configs/draft.yaml"] == "outside the script's folder"


def test_a_project_inside_an_ignored_folder_is_recorded(tmp_path):
    make(tmp_path, "scratch/try/main.py", "scratch/try/table.csv")
    (tmp_path / ".gitignore").write_text("scratch/")
    git(tmp_path, "init")
    assert select(tmp_path / "scratch/try")[0] == ["main.py", "table.csv"]


@pytest.mark.parametrize("seed", range(40))
def test_outside_a_checkout_gitignore_is_read_as_git_reads_it(tmp_path, seed):
    files = [
        f"{folder}{name}" for folder in ("", "data/", "data/raw/", "src/data/") for name in ("a.csv", "b.txt")
    ]
    patterns = [
        "*",
        "*/",
        "*.csv",
        "data",
        "data/",
        "data/*",
        "/data",
        "data/raw/",
        "raw",
        "data/**",
        "**/raw/*",
        "data/a.csv",
        "b.txt",
        "src/*",
    ]
    rng = random.Random(seed)
    make(tmp_path, *files)
    lines = ["!" * (rng.random() < 0.45) + pattern for pattern in rng.sample(patterns, 4)]
    (tmp_path / ".gitignore").write_text("\n".join(lines))

    without_git = select(tmp_path)[0]
    git(tmp_path, "init")

    expected = sorted(git(tmp_path, "ls-files", "--others", "--exclude-standard").split())
    assert without_git == select(tmp_path)[0] == expected, lines


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    make(tmp_path, "p/main.py", "shared/conf/base.yaml", "shared/lib/tools.py")
    for name, target in {"conf": "../shared/conf", "lib": "../shared/lib", "up": "..", "self": "."}.items():
        (tmp_path / "p" / name).symlink_to(target)
    (tmp_path / "shared/lib/back").symlink_to("../../p")
    assert select(tmp_path / "p")[0] == ["conf/base.yaml", "lib/tools.py", "main.py"]


@pytest.mark.parametrize(
    ("folder", "beside", "noted"),
    [
        ("images", [], "images"),
        ("images/class{}", [], "images"),
        ("images", ["images/prepare.py"], "images/**/*.jpg"),
        ("pkg/images/class{}", ["pkg/__init__.py"], "pkg/images"),
        ("class{}", [], "**/*.jpg"),
    ],
)
def test_a_data_set_is_left_out_whole_in_any_layout(tmp_path, monkeypatch, folder, beside, noted):
    monkeypatch.setattr(selection, "MOST_DATA_FILES", 110)
    make(
        tmp_path, "main.py", "config.yaml", *beside, *(f"{folder.format(n % 12)}/{n}.jpg" for n in range(120))
    )

    assert select(tmp_path) == (sorted(["config.yaml", "main.py", *beside]), {noted: "a data set"})
    assert len(select(tmp_path, include=["*.jpg"])[0]) == 122 + len(beside)


def test_files_more_private_than_the_code_are_left_out_unless_include_names_them(tmp_path):
    make(tmp_path, "main.py", "notes.txt", "data/mine.csv", "data/ours.csv", "vault/a.txt", "local.py")
    for name, mode in {"notes.txt": 0o600, "data/mine.csv": 0o640, "vault": 0o700, "local.py": 0o600}.items():
        (tmp_path / name).chmod(mode)

    taken, left_out = select(tmp_path)

    assert taken == ["data/ours.csv", "main.py"]
    assert set(left_out.values()) == {"more private than the code"}
    assert select(tmp_path, include=["*", "data/"])[0] == taken
    assert select(tmp_path, include=["notes.txt", "vault/"])[0] == [*taken, "notes.txt", "vault/a.txt"]


def test_a_project_that_is_private_throughout_is_recorded(tmp_path):
    make(tmp_path, "main.py", "data/table.csv")
    for path in tmp_path.rglob("*"):
        path.chmod(0o700 if path.is_dir() else 0o600)
    assert select(tmp_path)[0] == ["data/table.csv", "main.py"]


def test_names_that_say_secret_count_in_any_letter_case():
    secret = (
        "wandb_api_key.txt WANDB_API_KEY Server.PEM .ENV ID_RSA myApiKey.json DB-Password.yaml hf_token "
        "Secrets.toml"
    )
    ordinary = (
        "tokenizer.json tokens.txt token_ids.npy door_key.png keyboard.cfg secrets.py monkey.txt passage.txt"
    )
    assert [name for name in secret.split() if not is_secret_file(name)] == []
    assert [name for name in ordinary.split() if is_secret_file(name)] == []


def test_a_link_to_a_secret_and_a_folder_of_secrets_are_left_out(tmp_path):
    make(tmp_path, "p/main.py", "p/Credentials/prod.json", "id_ed25519")
    (tmp_path / "p/deploy").symlink_to("../id_ed25519")
    assert select(tmp_path / "p") == (
        ["main.py"],
        dict.fromkeys(["Credentials", "deploy"], "named like a secret"),
    )


def test_a_name_that_is_not_utf8_is_recorded_listed_and_unpacked(tmp_path):
    name = os.fsdecode(b"caf\xe9.csv")
    make(tmp_path / "p", name, "token.txt")
    taken, left_out = select(tmp_path / "p")

    def source(blobs):
        return Source(**vars(Source.pack(tmp_path / "p", taken, {}, blobs)) | {"left_out": left_out})

    experiment = write(tmp_path / "exp", [point("a")], source=source)
    run("diff", experiment, "--export", tmp_path / "out")

    assert os.listdir(os.fsencode(tmp_path / "out")) == [b"caf\xe9.csv"]
    assert "token.txt       named like a secret" in run("files", experiment)
    assert json.loads(run("files", experiment, "--json"))["sources"][0]["recorded"] == {name: 0}


def test_a_package_dir_mapping_and_the_metadata_of_its_install_are_recorded(lab):
    site = lab.install_helpers()
    make(lab.root, "far/source/__init__.py", "far/source/table.csv", "far/extras/__init__.py")
    make(site, "toy_box-1.2.dist-info/METADATA")
    (site / "toy_box-1.2.dist-info/METADATA").write_text("Name: toy-box\nVersion: 1.2\n")
    (site / "toy_box-1.2.dist-info/direct_url.json").write_text('{"dir_info": {"editable": true}}')
    shutil.copy(PROGRAMS / "__editable___toy_finder.py", site)

    source = lab.run("import __editable___toy_finder, capturing\nanswer(capturing.capture())").answer

    assert source["placed"] == {"toy": "far/source", "toy.extras": "far/extras"}
    assert {"far/source/table.csv", "far/extras/__init__.py"} < source["files"].keys()
    assert source["distributions"] == {"toy-box": {"METADATA": "Name: toy-box\nVersion: 1.2\n"}}


def test_looking_at_modules_wakes_none_and_fails_on_none(lab):
    lab.write("sleeper.py", "raise SystemExit('woken')")
    lab.write("unimported.py", "")
    source = lab.run(PROGRAMS / "touchy_modules.py").answer
    assert source["modules"].keys() == {"main", "sleeper", "unimported"}


def test_an_index_without_the_newer_fields_is_read(tmp_path):
    blobs = Blobs(Folder.at(tmp_path))
    index = {"origin": "/p", "files": {}, "modules": {}, "archive": blobs.add(b""), "home": "."}
    source = Source.from_json(json.dumps(index).encode())
    assert (source.placed, source.left_out, Path(source.origin).name) == ({}, None, "p")
