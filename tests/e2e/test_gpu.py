"""Runs on a GPU repeat after a kill, and their checkpoints move between it and the CPU."""

import contextlib
import json

import pytest
import torch

from tests.e2e.test_exact import failed, notes_of, resume
from tests.lab import PROJECTS, Lab, json_lines

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]

PROGRAMS = PROJECTS / "gpu"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
GROUPS = {  # each is one experiment
    "new_PPO": "PPO new curriculum learner, PPO new lstm learner, PPO new league learner",
    "new_actors": "PPO new plain remote, PPO new plain runners, PPO new remote runners",
    "old_PPO": "PPO old curriculum learner, PPO old lstm learner, PPO old league learner",
    "old_actors": "PPO old remote_plain learner, PPO old remote runners",
    "new_SAC": "SAC new plain learner, SAC new plain remote",
    "new_DQN": "DQN new plain learner",
}


def copy_project(lab):
    lab.copy("whole_state/cases.py", "cpu_cases.py")
    for module in ("gpu/cases.py", "whole_state/worlds.py", "whole_state/witness.py", "loop/looping.py"):
        lab.copy(module)


def kill_and_resume(lab, names, *launch):
    """Kill a launch in its fifth iteration, two after its checkpoint, and resume it to its eighth."""
    (hold := lab.root / "hold-5").touch()
    job = lab.start(*launch)
    job.wait_until(lambda: all(5 in notes_of(lab, name) for name in names) or failed(lab))
    job.kill()
    assert not failed(lab), job.output
    hold.unlink()
    assert resume(lab).finish().answer == []


def assert_repeats(lab, name):
    notes = notes_of(lab, name)
    assert [len(notes[iteration]) for iteration in range(1, 9)] == [1, 1, 1, 2, 2, 1, 1, 1], name
    assert [notes[4][1], notes[5][1]] == [notes[4][0], notes[5][0]], name
    assert notes[4][0] != notes[5][0], name


def move(lab, end, env=None, **changes):
    job = lab.run_elsewhere(PROGRAMS / "move.py", end, json.dumps(changes), env=env)
    assert job.answer == [], job.output
    assert_nothing_lost(job)


def assert_nothing_lost(job):
    for text in ("resumes without", "loaded without", "cannot be saved", "only what RLlib", "not restored"):
        assert text not in job.output, job.output


def test_a_class_trainable_repeats_its_draws_and_moves_between_devices(lab):
    names = ["early", "late", "never"]
    kill_and_resume(lab, names, PROGRAMS / "dice.py")
    move(lab, 9, NO_GPU, resources={"cpu": 1, "gpu": 0})
    move(lab, 10, resources={"cpu": 1, "gpu": 0.25})
    for name in names:
        assert_repeats(lab, name)
        has_started = [runs[-1]["cuda"] for runs in notes_of(lab, name).values()]
        assert has_started == [name != "never" and iteration != 9 for iteration in range(1, 11)]


def test_keeping_the_generators_leaves_cudnns_dropout_alone(lab):
    plain, kept = lab.run(PROGRAMS / "recurrent.py").answer
    assert kept == plain and len(set(plain)) == 3


@pytest.fixture(scope="module", params=GROUPS)
def trained(request, tmp_path_factory):
    """A lab with a group that was killed and resumed on the GPU, and the names of its cases."""
    names = GROUPS[request.param].split(", ")
    with contextlib.closing(Lab(tmp_path_factory.mktemp("gpu"))) as lab:
        copy_project(lab)
        kill_and_resume(lab, names, PROJECTS / "whole_state/launch.py", *names)
        yield lab, names


def last_iteration(lab, name):
    return max(notes_of(lab, name))


def assert_loads(lab, names, device, env=None):
    job = lab.run(PROGRAMS / "load.py", *names, env=env)
    for name, seen in job.answer.items():
        iteration = last_iteration(lab, name)
        assert seen["weights"] == notes_of(lab, name)[iteration][-1]["weights"], name
        assert seen["trained"] == [device, iteration + 1], name
        assert set(seen["agree"].values()) == {True}, f"{name}: load_policy and warm_start"
    assert_nothing_lost(job)


def test_rllib_repeats_the_iterations_before_a_kill(trained):
    lab, names = trained
    for name in names:
        assert_repeats(lab, name)
        counts = (1, 2, 3, 4, 5, 4, 5, 6, 7, 8)
        assert json_lines(lab.root / f"{name}.devices")[:10] == [["cuda", count] for count in counts]
    for job in lab.jobs[:2]:
        assert_nothing_lost(job)
        assert "begin anew" not in job.output


@pytest.mark.parametrize("env", [None, NO_GPU], ids=["beside_a_gpu", "without_one"])
def test_a_checkpoint_of_the_gpu_loads_on_the_cpu(trained, env):
    assert_loads(*trained, "cpu", env)


@pytest.mark.parametrize("name", ", ".join(GROUPS.values()).split(", "))
def test_a_run_moves_to_the_cpu_and_back(lab, name):
    copy_project(lab)
    lab.copy("whole_state/runs.py")
    lab.run(PROGRAMS / "launch.py", name)
    move(lab, 9, NO_GPU, config={"num_gpus": 0, "num_gpus_per_env_runner": 0})
    assert_loads(lab, [name], "cuda", {"ON_GPU": "1"})
    learner = "num_gpus_per_learner" if " new " in name else "num_gpus"
    move(lab, 10, config={learner: 0.1, "num_gpus_per_env_runner": 0.1 * ("runners" in name)})
    assert json_lines(lab.root / f"{name}.devices")[8:] == [["cpu", 9], ["cuda", 10]]


@pytest.mark.parametrize("case", ["SAC new plain learner", "PPO old plain learner"], ids=["SAC", "PPO"])
def test_a_killed_loop_goes_on_as_a_plain_one_and_then_without_the_gpu(lab, case):
    copy_project(lab)
    program, notes = (PROJECTS / "loop/train.py", case), lab.root / f"{case}.notes"
    env = {"OPTIONS": json.dumps({"checkpoint_frequency": 3})}
    for iteration, rows, plain in ((5, 5, "1"), (7, 9, "")):
        (hold := lab.root / f"hold-{case}-{iteration}").touch()
        job = lab.start(*program, env=env | {"PLAIN": plain})
        job.wait_until(lambda rows=rows: len(json_lines(notes)) == rows)
        job.kill()
        hold.unlink()
    plain = json_lines(lab.root / f"plain {case}.notes")
    assert json_lines(notes) == plain[:5] + plain[3:7]
    job = lab.run(*program, env=env | NO_GPU)
    assert [iteration for iteration, _ in json_lines(notes)[9:]] == [7, 8]
    assert (
        job.answer[case]["draws"][:6] == json.loads((lab.results / f"{case}.json").read_text())["draws"][:6]
    )
    assert "num_gpus" in job.output  # which it says has changed
    assert_nothing_lost(job)
