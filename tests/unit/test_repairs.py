"""What a resume makes of damaged, copied and shared folders, on records that are written by hand."""

import json
import os
import zlib

import pyarrow.fs
import pytest

from tests.counting import history
from tests.synthetic import ended, point, row, run, write
from tune_resume import DamagedRecord, ResumeError, fork
from tune_resume._experiment.reading import read_experiment
from tune_resume._record.folder import Folder
from tune_resume._rllib.loading.selection import select
from tune_resume._run.realignment.continuation import Position, position_of

STATE = b"some weights"


def put(root, name, data=STATE):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_bytes(data)


def saved(step, has_checksum=True):
    checksums = {"checksums": {"state.pkl": zlib.crc32(STATE)}} if has_checksum else {}
    return [row("a", step), point("a", step=step, files={"state.pkl": len(STATE)}) | checksums]


def store(root, *steps):
    for step in steps:
        put(root, f"a/checkpoint_{step - 1:06d}/state.pkl")


def log(root, steps, **more):
    lines = ({"training_iteration": n, "trial_id": "a", **{k: v(n) for k, v in more.items()}} for n in steps)
    put(root, "a/result.json", "".join(f"{json.dumps(line)}\n" for line in lines).encode())


def doctor(root):
    diagnosis = json.loads(run("doctor", root, "--json"))
    return diagnosis["plan"][0], " ".join(diagnosis["notes"])


@pytest.mark.parametrize(
    ("has_checksum", "damage"), [(True, b"some weighty"), (True, bytes(12)), (False, bytes(12))]
)
def test_a_checkpoint_with_the_wrong_bytes_gives_way_to_the_one_before(tmp_path, has_checksum, damage):
    write(tmp_path, [point("a"), *(fact for step in (1, 2, 3) for fact in saved(step, has_checksum))])
    store(tmp_path, 1, 2, 3)
    assert doctor(tmp_path)[0]["iteration"] == 3
    put(tmp_path, "a/checkpoint_000002/state.pkl", damage)

    plan, notes = doctor(tmp_path)

    assert (plan["iteration"], plan["set_aside"]) == (2, ["a/checkpoint_000002"])
    assert "a/checkpoint_000002 is damaged: state.pkl" in notes


@pytest.mark.parametrize(
    ("journaled", "logged", "attempt", "iteration"),
    [
        (2, 7, {}, 7),  # the rows name the checkpoint
        (2, 0, {}, 7),  # the journaled ones have come evenly
        (0, 0, {"checkpoint_frequency": 3}, 21),
        (2, 0, {"stop_limits": {"training_iteration": 7}}, 6),  # a step from 7 would be one too many
    ],
)
def test_a_copy_whose_journal_is_behind_goes_on_from_its_whole_checkpoints(
    tmp_path, journaled, logged, attempt, iteration
):
    write(
        tmp_path, [point("a"), *(fact for step in range(1, journaled + 1) for fact in saved(step))], **attempt
    )
    store(tmp_path, 6, 7)
    put(tmp_path, "a/checkpoint_000007/state.pkl", STATE[:4])
    log(tmp_path, range(1, logged + 1), checkpoint_dir_name=lambda n: f"checkpoint_{n - 1:06d}")

    plan, notes = doctor(tmp_path)

    assert (plan["action"], plan["iteration"]) == ("resume", iteration)
    assert "as in a copy of a running experiment" in notes
    assert ("rows that no file holds" in notes) == (not logged)


def test_a_trial_that_finished_after_its_journal_was_copied_stays_finished(tmp_path):
    write(tmp_path, [point("a"), *saved(1)])
    store(tmp_path, 4)
    log(tmp_path, range(1, 5), done=lambda n: n == 4)
    plan, _ = doctor(tmp_path)
    assert (plan["action"], plan["checkpoint"]) == ("finished", "a/checkpoint_000003")


def test_the_one_checkpoint_that_a_kill_can_leave_unjournaled_is_not_trusted(tmp_path):
    write(tmp_path, [point("a")], checkpoint_frequency=1)
    store(tmp_path, 1)
    plan, notes = doctor(tmp_path)
    assert (plan["action"], plan["set_aside"], notes) == ("start", ["a/checkpoint_000000"], "")


def test_checkpoints_that_cannot_be_used_and_a_finished_trials_lost_one_are_named(tmp_path):
    write(tmp_path / "unknown", [point("a")])
    store(tmp_path / "unknown", 5)
    write(tmp_path / "lost", [point("a"), *saved(1), ended("a")])

    assert "cannot restore trial a from a/checkpoint_000004" in doctor(tmp_path / "unknown")[1]
    assert "The last checkpoint of the finished a is missing" in doctor(tmp_path / "lost")[1]


def test_a_trial_that_only_its_folder_knows_is_named_and_a_backup_is_not(tmp_path):
    write(tmp_path, [point("x1")])
    for folder in ("train_x2", "train_x1_backup", "best"):
        put(tmp_path, f"{folder}/checkpoint_000003/state.pkl")
    [note] = read_experiment(Folder.at(tmp_path)).notes
    assert "knows the trials in train_x2, as in a copy" in note


def test_a_gap_in_the_journal_is_filled_from_result_json(tmp_path):
    write(tmp_path, [point("a"), row("a", 1), row("a", 4), *saved(5)])
    store(tmp_path, 5)
    log(tmp_path, range(1, 6))

    found = read_experiment(Folder.at(tmp_path))

    rows = sorted(found.trials["a"].rows.items(), key=lambda pair: (pair[1].clock, pair[0]))
    assert [row.values["training_iteration"] for _, row in rows] == [1, 2, 3, 4, 5]
    assert (len(found.caught_up), found.notes_on_files) == (2, [])


def test_only_what_tune_wrote_is_set_aside(tmp_path):
    write(tmp_path, [point("a"), row("a", 1)])
    for name in (
        "checkpoint_5/w",
        "checkpoint_000000/w",
        "checkpoint_000001/w",
        "checkpoint_000009",
        "tb/result.json",
    ):
        put(tmp_path, f"a/{name}")
    put(tmp_path, "a/events.out.tfevents.1.host", b"..ray/tune/loss..")
    put(tmp_path, "a/events.out.tfevents.2.host", b"..train/loss..")

    assert doctor(tmp_path)[0]["set_aside"] == ["a/events.out.tfevents.1.host"]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_moving_follows_no_link_and_overwrites_nothing(tmp_path, is_wrapped):
    put(tmp_path, "images/cat.txt")
    filesystem = pyarrow.fs.SubTreeFileSystem(str(tmp_path), pyarrow.fs.LocalFileSystem())
    folder = Folder(filesystem, "exp") if is_wrapped else Folder.at(tmp_path / "exp")
    (tmp_path / "exp/t/inside").mkdir(parents=True)
    (tmp_path / "exp/t/inside/data").symlink_to(tmp_path / "images")
    (tmp_path / "exp/t/link").symlink_to(tmp_path / "images")

    for name in ("t/inside", "t/link"):
        folder.move(name, folder / "aside")
    put(tmp_path, "exp/t/inside/second")
    folder.move("t/inside", folder / "aside")

    assert os.listdir(tmp_path / "images") == ["cat.txt"]
    assert sorted(os.listdir(tmp_path / "exp/aside/t")) == ["inside", "inside.2", "link"]
    assert (tmp_path / "exp/aside/t/inside/data").is_symlink()


def test_a_listing_survives_links_in_circles_and_names_that_are_not_utf8(tmp_path):
    put(tmp_path, name := os.fsdecode(b"t/caf\xe9"))
    (tmp_path / "t/up").symlink_to(tmp_path.parent)
    (tmp_path / "t/nowhere").symlink_to("gone")
    assert Folder.at(tmp_path).sizes() == {name: len(STATE)}


@pytest.mark.parametrize("pattern", ["manifest.json", "*/attempts/*", "*/journal/*.pack"])
def test_a_record_file_of_absurd_size_is_refused_unread(tmp_path, pattern):
    [file] = write(tmp_path, [point("a")]).glob(f"tune_resume/{pattern}")
    os.truncate(file, 1 << 40)
    with pytest.raises(DamagedRecord, match=f"{file.name} is over .* MiB, the limit"):
        read_experiment(Folder.at(tmp_path))
    file.unlink()


def test_a_stray_folder_and_a_malformed_journal_get_our_errors(tmp_path):
    (write(tmp_path / "stray", [point("a")]) / "tune_resume/experiment-1/attempts/backup").mkdir()
    with pytest.raises(ResumeError, match=r"attempts/backup is a folder.*Move it away"):
        read_experiment(Folder.at(tmp_path / "stray"))
    with pytest.raises(DamagedRecord):
        read_experiment(Folder.at(write(tmp_path / "malformed", [None])))


def series(**columns):
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize(
    ("earlier", "new", "position"),
    [
        (series(step=[1, 2, 3]), {"step": 4}, Position(3)),
        (series(step=[1, 2, 3]), {"step": 3}, Position(2)),
        (series(step=[1, 2, 3]), {"step": 1}, Position(0)),
        (series(step=[1, 2, 3]), {"step": 6}, Position(3, skipped=2)),
        (series(epoch=[0], batch_size=[32]), {"epoch": 1, "batch_size": 32}, Position(1)),
        (series(episode_steps=[20, 31]), {"episode_steps": 45}, None),
        (series(n=[10, 20, 30], loss=[0.3, 0.5, 0.1]), {"n": 40, "loss": 0.3}, Position(3)),
        (series(env_steps=[4000, 8020, 11990]), {"env_steps": 4011}, Position(0)),
        (series(loss=[0.9, 0.2, 0.5]), {"loss": 0.9}, Position(0)),
        (series(accuracy=[0.9, 0.2, 0.5]), {"accuracy": 0.5}, Position(2, is_certain=False)),
        (series(a=[0.9, 0.2, 0.5], b=[0.1, 0.4, 0.3]), {"a": 0.5, "b": 0.3}, Position(2)),
        (series(loss=[0.9, 0.5, 0.3, 0.2]), {"loss": 0.15}, Position(4, is_certain=False)),
        (series(loss=[0.9, 0.5, 0.3, 0.2]), {"loss": 0.85}, Position(0, is_certain=False)),
        (series(loss=[0.2, 0.9, 0.1, 0.6]), {"loss": 0.61}, None),
        (series(now=[1_800_000_000 + n for n in range(5)]), {"now": 1_800_000_099}, None),
        (series(training_iteration=[1, 2, 3]), {"training_iteration": 1}, None),
    ],
)
def test_the_first_result_tells_where_a_trial_has_gone_on_from(earlier, new, position):
    assert position_of(new, earlier) == position


def test_a_fork_status_and_the_loaders_have_the_rows_that_only_result_json_holds(tmp_path):
    root = write(tmp_path / "exp", [point("a"), *saved(1)])
    write(root, [row("a", 2), row("a", 3)])
    write(root, [point("a", step=3, files={"state.pkl": len(STATE)}), *saved(4)])
    next(root.glob("tune_resume/*/journal/000002-*")).write_bytes(b"")
    store(root, 1, 3, 4)
    log(root, range(1, 5), score=lambda step: step % 4)

    fork(root, tmp_path / "copy")

    assert history(tmp_path / "copy/a") == [1, 2, 3, 4]
    assert select(root, checkpoint="best", metric="score", mode="max").folder.name == "checkpoint_000002"
    assert json.loads(run("status", root, "--metric", "score", "--json"))["trials"][0]["trend"][1:3] == [2, 3]
