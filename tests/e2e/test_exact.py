"""The matrix: RLlib trials are killed twice and resumed without their project, and repeat bit for bit."""

import collections
import contextlib
import functools
import json
from dataclasses import dataclass

import pytest

from tests.lab import PROJECTS, Lab, json_lines
from tests.stacks import HAS_NEW_STACK
from tune_resume._experiment.reading import read_experiment
from tune_resume._record.folder import Folder

PROGRAMS = PROJECTS / "whole_state"
KILLED_IN = (5, 8)  # with a checkpoint at every third iteration, so 4, 5, 7 and 8 run twice

# Each group is one experiment. The first of each release is in `make test` or `make test-oldest`.
GROUPS = [
    "PPO new league, PPO old curriculum",
    "PPO new curriculum, PPO new remade, PPO old lstm",
    "PPO new remote, PPO new evaluated, PPO new lstm, PPO new scheduler, PPO new two_agents",
    "PPO new learners, PPO new remote_league, PPO new curiosity, PPO new async, PPO new remote_async",
    "PPO new handle, PPO new own_state, PPO new data, PPO old handle, PPO old own_state",
    "PPO new mujoco, PPO new box2d, PPO new atari, PPO new pettingzoo",
    "PPO old cheetah, PPO old box2d, PPO old atari, PPO old pettingzoo",
    "PPO old remote, PPO old evaluated, PPO old league, PPO old remote_league",
    "DQN new plain, DQN new remote, DQN new two_agents",
    "SAC new plain, SAC new mujoco",
]
if not HAS_NEW_STACK:  # newer releases cannot build the old stack's buffers
    GROUPS = [
        "PPO old plain, PPO old league, PPO old curriculum",
        "PPO old remote, PPO old evaluated, PPO old lstm, PPO old handle, PPO old own_state",
        "DQN old plain, DQN old remote, DQN old two_agents",
        "SAC old plain",
    ]
MARKS = [[pytest.mark.every_ray], *[[pytest.mark.matrix]] * (len(GROUPS) - 1)]
MARKS[-2] = [pytest.mark.matrix, pytest.mark.promise]  # DQN, for its replay buffer
CASES = [
    pytest.param(group, name, id=name.replace(" ", "-"), marks=marks)
    for group, marks in zip(GROUPS, MARKS, strict=True)
    for name in group.split(", ")
]


@dataclass
class Outcome:
    notes: dict  # case -> iteration -> the outcome of each time that it ran
    plain: dict  # case -> the outcome of the fourth iteration after RLlib's own restore
    repeats: dict  # trial folder -> what `status` says
    output: str


def notes_of(lab, name):
    runs = collections.defaultdict(list)
    for note in json_lines(lab.root / f"{name}.notes"):
        runs[note.pop("iteration")].append(note)
    return runs


def kill_twice(lab, names, with_plain=True):
    for module in ("cases.py", "worlds.py", "witness.py"):
        lab.copy(f"whole_state/{module}")
    plain = {}
    for iteration in KILLED_IN:
        hold, is_launch = lab.root / f"hold-{iteration}", iteration == KILLED_IN[0]
        hold.touch()
        job = lab.start(PROGRAMS / "launch.py", *names) if is_launch else resume(lab)
        job.wait_until(lambda at=iteration: are_held(lab, names, at) or failed(lab))
        job.kill()
        assert not failed(lab), job.output
        hold.unlink()
        if is_launch:
            plain = lab.run(PROGRAMS / "plain.py", *names).answer if with_plain else {}
            lab.delete_project()
    assert resume(lab).finish().answer == []
    output = "".join(job.output for job in lab.jobs)
    status = lab.spawn("-m", "tune_resume", "status", "--json", lab.experiment, cwd=lab.empty).finish()
    trials = json.loads(status.output)["trials"]
    repeats = {trial["checkpoint"].partition("/")[0]: trial["repeats"] for trial in trials}
    return Outcome({name: notes_of(lab, name) for name in names}, plain, repeats, output)


def are_held(lab, names, iteration):
    """A result without a checkpoint is journaled while the next step runs, and only then can be compared."""
    if not all(iteration in notes_of(lab, name) for name in names):
        return False
    trials = read_experiment(Folder.at(lab.experiment)).in_order()
    return all(trial.iteration == iteration - 1 for trial in trials)


def resume(lab):
    return lab.start(PROGRAMS / "resume.py", cwd=lab.empty)


def failed(lab):
    return "Trial task failed" in lab.jobs[-1].output


@pytest.fixture(scope="module")
def outcome_of(tmp_path_factory):
    @functools.cache
    def run(group):
        with contextlib.closing(Lab(tmp_path_factory.mktemp("exact"))) as lab:
            try:
                return kill_twice(lab, group.split(", "))
            except AssertionError as error:  # so that the other cases of the group do not run it again
                return error

    return run


@pytest.mark.parametrize(("group", "name"), CASES)
def test_the_iterations_after_a_kill_are_those_before_it(outcome_of, group, name):
    outcome = outcome_of(group)
    assert isinstance(outcome, Outcome), outcome
    notes = outcome.notes[name]
    assert [len(notes[iteration]) for iteration in range(1, 9)] == [1, 1, 1, 2, 2, 1, 2, 2]
    for iteration in (4, 5, 7, 8):
        assert notes[iteration][1] == notes[iteration][0], (
            f"at iteration {iteration}:\n{outcome.output[-4000:]}"
        )
    assert len({runs[0]["weights"] for runs in notes.values()}) > 4, "it must learn"
    assert outcome.plain[name]["weights"] != notes[4][0]["weights"]
    assert [repeat["difference"] for repeat in outcome.repeats[name]] == [None, None]
    assert "resumes without" not in outcome.output and "begin anew" not in outcome.output
    assert ("cannot be saved" in outcome.output) == ("handle" in group)


@pytest.mark.matrix
@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA"])
def test_an_asynchronous_algorithm_gets_back_what_it_learned(lab, algorithm):
    names = [f"{algorithm} {stack} curriculum" for stack in ("old", "new")[: 1 + HAS_NEW_STACK]]
    outcome = kill_twice(lab, names, with_plain=False)
    for notes in outcome.notes.values():
        assert [notes[iteration][-1]["own"][:2] for iteration in (4, 8)] == [[4, 4], [8, 8]]
        assert notes[8][-1]["own"][2] == notes[1][0]["own"][2]
    assert "resumes without" not in outcome.output
    assert "cannot be saved" not in outcome.output


@pytest.mark.matrix
def test_an_env_that_nothing_brings_back_is_named_and_begins_a_new_episode(lab):
    name = f"PPO {'new' if HAS_NEW_STACK else 'old'} unrepeatable"
    outcome = kill_twice(lab, [name], with_plain=False)
    first, again = outcome.notes[name][4]
    assert first["weights"] != again["weights"] and first["own"][:3] == again["own"][:3]
    assert "The env Unrepeatable's database cannot be saved" in lab.jobs[0].output
    assert "new ones begin (the env Unrepeatable: a replay of its episode gave another" in outcome.output
    doctor = lab.spawn("-m", "tune_resume", "doctor", lab.experiment, cwd=lab.empty).finish()
    assert "Unrepeatable's database" in doctor.output
    assert outcome.repeats[name][0]["difference"]
