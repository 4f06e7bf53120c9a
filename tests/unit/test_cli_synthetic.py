"""The command on records that are written by hand: large sweeps, RLlib's configs and hostile content."""

import io
import json
import shutil
import zipfile

import pytest

from tests.synthetic import ended, failed, point, row, run, write
from tune_resume._cli import main
from tune_resume._cli.options import parse_config, parse_resources, parse_stop
from tune_resume._cli.reports.remedies import remedy_for
from tune_resume._cli.views.experiment import sparkline
from tune_resume._common.tracebacks import Frame, cause_of
from tune_resume._record.blobs import digest_of
from tune_resume._record.source import Source


def findings(path, *arguments, expect=0):
    return {
        f["topic"]: f
        for f in json.loads(run("doctor", path, "--json", *arguments, expect=expect))["findings"]
    }


def test_a_large_sweep_shows_its_best_trials_and_some_of_each_state(tmp_path):
    facts = []
    for n in range(300):
        name = f"t{n:03d}"
        facts += [
            point(name),
            row(name, 1, loss=(n - 200) ** 2),
            *(failed(name, "x") if n < 50 else [ended(name)]),
        ]
    write(tmp_path, facts, metric="loss", mode="min", total_trials=1000)

    lines = run("status", tmp_path, expect=1).splitlines()

    assert "300 trials of train: 50 failed, 250 finished, 700 to create" in lines
    listed = [line.split()[:2] for line in lines if line.startswith("  t") and "trial" not in line]
    assert listed[0] == ["t200", "finished"]
    assert ["t000", "failed"] in listed
    assert len(lines) < 30
    assert run("status", tmp_path, "--all", expect=1).count(" finished  ") == 250
    assert "and 280 more, which --all lists" in run("doctor", tmp_path, "--restart-errored", expect=1)


def test_the_metric_may_be_nested_absent_or_not_finite(tmp_path):
    returns = [1, float("nan"), 3, float("inf")]
    rows = [row("a", n, pid=7, env_runners={"episode_return_mean": r}) for n, r in enumerate(returns, 1)]
    write(tmp_path, [point("a"), *rows])

    seen = json.loads(run("status", tmp_path, "--json"))

    assert seen["metric"] == "env_runners/episode_return_mean"
    assert seen["trials"][0]["trend"] == [1, None, 3, None]
    assert "Did you mean 'pid'?" in run("status", tmp_path, "--metric", "pidd")


def test_a_sparkline_spans_its_values():
    assert sparkline([0, None, 7, 3]) == "▁ █▄"
    assert sparkline([5, 5]) == "▁▁"
    assert sparkline([-1.7e308, 1.7e308]) == "▁█"


@pytest.mark.parametrize("command", ["status", "doctor"])
def test_markup_and_escape_codes_from_trials_stay_text(tmp_path, command, monkeypatch):
    monkeypatch.setattr("rich.console.Console.is_terminal", True)
    name = "[red]a[/red]:smile:\x1b]0;title\x07"
    write(tmp_path, [point(name), *failed(name, "[bold]bad[/nope] \x1b[2J\x9b\ud800")], host="[/x]\nfake")

    output = run(command, tmp_path, expect=1, TERM="xterm", NO_COLOR=None, COLUMNS="200")

    assert r"[red]a[/red]:smile:\x1b]0;title\x07" in output
    assert (r"[/x]\nfake" if command == "status" else r"[bold]bad[/nope] \x1b[2J\x9b\ud800") in output
    assert "\x1b[31m" in output  # our own red
    assert "\x1b" not in run(command, tmp_path, expect=1, TERM="xterm", NO_COLOR="1")


@pytest.mark.parametrize("command", ["status", "doctor"])
@pytest.mark.parametrize(
    "facts",
    [
        [{"type": "row"}],
        [None],
        [point("a"), row("a", 1) | {"values": [1]}],
        [point("a"), row("a", 1, training_iteration="many")],
        [point("a"), row("a", 1, training_iteration=float("inf"))],
        [point("a") | {"point": {"surprise": 1}}],
        [point("a"), point("b") | {"ordinal": "x"}],
    ],
)
def test_a_malformed_journal_gets_a_message(tmp_path, command, facts):
    write(tmp_path, facts)

    assert "holds something that neither Tune nor tune_resume writes" in run(command, tmp_path, expect=1)


def test_one_unreadable_experiment_does_not_hide_the_others(tmp_path):
    write(tmp_path / "bad", [None])
    write(tmp_path / "good", [point("a"), ended("a")])
    (tmp_path / "notes.txt").touch()

    rows = [line.split()[:2] for line in run("status", tmp_path, expect=1).splitlines()[1:]]

    assert rows == [["bad", "unreadable"], ["good", "finished"]]


def hostile_source(name, data, size):
    def make(blobs):
        buffer = io.BytesIO()
        with zipfile.ZipFile(
            buffer, "w", zipfile.ZIP_DEFLATED if size < len(data) else zipfile.ZIP_STORED
        ) as z:
            z.writestr(name, data)
        return Source("/nowhere", {name: (size, digest_of(data))}, {}, blobs.add(buffer.getvalue()))

    return make


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        (hostile_source("../escaped.py", b"x", 1), "leads outside its folder"),
        (hostile_source("big.py", bytes(10**7), 1), "larger ones, than its index says"),
    ],
)
def test_source_that_escapes_or_swells_is_refused_before_anything_is_written(tmp_path, source, fault):
    experiment = write(tmp_path / "exp", [point("a")], source=source)

    assert fault in run("diff", experiment, "--export", tmp_path / "out", expect=1)
    assert fault in findings(experiment, expect=1)["record"]["text"]
    assert [path.name for path in tmp_path.iterdir()] == ["exp"]


@pytest.mark.parametrize(
    ("header", "encoding", "written", "shown"),
    [
        ("# coding: latin-1\n", "latin-1", "café", "café"),
        ("#!/usr/bin/env python\r\n# -*- coding: shift_jis -*-\r\n", "shift_jis", "表示", "表示"),
        ("", "utf-8-sig", "café", "café"),
        ("", "latin-1", "café", r"caf\xe9"),
        ("# coding: unknown\n", "utf-8", "café", "café"),
        ("# coding: hex\n", "utf-8", "café", "café"),
    ],
)
def test_diff_reads_a_file_in_the_encoding_that_it_declares(header, encoding, written, shown, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "a.py").write_bytes(f"{header}x = 1\n".encode(encoding))
    write(tmp_path / "exp", [point("a")], source=lambda blobs: Source.pack(project, ["a.py"], {}, blobs))
    (project / "a.py").write_bytes(f"{header}x = 1\ny = '{written}'\n".encode(encoding))
    assert f"x = 1\n+y = '{shown}'\n" in run("diff", tmp_path / "exp")


def test_diff_tells_changed_added_removed_and_binary_files_apart(tmp_path):
    project, experiment = tmp_path / "project", tmp_path / "exp"
    project.mkdir()
    for name, data in {"a.py": b"if x:\n\ty = 1\n", "gone.py": b"z\n", "w.bin": b"\0"}.items():
        (project / name).write_bytes(data)

    def as_it_is(blobs):
        return Source.pack(project, [path.name for path in project.iterdir()], {}, blobs)

    write(experiment, [point("a")], source=as_it_is)
    (project / "gone.py").unlink()
    for name, data in {"a.py": b"if x:\n\ty = 2  # \x1b[2J", "new.py": b"n\n", "w.bin": b"\0\0"}.items():
        (project / name).write_bytes(data)
    on_disk = json.loads(run("diff", experiment, "--json"))["differences"]
    write(experiment, [], source=as_it_is)
    shutil.move(project, moved := tmp_path / "moved")

    changes = [(d["file"], d["change"]) for d in on_disk]
    assert changes == [("a.py", "changed"), ("gone.py", "removed"), ("new.py", "added"), ("w.bin", "changed")]
    assert json.loads(run("diff", experiment, "--from", 1, "--to", 2, "--json"))["differences"] == on_disk
    text = run("diff", experiment, "--from", 1, "--project", moved)
    assert "-\ty = 1\n+\ty = 2  # \\x1b[2J\n\\ No newline at end of file\n" in text
    assert "The binary or large file w.bin was changed." in text
    assert "Name its folder with --project" in run("diff", experiment, expect=1)
    assert "The record has 1, 2." in run("diff", experiment, "--from", 7, expect=2)
    assert "is not empty" in run("diff", experiment, "--export", moved, expect=1)
    assert "inside the experiment" in run("diff", experiment, "--export", experiment / "out", expect=1)


def test_changed_packages_get_a_pip_line_that_a_record_cannot_put_options_in(tmp_path):
    write(
        tmp_path,
        [point("a")],
        packages={"click": "0.1", "no-such": "2.0", "--index-url=x": "1", "a": "1; rm"},
    )

    finding = findings(tmp_path)["packages"]

    assert finding["command"] == "pip install click==0.1 no-such==2.0"
    assert "no-such 2.0 -> not installed" in finding["items"]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        ({"python": "2.7.18"}, "resume under Python 2.7"),
        ({"packages": {"ray": "1.0.0"}}, "recorded under Ray 1.0.0"),
        ({"unrecorded": {"param_space": "it holds a Ray dataset"}}, "param_space was not recorded"),
        ({"unresolved": ["env/ssa_env"], "names": {"env": ["ssa-env"]}}, "Did you mean 'ssa-env'?"),
        ({"artifacts": {"0" * 64: ""}}, "the index of an artifact, is missing"),
    ],
)
def test_what_a_resume_would_refuse_is_a_problem(tmp_path, attempt, message):
    output = run("doctor", write(tmp_path, [point("a")], **attempt), expect=1)

    assert "will not resume" in output
    assert message in output


def test_a_name_that_a_resume_has_registered_is_no_longer_missing(tmp_path):
    assert findings(write(tmp_path, [point("a")], unresolved=["env/e"], names={"env": ["e"]})) == {}


def test_paths_that_are_gone_are_listed_until_they_are_overridden(tmp_path):
    gone = str(tmp_path / "gone")
    config = {"env": "ALE/Pong-v5", "here": str(tmp_path), "env_config": {"data": gone}}
    write(tmp_path, [point("a", config), point("b", config)])

    assert findings(tmp_path)["paths"]["items"] == [f"env_config.data = {gone}"]
    write(tmp_path, [], changes=[f"config[env_config/data]: {gone!r} -> {str(tmp_path)!r}"])
    assert findings(tmp_path) == {}


BUFFER, KEPT = {"replay_buffer_config": {"capacity": 9}}, {"store_buffer_in_checkpoints": True}
NEW_STACK = {"enable_env_runner_and_connector_v2": True}


@pytest.mark.parametrize(
    ("trainable", "config", "files", "lost"),
    [
        ("DQN", {}, {}, ["replay buffer"]),
        ("Mine", BUFFER, {}, ["replay buffer"]),
        ("DQN", BUFFER | KEPT, {}, []),
        ("DQN", BUFFER | KEPT | NEW_STACK, {}, ["replay buffer"]),
        ("BufferedDQN", BUFFER | NEW_STACK, {"buffer.pkl": 1}, []),
        ("APEX", {"replay_buffer_config": {"no_local_replay_buffer": True}}, {}, []),
        ("PPO", {"env_task_fn": -1, "replay_buffer_config": {}}, {}, []),
        ("PPO", {"env_task_fn": "<function harder>"}, {}, ["curriculum"]),
    ],
)
def test_what_rllibs_own_checkpoints_leave_out_is_named(tmp_path, trainable, config, files, lost):
    write(tmp_path, [point("a", config, 1, files)], trainable=trainable, rllib=True)

    assert list(findings(tmp_path)) == ["state", *lost]


def traceback(exception, *files):
    frames = "".join(f'  File "{file}", line 7, in step\n    work()\n    ^^^^^^\n' for file in files)
    return f"\x1b[36mray::PPO.train()\x1b[39m (pid=1, ip=127.0.0.1)\n{frames}{exception}\n"


RAYS = "/venv/lib/python3.11/site-packages/ray/rllib/algorithm.py"


def test_a_chain_is_cut_to_its_root_and_the_users_last_frame():
    root = traceback(
        "my.errors.Bad: no: never\nmore", "/p/main.py", "/p/envs/a.py", RAYS, "/usr/lib/python3.11/os.py"
    )
    link = "\nDuring handling of the above exception, another exception occurred:\n\n"

    cause = cause_of(root + link + traceback("ray.rllib.utils.error.EnvError: bad env", RAYS), ["/p"])

    assert cause.exception == "Bad: no: never"
    assert cause.frame == Frame("envs/a.py", 7, "step", "work()")
    assert cause.raised_as == "EnvError: bad env"


def test_one_cause_is_recognised_across_numbers_and_the_places_that_code_runs_from():
    at_launch = cause_of(
        traceback("KeyError: 3 at 0x7f3a", r"C:\p\a.py", r"C:\Python311\Lib\os.py"), [r"C:\p"]
    )
    recorded = f"/home/me/.cache/tune_resume/source/{'a' * 64}/parent/project/a.py"

    assert at_launch.key == cause_of(traceback("KeyError: 41 at 0x55", recorded)).key
    assert at_launch.key != cause_of(traceback("KeyError: 3 at 0x7f3a", "b.py")).key
    assert at_launch.key != cause_of(traceback("KeyError: 'obs'", recorded)).key


def test_an_error_without_a_traceback_keeps_its_first_line_and_gets_a_remedy():
    text = "The actor died unexpectedly before finishing this task.\n\tclass_name: PPO\n"

    assert cause_of(text).exception == "The actor died unexpectedly before finishing this task."
    assert "died without an exception" in remedy_for(text)
    assert remedy_for(traceback("IndexError: list index out of range", "/p/a.py")) is None


def test_typed_options_become_arguments():
    typed = [
        "env_config.path=/data/a=b",
        "env_config.n=2",
        "lr=1e-3",
        "net=[64, 64]",
        "a=True",
        "b=null",
        'c="7"',
    ]

    assert parse_config(None, None, typed) == {
        "env_config": {"path": "/data/a=b", "n": 2},
        "lr": 0.001,
        "net": [64, 64],
        "a": True,
        "b": None,
        "c": "7",
    }
    assert parse_stop(None, None, ["env_runners/episode_return_mean=1.5"]) == {
        "env_runners/episode_return_mean": 1.5
    }
    assert parse_resources(None, None, ["CPU=1,gpus=0.5", "TPU=1"]) == {"cpu": 1, "gpu": 0.5, "TPU": 1}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("--stop 20", "'20' is not KEY=VALUE. Write it like training_iteration=20."),
        ("--stop training_iteration=many", "training_iteration needs a number"),
        ("--stop a=1 --stop a=2", "a is given twice"),
        ("--resources cpu=0", "one must be above 0"),
        ("--config a.b=1 --config a=2", "a is given both as a whole and in part"),
        ("--config a..b=1", "has an empty part"),
        ("--config net=[64,", "not a whole list or dict"),
        ("--num-samples 0", "Give the new total"),
        ("--resume-errored --restart-errored", "exclude each other"),
        ("--address ray://127.0.0.1:1", "ray job submit"),
    ],
)
def test_a_mistyped_option_is_wrong_usage(tmp_path, typed, message):
    assert message in run("resume", tmp_path, *typed.split(), expect=2)


@pytest.mark.parametrize("command", main.list_commands(None))
@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help_needs_no_path(command, flag):
    assert run(command, flag).count("Show this message") == 1


def test_doctor_names_the_actors_that_a_resume_needs(tmp_path):
    write(tmp_path, [point("a")], named=[{"kind": "actor", "name": "syllabus", "namespace": ""}])
    assert "A resume is refused without the actor 'syllabus'" in run("doctor", tmp_path)
