"""The command as a process, on real experiments."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.counting import attempts, contents, expected, history, hold, launch, steps, trial_folders
from tests.lab import PROJECTS, Lab
from tests.s3 import bucket

PROGRAMS = PROJECTS / "cli"

COMMAND = str(Path(sys.executable).with_name("tune-resume"))


def run(*arguments, expect=0, **env):
    usual = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "FORCE_COLOR")}
    done = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", env=usual | env, timeout=120
    )
    assert done.returncode == expect, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def data(*arguments, expect=0):
    return json.loads(run(*arguments, "--json", expect=expect).stdout)


def start_resume(lab, experiment, *arguments, cwd=None):
    return lab.spawn("resume", experiment, *arguments, cwd=cwd or lab.empty, python=COMMAND)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One Ray makes them all. The last, "exp", is looked at while it runs and is then killed."""
    lab = Lab(tmp_path_factory.mktemp("made"))
    marker = hold(lab, 7)
    for x in (12, 13, 21):
        (lab.root / f"fail-{x}-3").touch()
    job = launch(lab, PROGRAMS / "experiments.py")
    try:
        job.wait_until(lambda: steps(lab).count(7) == 2)
        job.wait_until(lambda: all(step["iteration"] == 6 for step in data("doctor", lab.experiment)["plan"]))
        lab.live = {command: data(command, lab.experiment) for command in ("status", "doctor")}
        lab.driver = job.process.pid
    finally:
        job.kill()
    for path in (marker, *lab.root.glob("fail-*")):
        path.unlink()
    return lab


@pytest.fixture
def copy(made, lab):
    return lambda name: Path(shutil.copytree(made.results / name, lab.results / name))


@pytest.mark.every_ray
def test_a_healthy_experiment_is_fine(made):
    path = made.results / "healthy"

    [trial] = data("status", path)["trials"]

    assert trial["trend"] == [expected(3, step) for step in range(1, 6)]
    assert (path / trial["checkpoint"] / "state.json").exists()
    lines = [" ".join(line.split()) for line in run("status", path.as_uri()).stdout.splitlines()]
    assert any(line.startswith(f"{trial['id']} finished 5 checkpoint_000004 45 ▁▂▃▅█") for line in lines)
    assert any(line.startswith("1 launch 20") for line in lines)
    assert run("doctor", path).stdout == f"{path} has no trial left to run.\n\nPlan: 1 finished\n"
    assert run("diff", path).stdout == ""


def test_a_live_driver_is_told_from_a_killed_one(made):
    killed = data("status", made.experiment)

    assert f"process {made.driver} on " in made.live["status"]["driver"]
    assert made.live["status"]["counts"] == {"running": 2}
    assert made.live["doctor"]["verdict"] == "running"
    assert (killed["driver"], killed["state"], killed["counts"]) == (None, "interrupted", {"interrupted": 2})


def test_a_results_root_gets_one_line_for_each_experiment(made):
    lines = run("status", made.results, expect=1).stdout.splitlines()

    states = {"exp": "interrupted", "healthy": "finished"} | dict.fromkeys(
        ("failed", "twice", "unrecorded"), "failed"
    )
    assert dict(line.split()[:2] for line in lines[1:]) == states
    assert {
        Path(e["experiment"]).name: e["state"] for e in data("status", made.results, expect=1)["experiments"]
    } == states


@pytest.mark.every_ray
def test_resume_does_what_doctor_planned_for_a_killed_and_torn_experiment(lab, copy):
    path = copy("exp")
    (trial_folders(path)[1] / "checkpoint_000002/state.json").write_text("{")

    report, plan = run("doctor", path).stdout, data("doctor", path)["plan"]
    job = start_resume(lab, path, "--stop", "training_iteration=10", "--resources", "cpu=0.5").finish()

    assert f"{path} will resume." in report
    assert "checkpoint_000001 (iter 4)" in report
    assert "set checkpoint_000002 aside" in report
    assert [(step["iteration"], step["repeats"]) for step in plan] == [(6, 0), (4, 2)]
    for x, step, folder in zip((1, 2), plan, trial_folders(path), strict=True):
        assert steps(lab, x) == list(range(step["iteration"] + 1, 11))
        assert history(folder, "value")[-1] == expected(x, 10)
        assert all(
            (path / "tune_resume/experiment-1/replaced/2" / name).exists() for name in step["set_aside"]
        )
    summary = job.output[job.output.rindex(f"{path}: finished") :]
    assert "2 trials of Counter: 2 finished" in summary
    assert "stop: {'training_iteration': 8} -> {'training_iteration': 10}" in summary


def test_failures_are_grouped_and_split_by_attempt_and_resume_exits_1(lab, copy):
    path = copy("failed")
    [before] = data("doctor", path, expect=1)["failures"]
    (lab.root / "fail-13-4").touch()

    start_resume(lab, path, "--resume-errored", "--config", "scale=10").finish(expect=1)

    assert (before["exception"], before["count"]) == ("ValueError: boom at 3", 2)
    assert (before["frame"]["file"], before["frame"]["function"]) == ("counting.py", "work")
    assert history(trial_folders(path)[0], "value")[-1] == 12 * (1 + 2) + 120 * (3 + 4 + 5)
    now, earlier = data("doctor", path, expect=1)["failures"]
    assert earlier == before | {"when": "earlier", "still_failed": []}
    assert (now["exception"], now["attempts"]) == ("ValueError: boom at 4", [2])
    assert (now["frame"], now["still_failed"]) == (before["frame"], before["trials"][1:])
    assert now["last"] >= attempts(path)[1]["time"]


@pytest.mark.every_ray
def test_an_old_env_error_is_kept_apart_from_a_newer_type_error(made):
    path = made.results / "twice"
    [errors] = path.glob("*/error.txt")
    assert "EnvError" in errors.read_text()
    assert "TypeError" in errors.read_text()

    report = run("doctor", path, expect=1).stdout

    now, earlier = report.split("Failures in this attempt")[1].split("Earlier failures")
    assert "TypeError: object of type 'int' has no len()" in now
    assert 'return len(config["size"])' in now
    assert "EnvError" not in now
    assert "EnvError: The env string you provided ('ssa_env')" in earlier
    assert "site-packages" not in report


@pytest.mark.slow
def test_an_unrecorded_experiment_is_marked_unverified_and_can_be_taken_over(made, lab, copy):
    path = copy("unrecorded")
    diagnosis = data("doctor", path, "--resume-errored", expect=1)
    assert "has no record" in run("diff", path, expect=1).stderr

    start_resume(lab, path, "--resume-errored", "--trainable", "counting:count", cwd=made.project).finish()

    assert not diagnosis["verified"]
    assert {finding["level"] for finding in diagnosis["findings"]} == {"unverified"}
    assert ["trainable 'count'"] in [finding["items"] for finding in diagnosis["findings"]]
    assert [step["iteration"] for step in diagnosis["plan"]] == [2]
    assert steps(lab) == [3, 4, 5]
    after = data("doctor", path)
    assert after["verified"]
    assert [(f["when"], f["exception"], f["count"]) for f in after["failures"]] == [
        ("earlier", "ValueError: boom at 3", 1)
    ]


def test_a_damaged_record_is_a_problem_that_resume_refuses_too(lab, copy):
    path = copy("exp")
    (path / "tune_resume/blobs" / attempts(path)[0]["parts"]["trainable"]).write_bytes(b"torn")
    fault = "which holds trainable, does not match its hash"

    assert fault in run("doctor", path, expect=1).stdout
    refused = start_resume(lab, path).finish(expect=1).output
    assert fault in refused
    assert "Traceback" not in refused

    (path / "tune_resume/manifest.json").write_text("{")
    for command in ("status", "doctor", "diff"):
        assert data(command, path, expect=1)["error"] == "DamagedRecord"


def test_diff_prints_a_patch_of_the_edits_and_exports_the_recorded_source(made, lab):
    shutil.copytree(made.project, edited := lab.root / "edited")
    source = (made.project / "counting.py").read_text()
    (edited / "counting.py").write_text(source.replace("boom", "bang"))

    patch = run("diff", made.experiment, "--project", edited).stdout
    run("diff", made.experiment, "--export", lab.root / "out")

    assert patch.startswith("--- a/counting.py\n+++ b/counting.py\n@@ ")
    assert '\n+        raise ValueError(f"bang at {step}")\n' in patch
    assert (lab.root / "out/counting.py").read_text() == source


def test_looking_imports_no_ray_unpickles_nothing_and_writes_nothing(lab, copy):
    class Trap:
        def __reduce__(self):
            return open, (str(lab.root / "sprung"), "w")

    paths = [copy(name) for name in ("exp", "failed", "unrecorded")]
    for file in lab.results.rglob("*.pkl"):
        file.write_bytes(pickle.dumps(Trap()))
    before = contents(lab.results)

    assert lab.run_elsewhere(PROGRAMS / "look.py", *paths).answer == [[], False]
    assert contents(lab.results) == before
    assert not (lab.root / "sprung").exists()


def test_output_fits_narrow_terminals_plain_encodings_and_closed_pipes(made):
    path = made.results / "failed"

    narrow = run("status", path, expect=1, COLUMNS="50", PYTHONIOENCODING="ascii").stdout
    piped = run("doctor", path, expect=1).stdout
    with subprocess.Popen([COMMAND, "status", path], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as cut:
        cut.stdout.close()
        assert cut.stderr.read() == b""

    assert max(len(line) for line in narrow.splitlines() if str(path) not in line) <= 50
    assert "_@" in narrow
    assert "\x1b" not in piped
    assert " \n" not in piped


def test_a_wrong_path_is_wrong_usage_under_both_names(made):
    assert "Did you mean 'healthy'?" in run("status", made.results / "helthy", expect=2).stderr
    assert str(made.experiment) in run("doctor", made.results, expect=2).stderr
    inside = [sys.executable, "-m", "tune_resume", "resume", trial_folders(made.experiment)[0]]
    done = subprocess.run(inside, capture_output=True, text=True, env=os.environ)
    assert (done.returncode, f"Pass {made.experiment}." in done.stderr) == (2, True)


def test_an_experiment_on_s3_reads_as_it_does_on_disk(made):
    path = made.results / "failed"
    with bucket() as s3:
        for file, content in contents(path).items():
            with s3.filesystem.open_output_stream(f"bucket/exp/{file.relative_to(path)}") as stream:
                stream.write(content)

        for command in ("status", "doctor"):
            remote = json.loads(run(command, s3.uri("exp"), "--json", expect=1, **s3.env).stdout)
            assert remote == data(command, path, expect=1) | {"experiment": s3.uri("exp")}


@pytest.mark.slow
def test_resume_takes_registrations_and_then_edits_from_the_current_folder(made, lab, copy):
    path, source = copy("unrecorded"), (made.project / "counting.py").read_text()
    lab.write("counting.py", source)
    lab.write("names.py", "from counting import *\ntune.register_trainable('count', count)\n")
    (lab.root / "fail-21-4").touch()

    first = ("resume", path, "--resume-errored", "--import", "names")
    lab.spawn("-m", "tune_resume", *first).finish(expect=1)
    lab.write("counting.py", source.replace('raise ValueError(f"boom at {step}")', "value = 0"))
    start_resume(lab, path, "--resume-errored", "--code", "current", cwd=lab.project).finish()

    assert history(trial_folders(path)[0], "value") == [21, 63, 126, 84, 189]
    [edit] = data("diff", path, "--from", 1, "--to", 2)["differences"]
    assert edit["file"] == "counting.py"
    assert "+        value = 0\n" in edit["patch"]


@pytest.mark.slow
def test_sigterm_ends_a_resume_with_143_and_leaves_it_resumable(lab, copy):
    path = copy("exp")
    job = start_resume(lab, path, "--stop", "training_iteration=100000", "--config", "pause=0.05")
    job.wait_until(lambda: 10 in steps(lab))

    job.signal_driver(signal.SIGTERM)

    job.finish(expect=143)
    assert data("doctor", path)["verdict"] == "resumes"


@pytest.mark.slow
def test_resume_runs_on_the_cluster_at_the_address(lab, copy):
    path = copy("exp")

    assert lab.run_elsewhere(PROGRAMS / "resume_at_address.py", COMMAND, "resume", path).answer == 0
    assert sorted(steps(lab)) == [7, 7, 8, 8]


@pytest.mark.slow
def test_the_index_error_that_hides_a_missing_env_is_explained(lab):
    lab.run(PROGRAMS / "misspelt_env.py")

    diagnosis = data("doctor", lab.experiment, "--resume-errored", expect=1)

    [failure] = diagnosis["failures"]
    findings = {finding["topic"]: finding["text"] for finding in diagnosis["findings"]}
    assert failure["exception"] == "IndexError: list index out of range"
    assert "the env is not registered" in failure["remedy"]
    assert diagnosis["verdict"] == "refused"
    assert "Did you mean 'ssa-env'?" in findings["names"]
    assert "replay buffer" not in findings
