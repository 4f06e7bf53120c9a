"""Experiments that earlier code recorded still open and resume.

Each `format-N.tar.gz` was made by the `launch.py` in its own source, under Python 3.11 and Ray 2.8.0, and
killed at step 4. The archives that name a Ray were made by tests/stored/record.py: those of format 1 from
commit 4586809, and those of format 2 from commit 39cdf03. They resume only under that Ray.
"""

import contextlib
import importlib.metadata
import shutil
import sys

import pytest

import tune_resume
from tests.counting import csv_rows, elsewhere, expected, history, steps, tensorboard_points, trial_folders
from tests.lab import CHECKOUT, PROJECTS, Lab, SharedRay, json_lines
from tests.stored.record import SAME_ARITHMETIC
from tune_resume import IncompatibleRecord, safe_restore
from tune_resume._checkpoints.names import PIECES
from tune_resume._experiment.reading import read_experiment
from tune_resume._plan.plan import Choices, make_plan
from tune_resume._record.folder import Folder

STORED, DRIVERS = CHECKOUT / "tests/stored", PROJECTS / "stored_drivers"
RAY = ".".join(importlib.metadata.version("ray").split(".")[:2])
STATE_LAGS = RAY == "2.8"  # It uploads its own state minutes apart, so that is as the last run began.
IS_THEIR_MACHINE = importlib.metadata.version("ray") == "2.8.0" and sys.version_info[:2] == (3, 11)


@pytest.mark.every_ray
@pytest.mark.parametrize("version", [1, 2])  # those that have been released
def test_a_stored_experiment_opens_and_resumes_or_names_the_ray_that_it_needs(lab, version):
    shutil.unpack_archive(STORED / f"format-{version}.tar.gz", lab.results)
    folder = Folder.at(lab.experiment)
    plan = make_plan(read_experiment(folder), folder.sizes(), Choices())
    assert [(trial.action, trial.point.iteration) for trial in plan.trials] == [
        ("finished", 6),
        ("resume", 3),
    ]

    if not IS_THEIR_MACHINE:
        with pytest.raises(IncompatibleRecord):
            safe_restore(lab.experiment)
        return
    results = elsewhere(lab, "start()\nanswer(summary(safe_restore(EXP).fit()))").answer
    assert [result["value"] for result in results] == [expected(10 * x, 6) for x in (1, 2, 3)]


@pytest.fixture(scope="module")
def shared_ray(_own_machine, tmp_path_factory):
    """A Ray whose workers round as those did that recorded the experiments."""
    with contextlib.closing(Lab(tmp_path_factory.mktemp("shared_ray"))) as lab:
        lab.env |= SAME_ARITHMETIC
        yield SharedRay(lab)


def unpack(lab, name):
    """Unpack the experiment that was recorded under this Ray and this Python."""
    archives = list(STORED.glob(f"format-?-{name}-ray-{RAY}.tar.gz"))
    assert archives and sys.version_info[:2] == (3, 11), "This needs an environment of `make test-stored`."
    shutil.unpack_archive(*archives, lab.results)


def run(lab, driver, folder):
    """Run a driver in the folder, and check that it and its workers had the tune_resume under test."""
    answer = lab.run(DRIVERS / driver, cwd=folder).answer
    assert_ran_this_code(lab)
    return answer


def assert_ran_this_code(lab):
    assert {line["code"] for line in json_lines(lab.root / "imports.jsonl")} == {tune_resume.__file__}


def assert_whole(folder, values):
    """Check that each of the trial's three logs has every step once, with its value."""
    rows = list(enumerate(values, 1))
    assert list(zip(history(folder), history(folder, "value"), strict=True)) == rows
    assert [(int(row["training_iteration"]), float(row["value"])) for row in csv_rows(folder)] == rows
    results = json_lines(folder / "result.json")
    axis = [result.get("timesteps_total") or result["training_iteration"] for result in results]
    assert tensorboard_points(folder) == list(zip(axis, values, strict=True))


@pytest.mark.stored
def test_a_stored_ppo_experiment_resumes_with_its_env_its_handles_and_its_warm_start(shared_lab):
    unpack(shared_lab, "ppo")
    assert run(shared_lab, "resume.py", shared_lab.empty) == [[4, 52], [4, 92]]
    assert (steps(shared_lab, 1), steps(shared_lab, 2)) == ([3, 4], [1, 2, 3, 4])

    # The files behind `lazy` and `artifact` are nowhere but in the record.
    envs = {(line["x"], line["scale"], line["bonus"]) for line in json_lines(shared_lab.root / "envs.jsonl")}
    assert envs == {(1, 10, 3), (2, 10, 3)}

    # The killed trial goes on from its checkpoint, and the one that had not begun starts warm.
    for folder, value in zip(trial_folders(shared_lab.experiment), (52, 92), strict=True):
        assert_whole(folder, [value] * 4)
        assert history(folder, "began_warm") == [True, False, False, False]
        assert history(folder, "weights_before")[1:] == history(folder, "weights_after")[:-1]


@pytest.mark.stored
def test_a_fork_of_a_stored_ppo_experiment_has_its_env_and_its_handles(shared_lab):
    unpack(shared_lab, "ppo")
    original = shared_lab.experiment.rename(shared_lab.root / "original")
    first = read_experiment(Folder.at(original)).in_order()[0]
    tune_resume.fork(original, shared_lab.experiment, trial=first.id)
    shutil.rmtree(original)
    assert run(shared_lab, "resume.py", shared_lab.empty) == [[4, 52]]
    assert_whole(*trial_folders(shared_lab.experiment), [52] * 4)


@pytest.mark.stored
def test_a_stored_asha_experiment_resumes_with_what_its_scheduler_had_learned(shared_lab):
    unpack(shared_lab, "asha")
    assert run(shared_lab, "resume.py", shared_lab.empty) == [[6, 18], [4, 4], [4, 8]]
    assert [steps(shared_lab, x) for x in (3, 1, 2)] == [[], [3, 4], [1, 2, 3, 4]]
    for folder, x, last in zip(trial_folders(shared_lab.experiment), (3, 1, 2), (6, 4, 4), strict=True):
        assert_whole(folder, [x * step for step in range(1, last + 1)])


@pytest.mark.stored
def test_a_stored_ppo_experiment_opens_with_plain_tuner_restore(lab):
    unpack(lab, "ppo")
    lab.copy("stored_ppo/project.py")
    handles = {"scale": "lazy(Scale)", "bonus": "artifact('bonus.txt')"}
    assert run(lab, "open_plainly.py", lab.project) == {
        "configs": [{"x": "1", **handles}, {"x": "2", **handles}],
        "checkpoints": [None if STATE_LAGS else "checkpoint_000000", None],
    }


@pytest.mark.stored
def test_a_stored_asha_experiment_opens_with_plain_tuner_restore(lab):
    unpack(lab, "asha")
    lab.copy("stored_asha/project.py")
    assert run(lab, "open_plainly.py", lab.project) == {
        "configs": [{"x": "3"}] if STATE_LAGS else [{"x": "3"}, {"x": "1"}],
        "checkpoints": ["checkpoint_000000"] if STATE_LAGS else ["checkpoint_000002", "checkpoint_000000"],
    }


def assert_repeats_from(lab, iteration):
    """Check that the iterations after this one came out as they had before the kill, bit for bit."""
    before = json_lines(lab.results / "outcomes.jsonl")
    assert len({outcome["weights"] for outcome in before}) == 9, "it must learn in each iteration"
    assert json_lines(lab.root / "outcomes.jsonl") == before[iteration:], lab.jobs[-1].output


@pytest.mark.stored
@pytest.mark.parametrize("name", ["whole-ppo", "whole-dqn"])
def test_a_stored_experiment_with_carried_state_resumes_bit_for_bit(shared_lab, name):
    unpack(shared_lab, name)
    run(shared_lab, "resume.py", shared_lab.empty)
    assert_repeats_from(shared_lab, 6)


@pytest.mark.stored
def test_a_stored_loop_resumes_bit_for_bit(shared_lab):
    unpack(shared_lab, "whole-loop")
    shared_lab.copy("stored_state/project.py")
    shared_lab.copy(
        "stored_state/launch.py"
    )  # which the record has too, so that its loss is a change of code
    shared_lab.run(PROJECTS / "stored_state/loop.py", env=SAME_ARITHMETIC)
    assert_ran_this_code(shared_lab)
    assert_repeats_from(shared_lab, 6)


@pytest.mark.stored
def test_a_torn_piece_costs_only_the_steps_since_the_checkpoint_before(shared_lab):
    unpack(shared_lab, "whole-dqn")
    max(shared_lab.experiment.glob(f"*/{PIECES}/000001-*")).write_bytes(b"")
    run(shared_lab, "resume.py", shared_lab.empty)
    assert_repeats_from(shared_lab, 3)


@pytest.mark.stored
def test_a_trial_fails_or_waits_for_its_pieces_and_never_trains_without_them(shared_lab):
    unpack(shared_lab, "whole-dqn")
    [error], later_errors, failures_left = run(shared_lab, "resume_in_trouble.py", shared_lab.empty)
    assert "The token has expired" in error
    assert (later_errors, failures_left) == ([], 0)
    assert_repeats_from(shared_lab, 6)
