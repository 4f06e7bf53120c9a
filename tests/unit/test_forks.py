"""Forks and rewinds of records that are written by hand, and the commands for them."""

import base64
import hashlib
import json
import os
import pty
import signal
import subprocess
import sys
import zlib

import pytest

from tests import s3
from tests.counting import contents
from tests.lab import PROJECTS
from tests.synthetic import ended, failed, point, row, run, write
from tune_resume import DamagedRecord, ResumeError, fork, policy_ids
from tune_resume._experiment.reading import read_experiment
from tune_resume._experiment.summary import summarize
from tune_resume._fork.contents import Copier
from tune_resume._plan.going_back import RewindRequest
from tune_resume._plan.plan import Choices, make_plan
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record

SCORES = {"a": [1.0, 5.0, 2.0, float("nan")], "b": [0.0, 1.0, 2.0, 3.0]}
BLOBS = {name: hashlib.sha256(name.encode()).hexdigest() for name in ("data", "old")}


def saved(root, trial, step, size=10):
    """Write a checkpoint with a piece of its own, which also needs the first one's. Returns its event."""
    pieces = {f"{n:06d}-{hashlib.sha256(b'%d' % n).hexdigest()[:12]}": b"%d" % n for n in {0, step - 1}}
    own = {
        "weights": bytes([step]) * size,
        "tune_resume_state.json": json.dumps({"pieces": [*pieces]}).encode(),
    }
    for folder, files in ((f"checkpoint_{step - 1:06d}", own), ("tune_resume_pieces", pieces)):
        for name, data in files.items():
            Folder.at(root / trial / folder).write(name, data)
    event = point(trial, step=step, files={name: len(data) for name, data in own.items()})
    event["point"]["pickled_config"] = base64.b64encode(f"a pickle of {BLOBS['data']}".encode()).decode()
    return event | {"checksums": {name: zlib.crc32(data) for name, data in own.items()}}


def record(root, more=(), size=10):
    facts = []
    for trial, scores in SCORES.items():
        facts.append(point(trial))
        for step, score in enumerate(scores, 1):
            facts += [row(trial, step, score=score, trial_id=trial), saved(root, trial, step, size)]
    for name, digest in BLOBS.items():
        Folder.at(root).write(f"tune_resume/blobs/{digest}", name.encode())
    facts += [ended("a") | {"reason": "rule"}, *more]
    return write(root, facts, metric="score", mode="max", total_trials=9)


@pytest.fixture
def original(tmp_path):
    return record(tmp_path / "exp")


def listed(path, trial):
    return json.loads(run("status", path, "--trial", trial, "--json"))["checkpoints"]


def went_back(path, **choice):
    experiment = read_experiment(Folder.at(path))
    files = experiment.folder.sizes()
    wish = RewindRequest.of(
        **{"trial": "a", "reseed": False, "metric": None, "mode": None, "once": False} | choice
    )
    return experiment, wish.take(experiment, has_changes=False), files


def test_status_lists_the_checkpoints_of_a_trial(original):
    found = listed(original, "a")
    assert [(one["iteration"], one["metric"]) for one in found] == [(1, 1.0), (2, 5.0), (3, 2.0), (4, None)]
    assert found[1]["bytes"] == sum(file.stat().st_size for file in (original / found[1]["path"]).iterdir())
    assert f"2      5  {found[1]['bytes']} bytes  checkpoint_000001" in run(
        "status", original, "--trial", "a"
    )
    assert "Trial b of" in run("status", original, "--trial", "best")
    assert "Pass --trial with one of these ids" in run("status", original, "--trial", "c", expect=1)


def test_a_fork_holds_one_trial_up_to_its_checkpoint_and_only_the_blobs_that_it_needs(original, tmp_path):
    before, to = contents(original), tmp_path / "fork"
    output = run("fork", original, to, "--checkpoint", "best")
    assert contents(original) == before
    assert f"It is a fork of {original}: trial a at iteration 2." in output
    status = json.loads(run("status", to, "--json"))
    assert (status["state"], status["trials_to_create"], status["notes"]) == ("interrupted", 0, [])
    assert status["forked_from"]["checkpoint"] == "a/checkpoint_000001"
    assert listed(to, "a") == listed(original, "a")[:2]
    assert [path.name[:6] for path in sorted(to.glob("a/tune_resume_pieces/*"))] == ["000000", "000001"]
    assert [(to / "tune_resume/blobs" / digest).exists() for digest in BLOBS.values()] == [True, False]
    assert [json.loads(line)["score"] for line in (to / "a/result.json").read_text().splitlines()] == [1, 5]
    assert json.loads(run("doctor", to, "--json"))["plan"][0]["checkpoint"] == "a/checkpoint_000001"


def test_a_fork_at_the_end_of_a_finished_trial_is_finished_and_can_be_forked(original, tmp_path):
    first = fork(original, tmp_path / "first", trial="a")
    assert json.loads(run("status", first, "--json"))["state"] == "finished"
    assert [one["iteration"] for one in listed(fork(first, tmp_path / "second", checkpoint=3), "a")] == [
        1,
        2,
        3,
    ]
    keys = {read_experiment(Folder.at(tmp_path / n)).record.attempts[0].launch_key for n in ("exp", "second")}
    assert len(keys) == 1, "RLlib's actors get their hash seed from it"


@pytest.mark.parametrize("typed", ["2", " 2 ", "2.0", "BEST"])
def test_a_checkpoint_is_taken_as_people_type_it(original, tmp_path, typed):
    output = run("fork", original, tmp_path / "fork", "--trial", "a", "--checkpoint", typed, "--json")
    assert json.loads(output)["forked_from"]["iteration"] == 2


@pytest.mark.parametrize("typed", ["2.5", "-1", "inf", "nan", "checkpoint_000001", ""])
def test_what_is_no_iteration_is_wrong_usage(original, tmp_path, typed):
    assert "is no iteration" in run("fork", original, tmp_path / "fork", "--checkpoint", typed, expect=2)


@pytest.mark.parametrize(
    ("to", "options", "words"),
    [
        ("fork", {"checkpoint": 7}, "Choose from 1, 2, 3, 4."),
        ("fork", {"trial": "c"}, "has no trial 'c'"),
        ("full", {}, "is not empty"),
        ("full/file", {}, "is not empty"),
        ("exp/fork", {}, "inside the experiment"),
    ],
)
def test_a_refused_fork_writes_nothing(original, tmp_path, to, options, words):
    Folder.at(tmp_path).write("full/file", b"mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ResumeError, match=words):
        fork(original, tmp_path / to, **options)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("pattern", ["a/checkpoint_000002/weights", "a/*_pieces/000000-*", "*/blobs/3a*"])
def test_damage_to_what_a_fork_needs_is_refused(original, tmp_path, pattern):
    [file] = original.glob(pattern)
    file.write_bytes(b"x" * file.stat().st_size)
    with pytest.raises(DamagedRecord):
        fork(original, tmp_path / "fork", trial="a", checkpoint=3)
    assert not list(tmp_path.glob("fork/*"))


def test_a_record_with_a_path_that_leads_out_of_its_folder_is_not_forked(tmp_path):
    outside = point("b", step=1)
    outside["point"] |= {"checkpoint": "b/../../mine", "serial": 0}
    with pytest.raises(DamagedRecord, match="leads outside"):
        fork(
            record(tmp_path / "exp", [outside, saved(tmp_path / "exp", "b", 4)]), tmp_path / "fork", trial="b"
        )
    assert not (tmp_path / "fork").exists()


def test_an_earlier_checkpoint_that_a_running_original_deletes_is_left_out(
    original, tmp_path, monkeypatch, caplog
):
    def copy_while_it_runs(copier, files, copy=Copier.copy):
        (original / "b/checkpoint_000000/tune_resume_state.json").unlink(missing_ok=True)
        copy(copier, files)

    monkeypatch.setattr(Copier, "copy", copy_while_it_runs)
    to = fork(original, tmp_path / "fork", trial="b")
    assert [one["iteration"] for one in listed(to, "b")] == [2, 3, 4]
    assert "lacks the earlier b/checkpoint_000000" in caplog.text
    assert not (tmp_path / "fork/b/checkpoint_000000").exists()


@pytest.mark.lengthy
def test_a_fork_that_is_killed_at_any_write_is_never_taken_for_whole(original, tmp_path):
    job = subprocess.run(
        [sys.executable, PROJECTS / "going_back/cut_forks.py", original, tmp_path / "cut"],
        capture_output=True,
        text=True,
        check=True,
    )
    codes = json.loads(job.stdout)
    *cuts, whole = (tmp_path / "cut" / str(n) for n in range(len(codes)))
    assert codes == [-signal.SIGKILL] * len(cuts) + [0] and len(cuts) > 10
    for cut in cuts:
        assert "cut short" in run("status", cut, expect=1)
        assert "cut short" in run("fork", original, cut, expect=1)
    with pytest.raises(DamagedRecord, match="cut short"):
        policy_ids(cuts[-1] / "b")
    assert len(listed(whole, "b")) == 4


@pytest.mark.lengthy
def test_a_fork_goes_to_an_object_store_and_back(original, tmp_path):
    with s3.bucket() as bucket:
        fork(original, "bucket/fork", trial="b", to_filesystem=bucket.filesystem)
        with pytest.raises(ResumeError, match="not empty"):
            fork(original, "bucket/fork", trial="b", to_filesystem=bucket.filesystem)
        back = fork("bucket/fork", tmp_path / "back", storage_filesystem=bucket.filesystem)
    assert listed(back, "b") == listed(original, "b")


@pytest.mark.lengthy
def test_a_long_copy_shows_a_progress_bar_on_a_terminal(tmp_path):
    original, (screen, terminal) = record(tmp_path / "exp", size=5 << 20), pty.openpty()
    command = [sys.executable, "-m", "tune_resume", "fork", original, tmp_path / "fork"]
    subprocess.run(
        command, stderr=terminal, stdout=subprocess.DEVNULL, check=True, env=os.environ | {"TERM": "xterm"}
    )
    shown = os.read(screen, 1 << 16).decode(errors="replace")
    assert "Forking" in shown and "/21.0 MB" in shown


def test_a_rewind_is_in_force_from_the_moment_that_its_attempt_is_stored(original):
    _, back, files = went_back(original, checkpoint=2, reseed=True)
    write(original, [], rewind=back.rewind)
    for journal in original.glob("tune_resume/*/journal/000002-*"):
        journal.unlink()
    experiment = read_experiment(Folder.at(original))
    first, second = make_plan(experiment, files, Choices()).trials
    assert (first.action, first.point.iteration, first.trial.iteration) == ("resume", 2, 2)
    assert first.trial.seed == back.rewind["seed"] != ""
    later = [
        "checkpoint_000002",
        "checkpoint_000003",
        "tune_resume_pieces/000002",
        "tune_resume_pieces/000003",
    ]
    assert [name[2:].partition("-")[0] for name in first.set_aside] == later
    assert second.point.iteration == 4


def test_the_seed_lasts_until_a_checkpoint_has_the_new_randomness(original):
    def seed():
        return read_experiment(Folder.at(original)).trials["a"].seed

    rewind = went_back(original, checkpoint=2, reseed=True)[1].rewind
    first_report = row("a", 3, checkpoint_dir_name="checkpoint_000002", iterations_since_restore=1)
    write(original, [first_report, saved(original, "a", 3)], rewind=rewind)
    assert seed() == rewind["seed"]
    write(original, [row("a", 4), saved(original, "a", 4)])
    assert seed() == ""


def test_a_failed_trial_that_goes_back_repeats_its_steps(tmp_path):
    experiment, back, files = went_back(record(tmp_path, failed("b", "NaN")), trial="b", checkpoint=3)
    plan = make_plan(experiment, files, Choices(resume_unfinished=False, reopen=back.reopens)).trials[1]
    assert (plan.action, plan.point.iteration, plan.trial.failed_since_checkpoint) == ("resume", 3, False)


def test_a_finished_trial_takes_no_step_beyond_its_end(original):
    experiment, back, _ = went_back(original, checkpoint="latest")
    assert experiment.trials["a"].has_finished and not back.reopens and "nothing to undo" in back.notes[0]


def test_a_trial_does_not_go_on_from_a_borrowed_checkpoint_that_a_rewind_sets_aside(tmp_path):
    root = tmp_path / "exp"
    borrowed = saved(root, "a", 4) | {"trial": "b", "name": "b", "folder": "b"}
    borrowed["point"]["serial"] = 5
    original = record(root, [borrowed])
    doctor = json.loads(run("doctor", fork(original, tmp_path / "fork", trial="b"), "--json"))
    assert (doctor["plan"][0]["checkpoint"], doctor["findings"]) == ("a/checkpoint_000003", [])

    anew = [
        row("a", 3),
        saved(root, "a", 3),
        row("a", 4),
        saved(root, "a", 4),
    ]  # with the same names and sizes
    write(original, anew, rewind=went_back(original, checkpoint=2)[1].rewind)
    doctor = json.loads(run("doctor", original, "--json"))
    assert (
        doctor["plan"][1]["checkpoint"] == "b/checkpoint_000003"
        and "a/checkpoint_000003" in doctor["notes"][0]
    )


def test_a_fork_has_the_config_that_its_checkpoint_was_saved_with(original, tmp_path):
    overridden = saved(original, "b", 4) | {"checksums": None}
    overridden["point"] |= {"serial": 5, "pickled_config": ""}
    write(original, [overridden], parts={"config": BLOBS["old"]})
    forked = read_experiment(Folder.at(fork(original, tmp_path / "fork", trial="b")))
    assert (forked.latest.parts, forked.trials["b"].points[-1].serial) == ({}, 4)


def test_a_trial_that_its_scheduler_ended_takes_no_further_step_unless_its_fork_gets_a_new_rule(tmp_path):
    original = record(tmp_path / "exp", [ended("b") | {"reason": "scheduler"}])
    assert not went_back(original, trial="b", checkpoint="best")[1].reopens
    forked = read_experiment(Folder.at(fork(original, tmp_path / "fork", trial="b"))).trials["b"]
    assert (forked.has_finished, forked.reason) == (True, "rule")


def test_a_loops_fork_has_the_code_that_saved_its_checkpoint_and_not_that_of_a_later_run(original, tmp_path):
    write(original, [row("b", 5), saved(original, "b", 5)], loop="train.py", trainable="Good")
    write(original, [], loop="train.py", trainable="Broken")
    output = run("fork", original, tmp_path / "fork", "--trial", "b")
    assert "1 trial of Good" in output and f"Next: resume_or_build(config, '{tmp_path / 'fork'}')" in output


def test_a_summarized_trial_that_was_stopped_with_all_others_is_forked_to_go_on(tmp_path):
    root = tmp_path / "exp"
    facts = [point("a"), row("a", 1, done=True), saved(root, "a", 1), ended("a") | {"reason": "stop_all"}]
    summarize(Record.read(Folder.at(write(root, facts))), 1)
    fork(root, tmp_path / "fork")
    [trial] = read_experiment(Folder.at(tmp_path / "fork")).in_order()
    assert [row.values["done"] for row in trial.history] == [False]
