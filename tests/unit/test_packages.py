"""Which packages are recorded, which of them an experiment uses, and the file that installs them."""

import json
import subprocess
import sys
import textwrap
import types

import pytest
from ray import cloudpickle

from tests.synthetic import point, run, write
from tune_resume import MissingRegistration, ResumeError, safe_restore
from tune_resume._code.usage.imports import Outline, script_imports
from tune_resume._environment.packages import installed
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._record.source import Source

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def fake_install(site, name, version="1.0", **files):
    folder = site / f"{name.replace('-', '_')}-{version.replace('+', '_')}.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n\nName: x\n")
    for file, text in files.items():
        (folder / file.replace("_json", ".json")).write_text(text)


def test_a_package_is_read_with_its_true_version_and_its_modules(tmp_path, monkeypatch):
    files = "sklearn/svm/a.py,,\nscikit_learn.libs/x.so,,\n_fast.abi3.so,,\n../../bin/tool.py,,\nx/y.txt,,"
    fake_install(tmp_path, "Scikit-Learn", "1.5+mine", RECORD=files)
    (tmp_path / "old_style-2.0-py3.11.egg-info").write_text("")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])

    found = {name: (package.version, package.modules) for name, package in installed().items()}

    assert found == {"old-style": ("2.0", ["old_style"]), "scikit-learn": ("1.5+mine", ["_fast", "sklearn"])}


GIT = {"vcs_info": {"vcs": "git", "commit_id": COMMIT}}


@pytest.mark.parametrize(
    ("installer", "direct_url", "line"),
    [
        ("pip", None, "tool==1.0"),
        (
            "conda",
            {"url": "file:///home/conda/build/work", "dir_info": {}},
            "tool==1.0  # conda installed it",
        ),
        ("debian", None, "# tool 1.0 came with the operating system."),
        (
            "pip",
            {"url": "file:///home/me/tool", "dir_info": {"editable": True}},
            "# tool 1.0 was an editable",
        ),
        ("uv", {"url": "file:///home/me/tool.whl", "archive_info": {}}, "# tool 1.0 was installed from a"),
        ("pip", {"url": "file:///home/me/tool", **GIT}, "# tool 1.0 was installed from a local"),
        (
            "pip",
            {"url": "https://me:s3cret@a.test/t.git", **GIT},
            f"tool @ git+https://a.test/t.git@{COMMIT}",
        ),
        ("pip", {"url": "https://${s3cret}@a.test/t.whl"}, "tool @ https://a.test/t.whl"),
        (
            "pip",
            {"url": "ssh://git@a.test/t", "subdirectory": "py", **GIT},
            f"tool @ git+ssh://git@a.test/t@{COMMIT}#subdirectory=py",
        ),
        ("pip", {"url": "https://a.test/t.whl?token=s3cret"}, "# tool 1.0 came from a private address"),
        ("pip", ["nonsense"], "# tool 1.0 came from a private address"),
    ],
)
def test_an_origin_keeps_neither_credentials_nor_paths(tmp_path, monkeypatch, installer, direct_url, line):
    direct = {"direct_url_json": json.dumps(direct_url)} if direct_url else {}
    fake_install(tmp_path / "site", "tool", INSTALLER=f"{installer}\n", **direct)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path / "site")])
        origin = installed()["tool"].origin
    fields = {"package_modules": {"tool": ["tool"]}, "package_origins": {"tool": origin}}

    output = run("requirements", write(tmp_path / "exp", [], packages={"tool": "1.0"}, **fields))

    assert output.splitlines()[1].startswith(line)
    assert "s3cret" not in origin + output
    assert "/home" not in origin + output
    assert ("not from a package index" in output) == (" @ " in line)


def test_the_file_names_only_what_an_index_has(tmp_path):
    packages = {"torch": "2.13.0+cpu", "Tune_Resume": "0.1.0", "pip": "24", "conda": "24.1", "odd": "0.0.0"}
    fields = {"package_modules": {"torch": ["torch"]}, "package_origins": {"conda": "conda"}}

    lines = run(
        "requirements", write(tmp_path, [], python="3.10.4", packages=packages, **fields)
    ).splitlines()

    assert lines[0] == "# Python 3.10.4"
    assert [line for line in lines if not line.startswith("#")] == [
        "torch==2.13.0  # the build was 2.13.0+cpu"
    ]
    assert "# tune-resume 0.1.0 is on no index: install it from its repository." in lines


def test_a_record_cannot_put_options_or_other_lines_into_the_file(tmp_path):
    names = ["--index-url=https://evil.test", "-e evil", "a\n--pre evil", "a @ https://evil.test/a", "./evil"]
    versions = ["1 --hash=evil", "1\n-r evil", "1; evil", "1 \\", "${evil}", ["evil"]]
    urls = ["https://a.test/a --evil", "https://a.test/a\n-e evil", "file:///evil", "https://a.test/${evil}"]
    urls += ["git+ssh://-oevil/a", "https://me:evil@a.test/a", "https://a.test/a\n", {"evil": 1}]
    packages = dict.fromkeys(names, "1") | {f"v{n}": version for n, version in enumerate(versions)}
    origins = {f"u{n}": url for n, url in enumerate(urls)}
    packages |= dict.fromkeys([*origins, "fine"], "1")
    write(tmp_path, [], python="3.11\n--evil", packages=packages, package_origins=origins)

    output = run("requirements", tmp_path)

    assert [line for line in output.splitlines() if not line.startswith("#")] == ["fine==1"]
    assert "evil" not in output
    assert "is not valid: 11" in output


def test_an_older_record_or_attempt_gives_what_it_has(tmp_path):
    write(tmp_path, [], packages={"ray": "2.8.0"})
    write(tmp_path, [], packages={"ray": "2.9.0"}, package_modules={"ray": ["ray"]})

    assert run("requirements", tmp_path).splitlines()[1:] == ["ray==2.9.0"]
    caveat, line = run("requirements", tmp_path, "--from", 1).splitlines()[1:]
    assert ("only the packages that were imported" in caveat, line) == (True, "ray[tune,rllib]==2.8.0")


def test_the_command_imports_no_ray(tmp_path):
    write(tmp_path, [], packages={"ray": "2.8.0"})
    command = [sys.executable, "-X", "importtime", "-m", "tune_resume", "requirements", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "==2.8.0" in done.stdout
    assert not [line for line in done.stderr.splitlines() if line.endswith(" ray")]


@pytest.mark.parametrize(
    ("body", "is_needed"),
    [
        ("import gone", True),
        ("from gone.sub import thing", True),
        ("if config: import gone.sub as sub", True),
        ("importlib.import_module('gone')", True),
        ("try: import gone\nexcept KeyError: pass", True),
        ("try: import gone\nexcept ImportError: raise SystemError('install it')", True),
        ("try: import gone\nexcept (OSError, ImportError): gone = None", False),
        ("try: import json\nexcept ImportError: import gone", False),
        ("with contextlib.suppress(ImportError): import gone", False),
        ("if typing.TYPE_CHECKING: import gone", False),
        ("if importlib.util.find_spec('gone'): import gone", False),
        ("class Env:\n def render(self): import gone", False),
    ],
)
def test_an_import_is_needed_unless_it_may_fail_or_does_not_run(body, is_needed):
    outline = Outline("def train():\n" + textwrap.indent(body, "  "))
    assert any(each.module.startswith("gone") for each in outline.definitions["train"].imports) == is_needed
    assert any(module.startswith("gone") for module in outline.modules)
    assert not outline.top.imports


PROJECT = {
    "app/__init__.py": "from .plots import plot",
    "app/plots.py": "def plot():\n    import plotting",
    "app/training.py": """
        from . import data
        try:
            import optional
        except ImportError:
            pass

        def train(config):
            import boost, never_there
            data.load()

        if __name__ == "__main__":
            import cli
    """,
    "app/data.py": "def load():\n    from .later import x",
    "app/later.py": "\nimport learn.trees",
    "envs.py": "class Maze:\n    def step(self):\n        import physics",
    "report.py": "import tables",
}
MODULES = {name: [name] for name in ("boost", "plotting", "optional", "cli", "tables", "physics", "unused")}
MODULES |= {"scikit-learn": ["learn"]}
TRAIN = b"\x80\x04\x8c\x0capp.training\x94\x8c\x05train\x94\x93\x94."  # by reference


def record(folder, parts, **attempt):
    """Write an experiment that had all of MODULES, none of which is installed."""
    project, path = folder / "project", folder / "exp"
    for name, text in PROJECT.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(textwrap.dedent(text).removeprefix("\n" * name.endswith("training.py")))
    blobs = Record.new(Folder.at(path)).blobs
    digests = {name: blobs.add(data) for name, data in parts.items()}

    def source(own):
        own.unsaved.update(blobs.unsaved)
        return Source.pack(project, list(PROJECT), {name: ["."] for name in ("app", "envs", "report")}, own)

    usual = {"packages": dict.fromkeys(MODULES, "1.0"), "package_modules": MODULES, "parts": digests}
    return write(path, [point("a")], source=source, **usual | attempt)


def findings(path, *options, expect=1):
    return {
        f["topic"]: f for f in json.loads(run("doctor", path, "--json", *options, expect=expect))["findings"]
    }


def missing_in(text):
    return [line.strip() for line in text.splitlines() if ", for " in line]


def test_only_what_the_trainable_can_reach_is_refused_and_the_unused_is_not_mentioned(tmp_path):
    path = record(tmp_path, {"trainable": TRAIN})
    found = findings(path)
    with pytest.raises(MissingRegistration) as refusal:
        safe_restore(path)

    text = found["imports"]["text"]
    assert refusal.value.problems == (text,)
    assert missing_in(text) == ["boost 1.0, for app/training.py:8", "scikit-learn 1.0, for app/later.py:2"]
    assert f"tune-resume requirements {path}" in text
    assert {item.split()[0] for item in found["packages"]["items"]} == {"plotting", "optional", "cli"}


def test_a_package_can_be_excused_by_its_name_or_its_module(tmp_path):
    path = record(tmp_path, {"trainable": TRAIN})

    assert "with --allow-missing" in run("doctor", path, "--allow-missing", "Boost", expect=1)
    found = findings(path, "--allow-missing", "Boost, learn", expect=0)
    assert "boost 1.0 -> not installed" in found["packages"]["items"]
    with pytest.raises(MissingRegistration) as refusal:
        safe_restore(path, allow_missing="scikit_learn")
    assert missing_in(str(refusal.value)) == ["boost 1.0, for app/training.py:8"]
    with pytest.raises(ResumeError, match="names no packages"):
        safe_restore(path, allow_missing=True)


def test_another_package_with_the_same_module_will_do_and_an_empty_folder_will_not(tmp_path, monkeypatch):
    path = record(tmp_path, {"trainable": TRAIN})
    (tmp_path / "site/learn").mkdir(parents=True)
    (tmp_path / "site/boost.py").touch()
    monkeypatch.syspath_prepend(tmp_path / "site")

    assert missing_in(findings(path)["imports"]["text"]) == ["scikit-learn 1.0, for app/later.py:2"]


def test_current_code_is_judged_as_it_is_now(tmp_path):
    path = record(tmp_path, {"trainable": TRAIN})
    (tmp_path / "project/app/training.py").write_text("def train(config):\n    import tables")

    with pytest.raises(MissingRegistration) as refusal:
        safe_restore(path, code="current")
    assert missing_in(str(refusal.value)) == ["tables 1.0, for app/training.py:2"]


def test_an_entry_point_is_followed_and_a_mere_word_is_not(tmp_path):
    inner = cloudpickle.dumps({"entry_point": "envs:Maze", "data": "report.csv", "model": "boost"})
    found = findings(record(tmp_path, {"registry": cloudpickle.dumps({"maze": inner})}))

    assert missing_in(found["imports"]["text"]) == ["physics 1.0, for envs.py:3"]
    assert found["packages"]["items"] == ["boost 1.0 -> not installed"]


def test_a_script_needs_only_what_its_pickled_functions_import_or_hold(tmp_path, monkeypatch):
    script = tmp_path / "launch.py"
    script.write_text(
        "import tables, cli\ndef plot():\n import plotting\ndef train(c):\n import boost\n c.plot(tables)"
    )
    main = types.ModuleType("__main__")
    with monkeypatch.context() as patch:
        for name in ("tables", "cli"):
            patch.setitem(sys.modules, name, types.ModuleType(name))
            sys.modules[name].__file__ = name
        patch.setitem(sys.modules, "__main__", main)
        exec(compile(script.read_text(), str(script), "exec"), vars(main))
        as_notebook, main.__file__ = script_imports({}), str(script)
        imports, pickled = script_imports({}), cloudpickle.dumps(main.train)

    found = findings(record(tmp_path, {"trainable": pickled}, script_imports=imports))

    assert as_notebook == imports
    assert missing_in(found["imports"]["text"]) == [
        "boost 1.0, for the script's train()",
        "tables 1.0, for the recorded trainable",
    ]


def test_one_constructor_does_not_make_every_other_needed(tmp_path, monkeypatch):
    unused = "class Plot:\n    def __init__(self):\n        import tables"
    monkeypatch.setitem(PROJECT, "app/data.py", f"def load():\n    object().__init__()\n{unused}")
    text = findings(record(tmp_path, {"trainable": TRAIN}))["imports"]["text"]
    assert missing_in(text) == ["boost 1.0, for app/training.py:8"]


def test_an_editable_install_with_a_loader_has_the_module_of_its_name(tmp_path, monkeypatch):
    direct = json.dumps({"url": "file:///src", "dir_info": {"editable": True}})
    fake_install(tmp_path, "my-lib", RECORD="_my_lib_editable.py,,", direct_url_json=direct)
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert installed()["my-lib"].modules == ["my_lib"]


def test_a_changed_package_counts_if_a_used_one_requires_it(tmp_path):
    modules = {"rich": ["rich"], "pygments": ["pygments"], "wrapt": ["wrapt"]}
    fields = {"packages": dict.fromkeys(modules, "0.1"), "package_modules": modules}
    path = record(tmp_path, {}, script_imports={"": ["rich"]}, **fields)

    assert findings(path, expect=0)["packages"]["command"] == "pip install rich==0.1 pygments==0.1"


def test_another_ray_is_refused_with_the_opt_in_and_doctor_takes_that(tmp_path):
    path = write(tmp_path / "exp", [point("a")], packages={"ray": "1.0.0"})
    loop = write(tmp_path / "loop", [point("a")], packages={"ray": "1.0.0"}, loop="train.py")

    assert "pass --allow-other-ray" in run("doctor", path, expect=1)
    assert "will resume, if everything loads under this Ray" in run("doctor", path, "--allow-other-ray")
    assert "samples" in run("doctor", loop)
