"""Recorded source behaves as files on disk do, in a worker and in what it starts. Ray is not started."""

import dataclasses
import pickle
import shutil
import time
import zipfile
from pathlib import Path

import pytest

from tests.lab import PROJECTS
from tune_resume._code.recorded import Code
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder
from tune_resume._record.source import Source

pytestmark = pytest.mark.lengthy

PROGRAMS = PROJECTS / "recorded_code"
FILES = {
    "toy/__init__.py": "",
    "toy/model.py": "def version():\n    return 'recorded'\n",
    "toy/plugins/__init__.py": "",
    "toy/plugins/first.py": "",
    "toy/table.txt": "1 2",
    "toy/tool.py": "import sys; print('recorded', __file__, *sys.argv[1:])",
    "speech/words.txt": "yes no",
    "speech/training.py": "",
    "lib/helper.py": "VERSION = 'recorded'",
    "source/__init__.py": "from . import inner",
    "source/inner.py": "VERSION = 'recorded'",
    "utils.py": "OWNER = 'project'",
}
METADATA = {
    "METADATA": "Name: toy-box\nVersion: 1.2\n",
    "entry_points.txt": "[toys]\nmodel = toy.model:version\n",
}
AS_RECORDED = {
    "code": ["recorded"] * 4,
    "children": ["recorded", "recorded", ["recorded", "x"]],
    "source": FILES["toy/model.py"],
    "paths": True,
    "plugins": ["first"],
    "data": ["1 2", "1 2", 3, "1 2", "yes no"],
    "metadata": ["1.2", ["recorded"]],
}


@pytest.fixture
def worker(lab):
    """Records FILES, and gives a function that runs a file or a line as a trial would be run."""
    for name, text in FILES.items():
        lab.write(name, text)
    blobs = Blobs(Folder.at(lab.root / "blobs"))
    modules = {name: ["."] for name in ("toy", "speech", "utils", "mapped")}
    source = Source.pack(lab.project, list(FILES), modules, blobs)
    more = {"placed": {"mapped": "source"}, "distributions": {"toy-box": METADATA}, "left_out": {}}
    digest = blobs.add(dataclasses.replace(source, **more).to_json())
    blobs.save()

    def run(trial, is_launch=False):
        role = {"launched": digest} if is_launch else {"resumed_at": time.time()}
        code = Code(pickle.dumps(blobs), {digest: is_launch}, {}, **role)
        (lab.root / "code.pkl").write_bytes(pickle.dumps(code))
        text = trial.read_text() if isinstance(trial, Path) else trial
        return lab.run_elsewhere(
            PROGRAMS / "worker.py", text, env={"TUNE_RESUME_CACHE": str(lab.root / "cache")}
        )

    return run


def edit(lab):
    for name, text in FILES.items():
        lab.write(
            name, "\n\n" + text.replace("recorded", "edited").replace("1 2", "3 4 5").replace("yes", "ja")
        )
    (lab.project / "toy/plugins/first.py").rename(lab.project / "toy/plugins/second.py")


@pytest.mark.parametrize(
    "change", [lambda lab: None, edit, lambda lab: lab.delete_project()], ids=["same", "edited", "gone"]
)
def test_a_resume_sees_the_project_as_it_was_recorded(lab, worker, change):
    change(lab)
    assert worker(PROGRAMS / "look.py").answer == AS_RECORDED


def test_a_launch_imports_as_python_does_and_needs_no_cache(lab, worker):
    text = "import toy.model, speech.training\n"
    text += "answer([type(toy.model.__loader__).__name__, os.getenv('PYTHONPATH')])"
    assert worker(text, is_launch=True).answer == ["SourceFileLoader", None]
    assert not (lab.root / "cache").exists()


def test_a_file_that_is_edited_during_a_launch_runs_as_recorded_also_in_children(lab, worker):
    edit(lab)
    assert worker(PROGRAMS / "ask_a_child.py", is_launch=True).answer == ["recorded"] * 2


@pytest.mark.contained("Workers import the project as it is")
def test_a_launch_whose_copy_cannot_be_made_goes_on_with_the_disk_and_one_warning(lab, worker):
    edit(lab)
    next(filter(zipfile.is_zipfile, (lab.root / "blobs").iterdir())).unlink()
    job = worker("import toy.model; answer(toy.model.version())", is_launch=True)
    assert job.answer == "edited"
    assert job.output.count("Workers import the project as it is") == 1


@pytest.mark.parametrize("is_launch", [True, False])
def test_a_folder_that_the_trial_puts_in_front_of_the_path_wins(lab, worker, is_launch):
    (lab.root / "hub").mkdir()
    (lab.root / "hub/utils.py").write_text("OWNER = 'hub'")
    assert (
        worker("sys.path.insert(0, str(LAB / 'hub')); import utils; answer(utils.OWNER)", is_launch).answer
        == "hub"
    )


def test_output_lands_in_an_edited_project_and_is_read_from_there(lab, worker):
    edit(lab)
    job = worker(PROGRAMS / "write_output.py")

    assert job.answer == ["1 2 9", ["ja", "no", "maybe"], "old", False]
    assert (lab.project / "toy/out/model.txt").read_text() == "trained"


def test_a_script_reads_and_writes_beside_its_path_in_a_project_that_is_gone(lab, worker):
    shutil.rmtree(lab.project)
    worker(
        "new = LAB / 'project/toy/new.txt'; new.write_text('mine')\n"
        "os.replace(new, new.with_name('table.txt'))"
    )

    seen = worker(
        "import toy; folders = Path(toy.__file__).parent, LAB / 'project/toy'\n"
        "answer([(folder / 'table.txt').read_text() for folder in folders])"
    )

    assert seen.answer == ["mine", "mine"]
    assert not lab.project.exists()
