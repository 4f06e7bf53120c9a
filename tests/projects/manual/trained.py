"""Runs the code of the pages on checking and loading, which is in the JSON file in argv.

The pages speak of experiments with two policies and with one, so `exp` is first one and then the other.
"""

import json
import os
import sys
from pathlib import Path

import project
import torch
from ray import tune

from tune_resume import RegistryCallback, load_policy

from driver import EXP, RESULTS, answer

PRINTED = json.loads(Path(sys.argv[1]).read_text())
page = {"__name__": "__main__", "tune": tune}


def run_printed(name, **left_to_the_reader):
    page.update(left_to_the_reader)
    exec(PRINTED[name], page)


def train():
    run_config = tune.RunConfig(name="exp", stop={"training_iteration": 1}, callbacks=[RegistryCallback()])
    tune_config = tune.TuneConfig(metric="training_iteration", mode="max")
    tune.Tuner("PPO", param_space=page["config"], run_config=run_config, tune_config=tune_config).fit()


project.register()
run_printed("check", config=project.make_config("new-pair"))
run_printed("rehearse")
train()
run_printed("get_one_policy")
module = page["module"]
torch.save(module.state_dict(), "planner.pt")
os.rename(EXP, os.path.expanduser("~/ray_results/gait"))

page["config"], env = project.make_config("new-solo"), project.Drift()
train()
run_printed("act", env=env)
run_printed("load_algorithm")
algorithm = page["algorithm"]
project.AGENTS.update(left="low_level", right="high_level")
run_printed("warm_start", config=project.make_config("new-pair"))
[started] = (folder for folder in os.scandir(RESULTS) if folder.name.startswith("PPO"))
kept, trained = (load_policy(started.path, name).get_state() for name in ("low_level", "high_level"))
answer(
    {
        "steps": len(env.episodes[-1]),
        "loaded": [algorithm.iteration, algorithm.config.env_config["data"]],
        "as_the_source": [
            project.digest(w, "pi.") == project.digest(module.get_state(), "pi.") for w in (kept, trained)
        ],
    }
)
