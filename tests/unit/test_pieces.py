"""Pieces belong to their checkpoints, and only what is proved missing or damaged is given up."""

import errno
import json
import pickle
import shutil
import zlib
from pathlib import Path

import pytest

from tests.lab import CHECKOUT
from tests.synthetic import point, row, run, write
from tune_resume import DamagedRecord, fork
from tune_resume._checkpoints.inspection import ReadingInspection
from tune_resume._checkpoints.names import BESIDE, PIECES
from tune_resume._checkpoints.retention import TrialPieces
from tune_resume._checkpoints.state_files import MANIFEST, STATE, read_piece
from tune_resume._experiment.reading import read_experiment
from tune_resume._plan.plan import Choices, make_plan
from tune_resume._record import outages
from tune_resume._record.folder import Folder
from tune_resume._record.outages import StorageOutage
from tune_resume._rllib.state.carrier import read_state
from tune_resume._state.pieces import PieceReader, PieceWriter

DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-1]),
    "zeros": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "one byte": lambda file: file.write_bytes(file.read_bytes().replace(file.read_bytes()[20:21], b"?", 1)),
}


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(outages, "_FIRST_PAUSE_S", 0.001)
    monkeypatch.setattr(outages, "MOST_SECONDS", 0.2)


@pytest.fixture
def dqn(tmp_path):
    """The trial of a killed DQN experiment, with checkpoints at iterations 3 and 6."""
    shutil.unpack_archive(CHECKOUT / "tests/stored/format-2-whole-dqn-ray-2.61.tar.gz", tmp_path)
    (tmp_path / "exp/tune_resume/lease.json").unlink()
    [trial] = (tmp_path / "exp").glob("DQN_*")
    return trial


def pieces_of(trial, index):
    names = json.loads((trial / f"checkpoint_{index:06d}" / MANIFEST).read_text())["pieces"]
    return {trial / PIECES / name for name in names}


def planned(experiment):
    """Return the iteration that the only trial goes on from, and the plan's notes."""
    folder = Folder.at(experiment)
    known = read_experiment(folder)
    plan = make_plan(known, folder.sizes(), Choices(), ReadingInspection(folder, known.checksums))
    return plan.trials[0].point.iteration, " ".join(plan.notes)


def failing(monkeypatch, owner, method, times, instead):
    """Make the next calls of a method give what `instead` makes of their right answer."""
    original, left = getattr(owner, method), iter(range(times))

    def call(*args):
        answer = original(*args)
        return answer if next(left, None) is None else instead(answer)

    monkeypatch.setattr(owner, method, call)


def slow_down(_):
    raise RuntimeError("503 Slow Down")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_lost_piece_makes_the_plan_go_back_to_the_whole_checkpoint_before(dqn, damage):
    assert planned(dqn.parent) == (6, "")
    piece = max(pieces_of(dqn, 1) - pieces_of(dqn, 0))
    DAMAGE[damage](piece)
    iteration, notes = planned(dqn.parent)
    assert iteration == 3
    assert f"checkpoint_000001 needs {PIECES}/{piece.name}, and that is missing or damaged" in notes


def test_doctor_names_a_lost_piece_and_its_checkpoint_cannot_be_chosen(dqn, tmp_path):
    piece = max(pieces_of(dqn, 1) - pieces_of(dqn, 0))
    DAMAGE["zeros"](piece)
    report = json.loads(run("doctor", dqn.parent, "--json", "--allow-other-ray"))
    assert report["plan"][0]["iteration"] == 3
    assert piece.name in " ".join(report["notes"])
    with pytest.raises(DamagedRecord, match=piece.name):
        fork(dqn.parent, tmp_path / "fork", checkpoint=6)


def test_a_lost_piece_that_all_checkpoints_share_does_not_cost_the_weights(dqn):
    DAMAGE["empty"](min(pieces_of(dqn, 0) & pieces_of(dqn, 1)))
    iteration, notes = planned(dqn.parent)
    assert iteration == 6
    assert "has no whole checkpoint" in notes

    DAMAGE["zeros"](dqn / "checkpoint_000001" / STATE)
    iteration, notes = planned(dqn.parent)
    assert iteration == 3
    assert f"{STATE} is not what was written" in notes and "has no whole checkpoint" in notes


def class_trial(root, has_checksums):
    events, data = [point("a")], pickle.dumps(list(range(100)))
    for step in (1, 2):
        piece = f"{step - 1:06d}-generators"
        Folder.at(root).write(f"a/checkpoint_{step - 1:06d}/state", b"1")
        Folder.at(root).write(f"a/{PIECES}/{piece}", data)
        checksums = {BESIDE + piece: zlib.crc32(data)} if has_checksums else {}
        events += [row("a", step), point("a", step=step, files={"state": 1}) | {"checksums": checksums}]
    return write(root, events)


@pytest.mark.parametrize(
    ("damage", "has_checksums"), [*((one, True) for one in DAMAGE), ("cut", False), ("zeros", False)]
)
def test_the_generators_of_a_class_trainable_belong_to_its_checkpoint(tmp_path, damage, has_checksums):
    assert planned(class_trial(tmp_path, has_checksums)) == (2, "")
    DAMAGE[damage](tmp_path / "a" / PIECES / "000001-generators")
    assert planned(tmp_path)[0] == 1


HICCUPS = {"an error": slow_down, "no file": lambda _: None, "an early end": lambda data: data[:-1]}


@pytest.mark.parametrize("hiccup", HICCUPS)
def test_a_read_that_goes_wrong_is_repeated_and_never_taken_for_a_loss(dqn, monkeypatch, hiccup):
    piece = max(pieces_of(dqn, 1))
    failing(monkeypatch, Folder, "read", 3, HICCUPS[hiccup])
    assert read_piece(Folder.at(dqn), piece.name) == piece.read_bytes()

    failing(monkeypatch, Folder, "read", 10**6, HICCUPS[hiccup])
    with pytest.raises(StorageOutage, match=piece.name):
        read_piece(Folder.at(dqn), piece.name)


def test_a_mount_that_is_gone_proves_nothing(dqn, tmp_path):
    piece = max(pieces_of(dqn, 1))
    dqn.parent.rename(tmp_path / "unmounted")
    with pytest.raises(StorageOutage):
        read_piece(Folder.at(dqn), piece.name)
    with pytest.raises(StorageOutage):
        read_state(dqn / "checkpoint_000001")


@pytest.mark.parametrize("method", ["checksum", "exists"])
def test_the_plan_waits_for_the_storage(tmp_path, monkeypatch, dqn, method):
    other = class_trial(tmp_path / "other", has_checksums=False)
    folder = Folder.at(dqn.parent if method == "checksum" else other)
    known = read_experiment(folder)
    failing(monkeypatch, Folder, method, 3, slow_down)
    plan = make_plan(known, folder.sizes(), Choices(), ReadingInspection(folder, known.checksums))
    assert plan.notes == ()


def test_a_piece_is_written_again_after_a_hiccup_but_not_to_a_full_disk(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    trial = Folder.at(tmp_path)
    failing(monkeypatch, Folder, "create", 3, slow_down)
    (first := PieceWriter(trial, 0, {})).chunks.add(b"digest", b"items")
    assert dict(PieceReader(trial, first.finish())) == {b"digest": b"items"}
    before = (trial / PIECES).names()
    failing(monkeypatch, Folder, "create", 1, full)
    (second := PieceWriter(trial, 1, first.index)).chunks.add(b"other", b"more")
    assert second.finish() == "" and "No space left" in str(second.failure)
    assert (trial / PIECES).names() == before


@pytest.mark.parametrize("trouble", ["none", "unread", "uploading"])
def test_no_piece_is_freed_while_a_checkpoint_that_may_need_it_cannot_say(dqn, monkeypatch, trouble):
    needed, stored = pieces_of(dqn, 1), set((dqn / PIECES).iterdir())
    shutil.rmtree(dqn / "checkpoint_000000")
    if trouble == "unread":
        shutil.copytree(dqn / "checkpoint_000001", dqn / "checkpoint_000002")
        (dqn / "checkpoint_000002" / MANIFEST).write_text("{}")
        failing(monkeypatch, Folder, "read", 1, lambda _: None)
    elif trouble == "uploading":
        (dqn / "checkpoint_000001" / MANIFEST).unlink()
    TrialPieces(Folder.at(dqn)).free()
    assert needed < stored
    assert set((dqn / PIECES).iterdir()) == (needed if trouble == "none" else stored)
