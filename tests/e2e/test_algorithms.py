"""Every algorithm that RLlib has is killed once, under Tune and in a loop, and keeps what it learned."""

import pytest
from ray.rllib.algorithms.registry import ALGORITHMS

from tests.lab import PROJECTS, json_lines

pytestmark = pytest.mark.matrix

PROGRAMS = PROJECTS / "algorithms"
OFFLINE = ["BC", "MARWIL", "CQL", "IQL"]
ASYNCHRONOUS = ["APPO", "IMPALA"]  # their learners go on between a result and its checkpoint
ONLINE = sorted(ALGORITHMS.keys() - set(OFFLINE))
SAVED_AT, KILLED_IN, LAST = 2, 3, 4


def notes_of(lab, case):
    return json_lines(lab.root / f"{case}.notes")


def assert_went_on(lab, case):
    notes = notes_of(lab, case)
    assert [note["results"] for note in notes] == [1, 2, 3, 2, 3, 4], case
    _, saved, killed, loaded, again, _ = (note["learned"] for note in notes)
    name = case.partition("-")[0]
    if name not in ASYNCHRONOUS:
        assert loaded == saved, case
        assert again["weights"] != loaded["weights"], f"{case} must learn"
    if name not in ASYNCHRONOUS + OFFLINE:  # Ray Data gives its batches in no fixed order
        assert again == killed, case


def assert_lost_nothing(lab):
    for job in lab.jobs:
        assert "cannot be saved" not in job.output and "resumes without" not in job.output, job.output


@pytest.mark.parametrize("case", [*OFFLINE, *ONLINE, "SAC-numbered"])
def test_an_algorithm_resumes_under_tune(lab, case):
    lab.copy("algorithms/recipes.py")
    (lab.root / "hold").touch()
    job = lab.start(PROGRAMS / "launch.py", case)
    job.wait_until(lambda: len(notes_of(lab, case)) == KILLED_IN)
    job.kill()
    (lab.root / "hold").unlink()
    lab.delete_project()
    assert lab.run_elsewhere(PROJECTS / "whole_state/resume.py").answer == []
    assert_went_on(lab, case)
    assert_lost_nothing(lab)


def kill_and_resume_loops(lab, cases):
    lab.copy("algorithms/recipes.py")
    job = lab.start(PROGRAMS / "loops.py", *cases, env={"UNTIL": str(KILLED_IN)})
    job.wait_until((lab.root / "waiting").exists)
    job.kill()
    lab.run(PROGRAMS / "loops.py", *cases, env={"UNTIL": str(LAST)})
    for case in cases:
        assert_went_on(lab, case)
    assert_lost_nothing(lab)


def test_the_online_algorithms_resume_in_loops(lab):
    lab.env["PYTHONHASHSEED"] = "0"
    kill_and_resume_loops(lab, [*ONLINE, "SAC-numbered"])


@pytest.mark.parametrize("cases", [OFFLINE, ["BC-evaluated", "MARWIL-remote"]], ids=" ".join)
def test_offline_algorithms_resume_in_loops_and_open_with_every_loader(lab, cases):
    kill_and_resume_loops(lab, cases)
    last = {case: notes_of(lab, case)[-1]["learned"] for case in cases}
    assert lab.run(PROGRAMS / "load.py", *cases).answer == {
        case: {
            "ids": ["default_policy"],
            "acts": True,
            "algorithm": learned,
            "policy": True,
            "warm": learned["weights"],
        }
        for case, learned in last.items()
    }
