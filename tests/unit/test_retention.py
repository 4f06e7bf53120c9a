"""Large values are stored once, what they take is bounded, and they make way for the user's checkpoints."""

import collections
import json
import shutil
import types
from pathlib import Path

import numpy
import pandas
import pytest

from tests.synthetic import point, row, run, write
from tune_resume import fork
from tune_resume._checkpoints import retention
from tune_resume._checkpoints.inspection import ReadingInspection
from tune_resume._checkpoints.names import PIECES, folder_name
from tune_resume._checkpoints.retention import TrialPieces, make_room
from tune_resume._checkpoints.state_files import MANIFEST, STATE, Manifest, write_manifest
from tune_resume._experiment.reading import read_experiment
from tune_resume._plan.going_back import RewindRequest
from tune_resume._plan.plan import Choices, make_plan
from tune_resume._record.folder import Folder
from tune_resume._state.baseline import Baseline
from tune_resume._state.fingerprints import fingerprint
from tune_resume._state.kinds import Rules
from tune_resume._state.pieces import PieceReader, PieceWriter
from tune_resume._state.restoring import Restorer
from tune_resume._state.snapshot import capture

MB = 1_000_000


class Trial:
    """Saves an object as a trial's checkpoints do."""

    def __init__(self, folder, **attributes):
        self.folder, self.thing = Folder.at(folder), types.SimpleNamespace(**attributes)
        self.baseline = Baseline(Rules())
        self.baseline.adopt({"root": self.thing})
        self.index, self.cuts, self.saves = {}, {}, []

    def save(self, has_room=lambda *_: True):
        pieces = PieceWriter(self.folder, len(self.saves), self.index, has_room, self.cuts)
        snapshot = capture(self.baseline, pieces.chunks)
        index = pieces.finish()
        self.index, self.cuts = pieces.index, pieces.chunks.cuts
        checkpoint = self.folder / folder_name(len(self.saves))
        checkpoint.write(STATE, b"")
        names = [*self.index, index] if index else []
        manifest = Manifest(pieces=names, is_partial=bool(pieces.failure), large=["the table"])
        write_manifest(Path(checkpoint.root), manifest)
        self.saves.append((snapshot, index))

    def load(self, number):
        snapshot, index = self.saves[number]
        new = Trial(self.folder.root)
        restorer = Restorer(new.baseline, snapshot, PieceReader(self.folder, index))
        restorer.restore()
        assert not restorer.failures
        return new.thing

    def replace_table(self, size, has_room=lambda *_: True):
        self.thing.table = numpy.random.default_rng().bytes(size)
        self.save(has_room)

    def whole(self):
        return sorted(TrialPieces(self.folder).with_large_parts())

    def size(self):
        return TrialPieces(self.folder).shared_bytes


def slices(thing, rng):
    vars(thing).setdefault("table", pandas.DataFrame(rng.random((MB // 4, 4))))
    thing.ahead = [thing.table.iloc[rng.integers(1000) :] for _ in range(4)]


def ledger(thing, rng):
    vars(thing).setdefault("ledger", []).extend({"prices": rng.random(250), "action": 1} for _ in range(400))


def cells(thing, rng):
    vars(thing).setdefault("table", rng.random(MB))[rng.integers(MB)] += 1


def ring(thing, rng):
    vars(thing).setdefault("frames", collections.deque(maxlen=100)).extend(
        rng.random(3500) for _ in range(28)
    )


@pytest.mark.parametrize("step", [slices, ledger, cells, ring])
def test_ten_saves_take_under_twice_the_8_mb_that_ever_existed(tmp_path, step):
    trial, rng = Trial(tmp_path), numpy.random.default_rng(0)
    for _ in range(10):
        step(trial.thing, rng)
        trial.save()
    assert 7 * MB < trial.size() < 14 * MB
    assert fingerprint(trial.load(-1)) == fingerprint(trial.thing)


def test_a_piece_that_is_mostly_outdated_is_not_kept_alive(tmp_path):
    trial = Trial(tmp_path, constant=numpy.random.default_rng(0).bytes(MB // 10))
    for _ in range(3):
        trial.replace_table(MB)
    for number in 0, 1:
        (trial.folder / folder_name(number)).delete_tree()
    TrialPieces(trial.folder).free()
    assert trial.size() < 1.2 * MB and trial.load(-1).constant == trial.thing.constant


def test_a_damaged_piece_is_written_anew_although_the_restore_did_not_need_it(tmp_path):
    trial = Trial(tmp_path, constant=numpy.random.default_rng(0).bytes(MB))
    trial.save()
    (trial.folder / PIECES).write(*trial.index, b"torn")
    trial.index = PieceReader(trial.folder, trial.saves[0][1]).intact_index()
    trial.save()
    assert trial.load(1).constant == trial.thing.constant


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(retention, "SMALLEST_LIMIT", MB)


@pytest.mark.parametrize(("protected", "whole"), [((), [8, 9]), ((0,), [0, 8, 9])])
def test_older_checkpoints_give_up_their_parts_but_not_the_newest_two_or_the_best(
    tmp_path, small_limit, protected, whole
):
    trial = Trial(tmp_path)
    for _ in range(10):
        trial.replace_table(MB)
        pieces = TrialPieces(trial.folder)
        pieces.give_up(pieces.over_limit(lambda: protected))
        assert trial.size() < 3.1 * MB
    assert set(whole) <= set(trial.whole()) and len(trial.whole()) <= 3
    assert all(len(trial.load(number).table) == MB for number in trial.whole())


def test_the_checkpoints_of_format_2_stay_whole(tmp_path, small_limit):
    trial = Trial(tmp_path)
    for _ in range(10):
        trial.replace_table(MB)
    for file in sorted(tmp_path.glob(f"*/{MANIFEST}"))[:3]:
        file.write_text(json.dumps({"pieces": json.loads(file.read_text())["pieces"]}))
    assert sorted(TrialPieces(trial.folder).over_limit(tuple)) == [3, 4, 5, 6, 7]


def test_small_parts_are_never_given_up(tmp_path):
    trial = Trial(tmp_path)
    for _ in range(10):
        trial.replace_table(MB // 10)
    assert TrialPieces(trial.folder).over_limit(tuple) == []


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """A disk of 10 MB."""

    def usage(_):
        return types.SimpleNamespace(total=10 * MB, free=10 * MB - sum(Folder.at(tmp_path).sizes().values()))

    monkeypatch.setattr(shutil, "disk_usage", usage)


@pytest.mark.parametrize(
    ("needed_mb", "is_for_user", "own", "other"),
    [
        (1.5, False, [0, 1, 2, 3], [0, 1, 2, 3]),
        (4.5, False, [2, 3], [0, 2, 3]),
        (6.5, False, [3], [0, 3]),
        (8.5, False, [], [3]),
        (9.5, True, [], []),
        (10.5, True, [0, 1, 2, 3], [0, 1, 2, 3]),  # freeing would not help
    ],
)
def test_a_nearly_full_disk_costs_the_parts_that_are_worth_least(
    tmp_path, disk, needed_mb, is_for_user, own, other
):
    trials = Trial(tmp_path / "own"), Trial(tmp_path / "other")
    for trial in trials * 4:
        trial.replace_table(MB)
    best = {"own": [], "other": [0]}.__getitem__
    assert make_room(trials[0].folder, needed_mb * MB, best, is_for_user=is_for_user) == (needed_mb < 10)
    assert [trial.whole() for trial in trials] == [own, other]


def test_a_state_that_fits_the_disk_only_once_is_whole_in_each_new_checkpoint(tmp_path, disk, monkeypatch):
    monkeypatch.setattr("tune_resume._state.pieces.PIECE_SIZE", MB // 4)
    trial = Trial(tmp_path / "own", constant=numpy.random.default_rng(0).bytes(4_300_000))
    for number in range(3):
        trial.replace_table(3 * MB, lambda size, in_use: make_room(trial.folder, size, lambda _: (), in_use))
        assert trial.whole() == [number] and vars(trial.load(number)) == vars(trial.thing)


def test_the_pieces_of_kept_checkpoints_and_of_a_save_under_way_are_not_freed(tmp_path):
    trial = Folder.at(tmp_path)
    names = ["000000-old", "000000-used", "000001-generators", "000002-new", "notes"]
    for name in names:
        (trial / PIECES).write(name, b"")
    (trial / "checkpoint_000001").write(MANIFEST, b'{"pieces": ["000000-used"]}')
    TrialPieces(trial).free()
    assert (trial / PIECES).names() == names[1:]


@pytest.fixture
def recorded(tmp_path):
    """A recorded trial with three checkpoints, of which the first has given up its parts."""
    trial, events = Trial(tmp_path / "exp/a"), [point("a")]
    for step in 1, 2, 3:
        trial.replace_table(MB)
        files = (trial.folder / folder_name(step - 1)).sizes()
        events += [row("a", step), point("a", step=step, files=files)]
    write(tmp_path / "exp", events)
    TrialPieces(trial.folder).give_up([0])
    return trial


def notes_of(folder, going_back=None):
    known = read_experiment(folder)
    if going_back:
        RewindRequest.of("a", going_back, False, None, None, False).take(known, has_changes=False)
    plan = make_plan(known, folder.sizes(), Choices(), ReadingInspection(folder, known.checksums))
    return plan.trials[0].point.iteration, " ".join(plan.notes)


def test_status_shows_which_checkpoints_are_whole(recorded):
    listing = json.loads(run("status", recorded.folder.parent.root, "--trial", "a", "--json"))
    assert [one["is_whole"] for one in listing["checkpoints"]] == [False, True, True]
    lines = run("status", recorded.folder.parent.root, "--trial", "a").splitlines()
    assert [line.split()[-1] for line in lines if "checkpoint_0" in line] == ["no", "yes", "yes"]


def test_going_back_to_a_checkpoint_without_its_parts_says_what_begins_anew(recorded, tmp_path):
    assert notes_of(recorded.folder.parent, going_back=2) == (2, "")
    fork(recorded.folder.parent.root, tmp_path / "fork", checkpoint=1)
    for iteration, notes in notes_of(recorded.folder.parent, 1), notes_of(Folder.at(tmp_path / "fork")):
        assert iteration == 1 and "has given up its large parts" in notes and "the table" in notes


def test_clean_frees_the_pieces_of_checkpoints_that_were_deleted_by_hand(recorded):
    assert "nothing to delete" in run("clean", recorded.folder.parent.root, "--yes")
    (recorded.folder / folder_name(2)).delete_tree()
    assert f"a/{PIECES}" in run("clean", recorded.folder.parent.root, "--yes")
    assert recorded.size() < 1.1 * MB and len(recorded.load(1).table) == MB
