"""Checkpoints that are set aside where they are, as on an object store. A wrapped disk counts as one."""

import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pyarrow.fs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import s3
from tests.counting import contents
from tests.synthetic import failed, point, row, run, write
from tune_resume import fork
from tune_resume._checkpoints.names import PIECES, folder_name
from tune_resume._checkpoints.retention import TrialPieces
from tune_resume._checkpoints.set_aside import MARK, marked_in, set_aside
from tune_resume._experiment.catalog import Catalog, trial_from_files
from tune_resume._experiment.reading import read_experiment
from tune_resume._plan.plan import Choices, make_plan
from tune_resume._record.events import to_json
from tune_resume._record.folder import Folder
from tune_resume._run.recording.baseline import _TunesTrial

SIZE = 20


def as_store(root):
    return Folder(pyarrow.fs.SubTreeFileSystem(str(root.parent), pyarrow.fs.LocalFileSystem()), root.name)


def store(root, index, content=b""):
    Folder.at(root).write(f"a/{folder_name(index)}/state", content.ljust(SIZE))


def saved(step, index):
    event = point("a", step=step, files={"state": SIZE})
    event["point"] |= {"checkpoint": f"a/{folder_name(index)}", "index": index}
    return [row("a", step), event]


def planned(folder, **choices):
    experiment = read_experiment(folder)
    plan = make_plan(experiment, experiment.files, Choices(**choices))
    return plan, " ".join([*experiment.notes_on_files, *plan.notes])


def repair(root, killed_after=None, **choices):
    """Do what a resume does, in its order."""
    plan, _ = planned(as_store(root), **choices)
    write(root, map(to_json, plan.rewinds()), checkpoint_frequency=1)
    record = read_experiment(as_store(root)).record
    for name in plan.trials[0].set_aside[:killed_after]:
        set_aside(record, name)
    return plan.trials[0]


def three_checkpoints(root, *more):
    for index in range(3):
        store(root, index)
    events = (event for step in (1, 2, 3) for event in saved(step, step - 1))
    return write(root, [point("a"), *events, *more], checkpoint_frequency=1)


EVENTS = ["save", "save", "piece", "partial", "unjournaled", "rewind", "restart"]


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.lists(st.tuples(st.sampled_from(EVENTS), st.integers(0, 2)), min_size=5, max_size=12))
def test_whatever_is_killed_no_checkpoint_is_mixed_lost_or_mistaken(story):
    with tempfile.TemporaryDirectory() as temporary:
        root = write(Path(temporary, "exp"), [point("a")], checkpoint_frequency=1)
        good, index, written = [], -1, {}  # the numbers of the trial's checkpoints, and of its last save
        for turn, (event, number) in enumerate(story):
            if event in ("save", "piece", "partial", "unjournaled"):
                index += 1
                assert not list(root.glob(f"a/**/*{index:06d}*"))
                Folder.at(root).write(f"a/{PIECES}/{index:06d}-generators", b"%d" % turn)
            if event in ("save", "unjournaled"):
                store(root, index, b"%d" % turn)
            elif event == "partial":
                Folder.at(root).write(f"a/{folder_name(index)}/state", b"cut")
            elif event == "rewind" and good[number:]:
                del good[number + 1 :]
                write(root, [], rewind={"trial": "a", "serial": number + 1, "seed": ""})
            elif event == "restart":
                good.clear()
                write(root, failed("a", "boom"))
            written |= contents(root / "a")
            if event == "save":
                good.append(index)
                write(root, saved(len(good), index), checkpoint_frequency=1)
                continue
            for killed_after in (number, None):
                plan = repair(root, killed_after, restart_errored=True)
                assert (plan.point.iteration, [point.index for point in plan.checkpoints]) == (
                    len(good),
                    good,
                )
                [listed] = Catalog.read(as_store(root)).trials
                assert [checkpoint.point.index for checkpoint in listed.checkpoints] == good
            index = plan.last_index
            assert contents(root / "a").items() >= written.items()
            assert planned(as_store(root))[1] == "" and not planned(as_store(root))[0].trials[0].set_aside


def test_readers_without_the_journal_pass_over_what_is_set_aside(tmp_path):
    root = three_checkpoints(tmp_path / "exp")
    write(root, [], rewind={"trial": "a", "serial": 1, "seed": ""})
    repair(root)
    store(root, 3)
    Folder.at(root).write("a/result.json", b'{"training_iteration": 1}\n' * 4)

    found = trial_from_files(as_store(root) / "a").checkpoints

    assert [(one.path, one.metrics) for one in found] == [(f"a/{folder_name(n)}", {}) for n in (0, 3)]


def test_a_journal_that_has_lost_the_rollback_does_not_bring_checkpoints_back(tmp_path):
    root = three_checkpoints(tmp_path / "exp", *failed("a", "boom"))
    repair(root, restart_errored=True)
    for entry in root.glob("tune_resume/*/journal/000002-*"):
        entry.unlink()
    assert planned(as_store(root), resume_errored=True)[0].trials[0].action == "start"


@pytest.mark.parametrize(("journaled", "iteration"), [(True, 4), (False, 0)])
def test_a_copy_whose_journal_is_behind_counts_iterations_from_after_the_gap(tmp_path, journaled, iteration):
    root = three_checkpoints(tmp_path / "exp", *failed("a", "boom"))
    repair(root, restart_errored=True)
    write(root, saved(1, 3) if journaled else [], checkpoint_frequency=1)
    store(root, 6)  # num_to_keep has deleted those before it

    plan, notes = planned(as_store(root))

    assert plan.trials[0].point.iteration == iteration
    assert (
        "is taken for iteration 4" if journaled else "cannot restore trial a from a/checkpoint_000006"
    ) in notes


@pytest.mark.parametrize(("marks", "guessed"), [({}, 2), ({f"{folder_name(1)}/{MARK}": 1}, 0)])
def test_tunes_own_state_is_not_counted_on_across_a_gap(tmp_path, marks, guessed):
    latest = SimpleNamespace(metrics={"training_iteration": 1})
    trial = SimpleNamespace(checkpoint_freq=1, latest_checkpoint_result=latest, restore_path=None)
    files = {"a": {f"{folder_name(index)}/state": SIZE for index in range(4)} | marks}
    found = _TunesTrial(trial, Folder.at(tmp_path / "a"), [], files, has_scheduler=False)
    assert len(found._saved_by_frequency(f"a/{folder_name(0)}")) == guessed


def test_on_a_disk_marked_checkpoints_move_like_others_and_their_numbers_are_free_again(tmp_path):
    root = three_checkpoints(tmp_path / "exp")
    store(root, 3)
    assert repair(root).last_index == 3

    [plan] = planned(Folder.at(root))[0].trials

    assert (plan.set_aside, plan.last_index) == (("a/checkpoint_000003",), 2)


def test_a_checkpoint_that_got_a_new_config_is_listed_once(tmp_path):
    again = saved(3, 2)[1]
    again["point"]["serial"] = 4
    listing = json.loads(run("status", three_checkpoints(tmp_path / "exp", again), "--trial", "a", "--json"))
    assert [checkpoint["iteration"] for checkpoint in listing["checkpoints"]] == [1, 2, 3]


def test_a_trial_that_does_not_run_still_tells_tune_which_numbers_are_taken(tmp_path):
    root = three_checkpoints(tmp_path / "exp")
    store(root, 3)
    repair(root)
    write(root, failed("a", "boom"))
    [plan] = planned(as_store(root))[0].trials
    assert (plan.action, plan.last_index) == ("failed", 3)


def test_pieces_that_are_set_aside_are_never_freed_and_never_forked(tmp_path):
    root = three_checkpoints(tmp_path / "exp")
    Folder.at(root).write(piece := f"a/{PIECES}/000003-abc", b"its checkpoint was never stored")
    repair(root)
    store(root, 4)
    write(root, saved(4, 4))

    TrialPieces(as_store(root) / "a").free()

    assert (root / piece).exists()
    forked = Path(fork(root, tmp_path / "fork"))
    assert sorted(path.name for path in forked.glob("a/*/") if path.is_dir()) == [
        folder_name(n) for n in (0, 1, 2, 4)
    ]


@pytest.mark.lengthy
def test_a_rewind_on_s3_takes_one_small_write_for_each_checkpoint(tmp_path):
    root = three_checkpoints(tmp_path / "exp")
    Folder.at(root).write(f"a/{PIECES}/000002-abc", bytes(1 << 20))
    write(root, [], rewind={"trial": "a", "serial": 1, "seed": ""})
    with s3.bucket() as bucket:
        folder = Folder(bucket.filesystem, f"bucket/{tmp_path.name}")
        for file, data in contents(root).items():
            folder.write(file.relative_to(root).as_posix(), data)
        [step] = json.loads(run("doctor", bucket.uri(tmp_path.name), "--json", **bucket.env))["plan"]
        record, before = read_experiment(folder).record, folder.sizes()
        bucket.requests.clear()
        for name in step["set_aside"]:
            set_aside(record, name)
        calls, after = bucket.calls(), folder.sizes()

    assert calls == [("PUT", f"/{folder.root}/a/{folder_name(n)}/{MARK}") for n in (1, 2)]
    assert after.items() > before.items() and marked_in(name[2:] for name in after) == {1, 2}
