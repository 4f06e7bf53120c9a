"""The code and the commands of the README and the manual, run as they are printed."""

import re
import shlex
import signal
from pathlib import Path

import pytest

from tests.counting import PROJECT, attempts, history, script, trial_folders
from tests.isolation import machine
from tune_resume import ResumeError
from tune_resume._record.folder import Folder
from tune_resume._recovery.survey import survey

CHECKOUT = Path(__file__).parents[1]

SMALL_PPO = """
import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
config.training(train_batch_size_per_learner=64, minibatch_size=64, num_epochs=1)
"""
# What the recipes leave to the reader. A function stands in for PPO, which would take hours over them.
STAND_INS = """
from types import SimpleNamespace
from counting import *

start()
path, config, make_env = EXP, {"steps": 1, "env_config": {}}, lambda config: None
env_config, MyLogger = None, tune.Callback
keras = SimpleNamespace(models=SimpleNamespace(load_model=lambda file: Path(file).read_text()))
Path("encoder.h5").write_text("weights")
tune.register_trainable("PPO", count)
tuner("PPO", config, callbacks=[RegistryCallback()], reuse_actors=True).fit()
"""
# The pages speak of experiments with two policies and with one, so `exp` is first one and then the other.
TRAINED = """
import os
import torch
from ray import tune
import project
from tune_resume import RegistryCallback

def train():
    run_config = tune.RunConfig(name="exp", callbacks=[RegistryCallback()])
    tune_config = tune.TuneConfig(metric="training_iteration", mode="max")
    tune.Tuner("PPO", param_space=config, run_config=run_config, tune_config=tune_config).fit()

project.register()
config = project.make_config("new-pair")
{check}
train()
{get_one_policy}
torch.save(module.state_dict(), "planner.pt")
os.rename(os.environ["EXP"], os.path.expanduser("~/ray_results/gait"))

config, env = project.make_config("new-solo"), project.Drift()
train()
{act}
{load_algorithm}
project.AGENTS.update(left="low_level", right="high_level")
config = project.make_config("new-pair")
{warm_start}
[started] = (folder for folder in os.scandir(os.environ["RESULTS"]) if folder.name.startswith("PPO"))
kept, trained = (load_policy(started.path, name).get_state() for name in ("low_level", "high_level"))
answer({{
    "steps": len(env.episodes[-1]),
    "loaded": [algorithm.iteration, algorithm.config.env_config["data"]],
    "as_the_source": [project.digest(w, "pi.") == project.digest(module.get_state(), "pi.") for w in (kept, trained)],
}})
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "console")).splitlines()
    return [shlex.split(line, comments=True)[2:] for line in lines if line.startswith("$ tune-resume")]


def iteration_of(experiment):
    try:
        return max((trial.iteration for trial in survey(Folder.at(experiment)).state.in_order()), default=0)
    except ResumeError:  # it is not recorded yet
        return 0


@pytest.fixture
def home(lab):
    """One home for all the jobs, with the experiment at ~/ray_results/exp."""
    home = Path(machine(lab.root / "home")["HOME"])
    lab.experiment = home / "ray_results/exp"
    lab.env |= {"HOME": str(home), "RESULTS": str(lab.experiment.parent), "EXP": str(lab.experiment)}
    return home


def test_the_readme_launches_resumes_and_diagnoses(lab, home):
    def train_until(iteration, code, **options):
        job = lab.start(code, **options)
        job.wait_until(lambda: iteration_of(lab.experiment) >= iteration)
        job.signal_driver(signal.SIGTERM)
        job.finish(expect=143)
        [folder] = trial_folders(lab.experiment)
        return history(folder), history(folder, "iterations_since_restore")

    launch, resume = blocks("README.md", "python")
    before, _ = train_until(2, SMALL_PPO + launch)
    lab.delete_project()
    after, since_restore = train_until(before[-1] + 2, resume, cwd=lab.empty)
    assert after == list(range(1, len(after) + 1))
    assert since_restore[len(before)] == 1
    [doctor] = commands("README.md")
    assert "will resume" in lab.spawn("-m", "tune_resume", *doctor, cwd=lab.empty).finish().output


@pytest.mark.slow
def test_the_recipes_and_then_the_commands_run_in_their_order(lab, home):
    lab.write("counting.py", PROJECT)
    recipes = "".join(blocks("docs/recipes.md", "python")).replace("= env_config[", '= config["env_config"][')
    unrecorded = "".join(
        f"tuner({trainable}, {{'steps': 1}}, callbacks=[], run={{'name': {name!r}}}).fit()\n"
        for name, trainable in (("old_ppo", "'PPO'"), ("old_sweep", "train"))
    )
    lab.write("training.py", "from counting import count\ndef train(config):\n    count(config)\n")
    lab.write("my_envs.py", "from counting import *\ntune.register_trainable('PPO', count)\n")
    job = lab.run(
        script(STAND_INS + recipes + "from training import train\n" + unrecorded + "answer(encoder)")
    )
    assert job.answer == "weights"
    assert len(trial_folders(lab.experiment)) == 100

    (home / "moved").symlink_to(lab.project)
    typed = commands("docs/command.md")
    flags = (
        "--num-samples 101 --no-callbacks --registry names.zip --resources cpu=1 --max-concurrent-trials 2"
    )
    for command in [*typed, ["resume", lab.experiment, *flags.split(), "--time-budget-s", "600"]]:
        words = [re.sub("^~", str(home), str(word)) for word in command]
        lab.spawn("-m", "tune_resume", *words).finish()
    assert (home / "recovered/counting.py").read_text() == PROJECT
    assert "num_samples: 100 -> 101" in attempts(lab.experiment)[-1]["changes"]
    assert len(trial_folders(lab.experiment)) == 101
    assert attempts(lab.experiment.with_name("old_ppo")) and attempts(lab.experiment.with_name("old_sweep"))


@pytest.mark.slow
def test_the_code_for_checking_loading_and_warm_starting_runs(lab, home):
    lab.write("project.py", Path(__file__).with_name("trained_project.py").read_text())
    printed = blocks("docs/check.md", "python") + blocks("docs/trained.md", "python")
    names = "check", "get_one_policy", "act", "load_algorithm", "warm_start"
    code = TRAINED.format(**dict(zip(names, printed, strict=True)))
    job = lab.run(code.replace("callbacks=[", 'stop={"training_iteration": 1}, callbacks=['))
    assert "ok: every name resolves and everything pickles" in job.output
    assert job.answer == {"steps": 8, "loaded": [2, "/new/place"], "as_the_source": [True, False]}
