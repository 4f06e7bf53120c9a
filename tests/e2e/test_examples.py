"""The main job, on the examples as users copy them: launch, lose the machine, resume from the path alone."""

import json
import re
import shutil

import numpy as np
import pytest

from tests.lab import CHECKOUT, PROJECTS, json_lines
from tests.stacks import on_new_stack
from tests.synthetic import run
from tune_resume._rllib.warm.internals import stored_weights
from tune_resume._rllib.warm.weights import read_data

EXAMPLES = CHECKOUT / "examples"
TEN = list(range(1, 11))


def launch_and_kill(lab, name):
    """Run the example's launch script until two checkpoints are surely whole."""
    shutil.copytree(EXAMPLES / name, lab.project, dirs_exist_ok=True)
    experiment = lab.results / name
    job = lab.spawn("launch.py", lab.results)
    job.wait_until(lambda: any(experiment.glob("*/checkpoint_000002")))
    job.kill()
    assert not any(experiment.glob("*/checkpoint_000009")), "the kill came too late"
    return experiment


def resume_without_the_project(lab, experiment):
    """Each trial's results, after a resume that has left the earlier checkpoints as they were."""
    before = {file: file.stat().st_mtime_ns for file in experiment.glob("*/checkpoint_000000/*")}
    shutil.copy(lab.project / "resume.py", lab.empty)
    lab.delete_project()
    job = lab.spawn("resume.py", experiment, cwd=lab.empty).finish()
    trials = [json_lines(file) for file in sorted(experiment.glob("*/result.json"))]
    assert job.output.count("finished at iteration 10") == len(trials) > 0
    assert before and before == {file: file.stat().st_mtime_ns for file in before}
    for rows in trials:
        assert [row["training_iteration"] for row in rows] == TEN
    return trials


def was_restored(rows):
    return rows[-1]["iterations_since_restore"] <= 8


@pytest.mark.every_ray
@pytest.mark.slow
def test_old_stack_resumes_from_its_path_alone(lab):
    experiment = launch_and_kill(lab, "old_stack")
    [rows] = resume_without_the_project(lab, experiment)
    assert was_restored(rows)
    assert [row["num_env_steps_sampled"] for row in rows] == [200 * n for n in TEN]
    assert rows[-1]["num_healthy_workers"] == 1
    assert 1 <= rows[0].get("env_runners", rows[0])["custom_metrics"]["first_loss_mean"] <= 20

    # After a plain restore, checkpoints keep the observation filter as it was at the interruption.
    [policy] = experiment.glob("*/checkpoint_000009/policies/*")
    _, statistics = stored_weights(policy.parents[1], policy, read_data)
    assert statistics[None][0]["num_pushes"] >= 2000


@pytest.mark.slow
@on_new_stack
def test_new_stack_resumes_from_its_path_alone(lab):
    experiment = launch_and_kill(lab, "new_stack")
    [rows] = resume_without_the_project(lab, experiment)
    assert was_restored(rows)
    assert [row["env_runners"]["num_env_steps_sampled"] for row in rows] == [200] * 10
    assert rows[-1]["num_env_steps_sampled_lifetime"] == 2000

    acted = lab.spawn(EXAMPLES / "new_stack" / "act.py", experiment, cwd=lab.empty).finish()
    assert "Walker reached position" in acted.output


@pytest.mark.slow
def test_a_function_ends_as_if_never_interrupted(lab):
    trials = resume_without_the_project(lab, launch_and_kill(lab, "function"))
    assert sorted(rows[0]["config"]["lr"] for rows in trials) == [0.05, 0.1]
    assert any(map(was_restored, trials))
    for rows in trials:
        expected = [(10 * (1 - 2 * rows[0]["config"]["lr"]) ** n) ** 2 for n in TEN]
        assert [row["loss"] for row in rows] == pytest.approx(expected)


@pytest.mark.slow
def test_a_function_without_checkpoint_code_goes_on_with_its_schedule(lab):
    trials = resume_without_the_project(lab, launch_and_kill(lab, "resumable"))
    assert len(trials) == 2 and any(map(was_restored, trials))
    for rows in trials:
        assert [row["lr"] for row in rows] == pytest.approx([rows[0]["config"]["lr"] * 0.8**n for n in TEN])
        assert rows[-1]["loss"] < rows[0]["loss"]


@pytest.mark.slow
def test_plain_ray_fails_on_a_copy_where_safe_restore_finishes(lab):
    output = lab.spawn(EXAMPLES / "demo.py", cwd=lab.empty).finish().output
    assert "Failed: EnvError: The env string you provided ('ssa_env')" in output
    assert "iterations 1 2 3 4 5 6 7 8 9 10" in output
    assert "which differ" in output and "the same as without the kill" in output


@pytest.mark.slow
def test_a_warm_started_run_resumes_with_its_later_weights(lab):
    shutil.copytree(EXAMPLES / "hierarchy", lab.project, dirs_exist_ok=True)
    lab.spawn("pretrain.py", lab.results).finish()
    experiment = launch_and_kill(lab, "hierarchy")
    pretrained = lab.root / "pretrained"
    pretrained.mkdir()
    for skill in ("driver", "steerer"):
        shutil.move(lab.results / skill, pretrained)
    [rows] = resume_without_the_project(lab, experiment)
    resumed_from = 10 - rows[-1]["iterations_since_restore"]
    assert resumed_from >= 2

    found = lab.run_elsewhere(
        PROJECTS / "examples/hierarchy_weights.py", pretrained, experiment, resumed_from
    ).answer
    assert found["driver"][0] == found["driver"][1]
    start, first, before, after = map(np.array, found["steerer"])
    # Eight Adam steps of 0.01 move a weight by little, and fresh weights would differ by far more.
    assert 0 < abs(first - start).max() < 0.15
    assert np.linalg.norm(after - before) < np.linalg.norm(after - start)


@pytest.mark.slow
def test_the_loop_ends_as_if_never_interrupted_after_its_project_has_moved(lab):
    shutil.copytree(EXAMPLES / "loop", lab.project, dirs_exist_ok=True)
    whole = lab.spawn("train.py", lab.root / "whole").finish()
    job = lab.spawn("train.py", "runs")  # inside the project, which must not count as a change of it
    job.wait_until(lambda: "iteration 5" in job.output)
    job.kill()
    moved = lab.project.rename(lab.root / "moved")
    again = lab.spawn("train.py", "runs", cwd=moved).finish()
    [first, second] = (re.search(r"finished with (.*)", one.output)[1] for one in (whole, again))
    returns = json.loads(first)
    assert first == second and len(returns) == 10 and returns[-1] > returns[0]
    assert "goes on from iteration" in again.output and "have changed" not in again.output

    with open(moved / "courier.py", "a") as file:
        file.write("EDITED = True\n")
    edited = lab.spawn("train.py", "runs", cwd=moved).finish()
    assert "are recorded:\n  courier.py\n" in edited.output and first in edited.output
    assert "As the code changed" in edited.output and "As the code changed" not in again.output
    assert "+EDITED = True" in run("diff", moved / "runs/loop", "--from", 2, "--to", 3)
