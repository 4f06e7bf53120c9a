"""Hand-written loops are killed, signalled, changed and taken back, and end as uninterrupted ones."""

import json
import signal

import pytest

from tests import s3
from tests.counting import attempts, csv_rows, history, tensorboard_points, trial_folders
from tests.lab import PROJECTS, json_lines
from tests.stacks import HAS_NEW_STACK, STACKS
from tests.synthetic import run
from tune_resume._rllib.state.carrier import read_state

PROGRAMS = PROJECTS / "loop"
STACK = "new" if HAS_NEW_STACK else "old"
CASES = list(dict.fromkeys([f"PPO {STACK} plain", "PPO old plain", f"DQN {STACK} plain"]))
EIGHT = list(range(1, 9))


def copy_project(lab):
    for module in (
        "whole_state/cases.py",
        "whole_state/worlds.py",
        "whole_state/witness.py",
        "loop/looping.py",
    ):
        lab.copy(module)


def start(lab, *cases, plain=False, **options):
    env = {"OPTIONS": json.dumps(options), "PLAIN": "1" * plain}
    return lab.start(PROGRAMS / "train.py", *cases, env=env)


def iterations(lab, name):
    return [iteration for iteration, _ in json_lines(lab.root / f"{name}.notes")]


def held(lab, case, iteration, *arguments, **options):
    """Start the script, and return it with the file that keeps its loop in the body of this iteration."""
    hold, before = lab.root / f"hold-{case}-{iteration}", iterations(lab, case).count(iteration)
    hold.touch()
    job = start(lab, *arguments or [case], **options)
    job.wait_until(lambda: iterations(lab, case).count(iteration) > before)
    return job, hold


def uninterrupted(lab, case):
    return json.loads((lab.results / f"{case}.json").read_text())


def checkpoints(experiment):
    [trial] = json.loads(run("status", experiment, "--json"))["trials"]
    listing = json.loads(run("status", experiment, "--trial", trial["id"], "--json"))
    return [one["iteration"] for one in listing["checkpoints"]]


@pytest.mark.every_ray
@pytest.mark.parametrize("cases", [CASES[:1], pytest.param(CASES[1:], marks=pytest.mark.slow)], ids=", ".join)
def test_killed_loops_end_with_the_weights_and_the_variables_of_plain_ones(lab, cases):
    options = {"checkpoint_frequency": 3, "num_to_keep": 2}
    copy_project(lab)
    for done, case in enumerate(cases):
        job, hold = held(lab, case, 5, *cases[max(done - 1, 0) :], plain=not done, **options)
        job.kill()
        hold.unlink()
    assert json.loads(run("status", lab.results / case, "--json"))["state"] == "interrupted"
    outcomes = start(lab, *cases, **options).finish().answer
    for case in cases:
        assert outcomes[case] == uninterrupted(lab, case)
        assert iterations(lab, case) == [1, 2, 3, 4, 5, 4, 5, 6, 7, 8]
        [folder] = trial_folders(lab.results / case)
        assert history(folder) == [int(row["training_iteration"]) for row in csv_rows(folder)] == EIGHT
        assert len(tensorboard_points(folder, "ray/tune/iterations_since_restore")) == 8
        assert checkpoints(lab.results / case) == [6, 8]
        [trial] = json.loads(run("status", lab.results / case, "--json"))["trials"]
        assert trial["state"] == "finished"
        assert [repeat["difference"] for repeat in trial["repeats"]] == [None]
    output = "".join(job.output for job in lab.jobs)
    assert not any(
        text in output for text in ("begin anew", "cannot be saved", "because of", "script changed them")
    )


@pytest.mark.slow
def test_signals_and_exceptions_save_only_whole_iterations(lab):
    case, experiment = "PPO old remote_plain", lab.results / "PPO old remote_plain"
    copy_project(lab)
    for iteration, number, code in ((2, signal.SIGTERM, 143), (3, signal.SIGUSR1, 0)):
        job, hold = held(lab, case, iteration, plain=iteration == 2)
        if number == signal.SIGTERM:
            assert "ExperimentInUse" in start(lab, case).finish(expect=1).output
        job.signal_driver(number)
        hold.unlink()
        assert f"Stopped at iteration {iteration}" in job.finish(expect=code).output
        assert "ANSWER" not in job.output and checkpoints(experiment)[-1] == iteration
    assert "run its script again" in run("status", experiment)

    job, hold = held(lab, case, 4)
    job.signal_all(signal.SIGTERM)  # the env runners die, so there is no whole state to save
    job.wait_until(lambda: not any("RolloutWorker" in line for line in job.command_lines()))
    hold.unlink()
    job.finish(expect=None)
    assert checkpoints(experiment) == [2, 3]

    (fault := lab.root / f"fail-{case}-6").touch()
    start(lab, case, checkpoint_every_s=0).finish(expect=1)
    assert checkpoints(experiment) == [4, 5]
    doctor = run("doctor", experiment)
    assert "a bug in the body" in doctor and "its script is run again" in doctor
    fault.unlink()
    assert start(lab, case).finish().answer[case] == uninterrupted(lab, case)
    assert iterations(lab, case) == [1, 2, 3, 4, 4, 5, 6, 6, 7, 8]
    last = max(experiment.glob("*/checkpoint_*"))
    assert ("runner", 1) in read_state(last).processes, "it was saved before stop() ended the env runners"


@pytest.mark.slow
@STACKS
def test_a_loop_is_changed_taken_back_forked_and_loaded(shared_lab, stack):
    lab = shared_lab
    copy_project(lab)
    job = lab.run(PROGRAMS / "second_thoughts.py", stack)
    seen, first = job.answer, dict(json_lines(lab.root / "first.notes"))

    assert "no checkpoint to go back to" in seen["nowhere"]
    assert "fcnet_hiddens]: [8] -> [9] (the checkpoint's weights fit only" in seen["network"]
    assert "Choose from 1, 2, 3, 4." in seen["absent"]
    assert "goes on when its script is run again" in seen["restore"] and "main.py" in seen["restore"]
    assert "start_from=" in seen["checkpoint"]
    assert seen["is_untouched"]

    at_two = {"began": [2, first[2]]}
    assert seen["again"] == seen["forked"] == seen["first"] | at_two
    assert seen["requeued"]["began"] == [4, first[4]] and "has gone back already" in job.output
    assert seen["reseeded"]["began"] == [2, first[2]] and seen["reseeded"]["weights"] != first[4]
    assert seen["slower"]["began"] == [3, seen["slower"]["weights"]], "a learning rate of 0 changes nothing"
    assert "config[lr]: 0.003 -> 0.0" in attempts(lab.results / "moved")[-1]["changes"]
    assert seen["loaded"] == seen["warm"] == seen["slower"]["weights"]
    assert seen["policies"] == ["default_policy"]

    assert "config[lr]: 0.003 -> 0.1" in seen["fixed"]
    assert seen["started"]["began"] == seen["went_on"]["began"] == [2, seen["bare"]["weights"]]
    assert checkpoints(lab.results / "started") == [2, 3]
    assert attempts(lab.results / "started")[0]["changes"] == [f"started from {lab.root / 'old'}"]
    assert seen["cloned"]["began"] == [4, seen["slower"]["weights"]]
    assert seen["artifact"] == "a map"
    assert "script is run again" in run("resume", lab.results / "moved", expect=1)


@pytest.mark.slow
def test_a_loop_on_s3_survives_a_failed_iteration_and_an_odd_metric(lab):
    copy_project(lab)
    with s3.bucket() as bucket:
        job = lab.run(PROGRAMS / "mishaps.py", env={**bucket.env, "EXP": bucket.uri("loops/exp")})
        copy = bucket.download("loops/exp", lab.root / "copy")

    assert job.answer["began"] == [0, 2, 2]
    assert history(*trial_folders(copy)) == [1, 2, 3] and checkpoints(copy) == [2, 3]
    assert "As it failed, these begin anew" in job.output
    assert "ZeroDivisionError: half way" in run("doctor", copy)
    assert "the script changed them before its first train(): window." in job.output
    assert "3 problems" in job.answer["arguments"] and "is a file" in job.answer["file"]
