"""`status` tells how much is set aside, and `clean` deletes that and nothing else."""

import json

import pytest
from click.testing import CliRunner

from tests.counting import contents
from tests.synthetic import point, run, write
from tests.unit.test_stale import SIZE, as_store, planned, repair, store, three_checkpoints
from tune_resume._checkpoints.names import PIECES
from tune_resume._cli import main
from tune_resume._cli.reports.leftovers import leftovers_of
from tune_resume._experiment.reading import read_experiment
from tune_resume._record.folder import Folder
from tune_resume._record.lease import Lease

REPLACED = "tune_resume/experiment-1/replaced"


@pytest.fixture
def root(tmp_path):
    root = write(write(tmp_path / "exp", [point("a")]), [])
    for name, size in {
        "a/result.json": 9,
        f"{REPLACED}/1/a/w": 3000,
        f"{REPLACED}/2/a/result.json": 500,
    }.items():
        Folder.at(root).write(name, bytes(size))
    return root


def answering(root, text):
    return CliRunner().invoke(main, ["clean", str(root)], input=text)


def test_it_lists_asks_and_deletes_only_what_is_set_aside(root):
    kept = {path: data for path, data in contents(root).items() if "replaced" not in path.parts}
    assert json.loads(run("status", root, "--json"))["set_aside_bytes"] == 3500
    assert "Resumes have set 3.5 kB aside" in run("status", root)

    done = answering(root, "y\n")

    assert done.output.index(f"3.0 kB  {REPLACED}/1") < done.output.index("Delete them for good?")
    assert (done.exit_code, contents(root)) == (0, kept)
    assert "aside" not in run("status", root) and "nothing to delete" in run("clean", root)


@pytest.mark.parametrize("text", ["n\n", "\n", ""])
def test_without_a_yes_nothing_is_deleted(root, text):
    before = contents(root)
    assert (answering(root, text).exit_code, contents(root)) == (1, before)


def test_what_a_link_leads_to_is_neither_counted_nor_deleted(root, tmp_path):
    Folder.at(tmp_path).write("data/images", bytes(10**6))
    for name in ("1/a/data", "7"):
        (root / REPLACED / name).symlink_to(tmp_path / "data")

    assert "Deleted 3." in run("clean", root, "--yes")
    assert (tmp_path / "data/images").exists() and not (root / REPLACED / "1").exists()


def test_the_folder_of_the_attempt_that_runs_is_left_alone(root):
    lease = Lease(Folder.at(root))
    run("clean", root, "--yes")
    lease.release()
    assert [path.name for path in (root / REPLACED).iterdir()] == ["2"]


def test_on_an_object_store_marked_checkpoints_go_and_their_numbers_stay_taken(tmp_path):
    root = three_checkpoints(tmp_path / "exp")
    store(root, 3)
    for piece in ("000002-kept", "000003-stale"):
        Folder.at(root).write(f"a/{PIECES}/{piece}", b"piece")
    repair(root)
    before = planned(as_store(root))[0].trials[0]

    [leftover] = leftovers_of(read_experiment(as_store(root)))
    leftover.delete(as_store(root))

    after = planned(as_store(root))[0].trials[0]
    assert (leftover.path, leftover.bytes) == ("a/checkpoint_000003", SIZE + 5)
    assert (after.checkpoints, after.last_index) == (before.checkpoints, 3)
    assert [path.name for path in (root / "a" / PIECES).iterdir()] == ["000002-kept"]
    assert leftovers_of(read_experiment(as_store(root))) == []
