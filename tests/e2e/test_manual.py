"""The code and the commands of the README, the tutorial and the guides, run as they are printed."""

import json
import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from tests.counting import PROJECT, attempts, history, trial_folders
from tests.isolation import machine
from tests.lab import CHECKOUT, PROJECTS
from tune_resume import ResumeError
from tune_resume._experiment.reading import read_experiment
from tune_resume._record.folder import Folder

PROGRAMS = PROJECTS / "manual"
SMALL_NET = """
import time, torch
Net = lambda: torch.nn.Linear(1, 1)
run_epoch = lambda model, optimizer: time.sleep(0.2) or model.weight.item()
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def commands(page):
    """The arguments of each command on a page, less any redirection of its output."""
    lines = [line.partition(" > ")[0] for line in "".join(blocks(page, "console")).splitlines()]
    return [shlex.split(line, comments=True)[2:] for line in lines if line.startswith("$ tune-resume")]


def iteration_of(experiment):
    try:
        return max(
            (trial.iteration for trial in read_experiment(Folder.at(experiment)).in_order()), default=0
        )
    except ResumeError:  # it is not recorded yet
        return 0


@pytest.fixture
def home(lab):
    """One home for all the jobs, with the experiment at ~/ray_results/exp."""
    home = Path(machine(lab.root / "home")["HOME"])
    lab.experiment = home / "ray_results/exp"
    lab.env |= {"HOME": str(home), "RESULTS": str(lab.experiment.parent), "EXP": str(lab.experiment)}
    return home


@pytest.mark.slow
@pytest.mark.parametrize("trainable", ["PPO", "function"])
def test_the_readme_launches_resumes_and_diagnoses(lab, home, trainable):
    def train_until(iteration, code, **options):
        job = lab.start(code, **options)
        job.wait_until(lambda: iteration_of(lab.experiment) >= iteration)
        job.signal_driver(signal.SIGTERM)
        job.finish(expect=143)
        [folder] = trial_folders(lab.experiment)
        return history(folder), history(folder, "iterations_since_restore")

    function, rllib, resume = blocks("README.md", "python")
    if trainable == "function":
        launch = SMALL_NET + function
    else:
        launch = (PROGRAMS / "small_ppo.py").read_text() + function.rpartition("Tuner(train")[0] + rllib
    before, _ = train_until(2, launch)
    lab.delete_project()
    after, since_restore = train_until(before[-1] + 2, resume, cwd=lab.empty)
    assert after == list(range(1, len(after) + 1))
    assert since_restore[len(before)] == 1
    _, doctor = commands("README.md")
    assert "will resume" in lab.spawn("-m", "tune_resume", *doctor, cwd=lab.empty).finish().output


def run_command(lab, arguments):
    return lab.spawn("-m", "tune_resume", *arguments, cwd=lab.empty).finish().output


@pytest.mark.slow
@pytest.mark.promise
def test_the_tutorial_keeps_ppo_running(lab, home):
    ppo, _, _ = blocks("docs/tutorial.md", "python")
    run, watch, plot, *_ = commands("docs/tutorial.md")
    lab.experiment = home / "ray_results/pole"
    lab.write("ppo.py", ppo)
    job = lab.spawn("-m", "tune_resume", *run)
    job.wait_until(lambda: iteration_of(lab.experiment) >= 1)
    watching = lab.spawn("-m", "tune_resume", *watch)
    driver = watching.wait_until(lambda: re.search(r"The driver is process (\d+)", watching.output))
    job.wait_until(lambda: iteration_of(lab.experiment) >= 7)
    os.kill(int(driver[1]), signal.SIGKILL)

    output = job.finish().output
    assert re.search(r"\d steps? repeated, identical in \d+ metrics", output)
    assert output.count("Mean return:") == 1
    assert history(*trial_folders(lab.experiment)) == list(range(1, 16))
    assert "pole: finished" in watching.finish().output
    run_command(lab, plot)
    assert (lab.empty / "pole.png").exists()


@pytest.mark.slow
@pytest.mark.promise
def test_the_tutorial_kills_and_resumes_a_function(lab, home):
    _, function, from_python = blocks("docs/tutorial.md", "python")
    *_, status, doctor, resume = commands("docs/tutorial.md")
    lab.experiment = home / "ray_results/line"
    job = lab.spawn(lab.write("train.py", function))
    job.wait_until(lambda: iteration_of(lab.experiment) >= 7)
    job.signal_driver(signal.SIGKILL)
    job.finish(expect=-signal.SIGKILL)
    lab.delete_project()

    assert "line: interrupted" in run_command(lab, status)
    assert "line will resume" in run_command(lab, doctor)
    output = run_command(lab, resume)
    assert re.search(r"\d steps repeated, identical in 2 metrics", output)
    assert "line: finished" in output
    assert history(*trial_folders(lab.experiment), "epoch") == list(range(20))
    assert "Iterations: 20" in lab.run_elsewhere(from_python).output


@pytest.mark.slow
def test_the_recipes_and_then_the_commands_run_in_their_order(lab, home):
    lab.copy("counting.py")
    recipes = "".join(blocks("docs/guides/recipes.md", "python"))
    recipes = recipes.replace("= env_config[", '= config["env_config"][')
    (lab.root / "recipes.py").write_text(recipes.replace("iteration < 1000", "iteration < 1"))
    lab.write("training.py", "from counting import count\ndef train(config):\n    count(config)\n")
    lab.write("my_envs.py", "from counting import *\ntune.register_trainable('PPO', count)\n")
    job = lab.run(PROGRAMS / "recipes.py", lab.root / "recipes.py")
    assert job.answer == "weights"
    assert len(trial_folders(lab.experiment)) == 100
    assert attempts(home / "ray_results/slower")[0]["kind"] == "fork"
    assert history(*trial_folders(home / "runs/walker")) == [1]

    (home / "moved").symlink_to(lab.project)
    lab.run(*blocks("docs/guides/command.md", "python"))
    typed = commands("docs/guides/command.md")
    flags = (
        "--num-samples 101 --no-callbacks --registry names.zip --resources cpu=1 --max-concurrent-trials 2"
    )
    for command in [*typed, ["resume", lab.experiment, *flags.split(), "--time-budget-s", "600"]]:
        words = [re.sub("^~", str(home), str(word)) for word in command]
        lab.spawn("-m", "tune_resume", *words, *["--yes"] * (words[0] == "clean")).finish()
    assert (home / "recovered/counting.py").read_text() == PROJECT
    assert "num_samples: 100 -> 101" in attempts(lab.experiment)[-1]["changes"]
    assert len(trial_folders(lab.experiment)) == 101
    assert attempts(lab.experiment.with_name("old_ppo")) and attempts(lab.experiment.with_name("old_sweep"))


@pytest.mark.slow
def test_the_code_for_checking_loading_and_warm_starting_runs(lab, home):
    lab.copy("trained/project.py")
    printed = blocks("docs/guides/check.md", "python") + blocks("docs/guides/trained.md", "python")
    names = "check", "rehearse", "get_one_policy", "act", "load_algorithm", "warm_start"
    printed = [code.replace("callbacks=[", 'stop={"training_iteration": 1}, callbacks=[') for code in printed]
    (lab.root / "printed.json").write_text(json.dumps(dict(zip(names, printed, strict=True))))
    job = lab.run(PROGRAMS / "trained.py", lab.root / "printed.json")
    assert "ok: every name resolves and everything pickles" in job.output
    assert "2 steps repeated, identical" in job.output
    assert job.answer == {"steps": 8, "loaded": [2, "/new/place"], "as_the_source": [True, False]}
