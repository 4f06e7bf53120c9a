"""Train PPO twice and kill the second run. Plain Ray fails or drifts, and safe_restore ends as the first."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

EXAMPLE = Path(__file__).parent / "old_stack"
PLAIN_RESTORE = "import sys; from ray import tune; tune.Tuner.restore(sys.argv[1], 'PPO').fit()"
SAFE_RESTORE = "import sys; from tune_resume import safe_restore; safe_restore(sys.argv[1]).fit()"
RLLIB_ALONE = """
import sys, ssa
from ray import tune
from ray.rllib.algorithms import Algorithm
from ray.rllib.models import ModelCatalog

tune.register_env("ssa_env", ssa.SSAEnv)
ModelCatalog.register_custom_model("tracker", ssa.Tracker)
algorithm = Algorithm.from_checkpoint(sys.argv[1])
# The example's custom metric would crash plain RLlib.
algorithm.env_runner_group.foreach_env_runner(lambda r: setattr(r.callbacks, "on_episode_end", dict))
while algorithm.iteration < 10:
    algorithm.train()
algorithm.save(sys.argv[2])
"""
DIGEST = """
import hashlib, pickle, sys
with open(sys.argv[1] + "/policies/default_policy/policy_state.pkl", "rb") as file:
    weights = pickle.load(file)["weights"]
print("weights", hashlib.sha256(b"".join(array.tobytes() for array in weights.values())).hexdigest()[:12])
"""


def start(folder, *arguments):
    with log_of(folder).open("w") as log:
        command = [sys.executable, *map(str, arguments)]
        return psutil.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT)


def log_of(folder):
    return folder.with_suffix(".log")


def require(condition, folder):
    if not condition:
        sys.exit(f"{log_of(folder).read_text()}\nThe demo did not go as planned; Ray's output is above.")


def iterations(experiment):
    lines = [line for file in experiment.glob("*/result.json") for line in file.read_text().splitlines()]
    return [json.loads(line)["training_iteration"] for line in lines]


def last_checkpoint(experiment):
    return max(experiment.glob("*/checkpoint_*"))


def weights_in(checkpoint, project):
    require(start(project, "-c", DIGEST, checkpoint).wait() == 0, project)
    return re.search(r"weights (\w+)", log_of(project).read_text())[1]


def train_to_the_end(project, experiment):
    print("1. Training PPO with a registered env, a recurrent model and a seed, to iteration 10", flush=True)
    require(start(project, "launch.py", experiment.parent).wait() == 0, project)
    weights = weights_in(last_checkpoint(experiment), project)
    print(f"   Weights: {weights}")
    return weights


def train_and_kill(project, experiment):
    print("2. The same again, killed midway", flush=True)
    driver = start(project, "launch.py", experiment.parent)
    while not any(experiment.glob("*/checkpoint_000003")):
        require(driver.poll() is None, project)
        time.sleep(0.02)
    for process in [driver, *driver.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    driver.wait()


def restore_with_plain_ray(project, experiment, wanted):
    print("3. Plain Tuner.restore, on a copy, from the project's folder", flush=True)
    copy = shutil.copytree(experiment, experiment.parent.with_name("copy") / experiment.name)
    start(project, "-c", PLAIN_RESTORE, copy).wait()
    error = re.search(r"EnvError: The env string you provided \('\w+'\)", log_of(project).read_text())
    require(error, project)
    print(f"   Failed: {error[0]} is not registered")

    print(
        "4. Plain RLlib, from the third checkpoint, with the env and the model registered again", flush=True
    )
    [checkpoint] = experiment.glob("*/checkpoint_000002")
    require(start(project, "-c", RLLIB_ALONE, checkpoint, copy / "last").wait() == 0, project)
    weights = weights_in(copy / "last", project)
    require(weights != wanted, project)
    print(f"   Weights: {weights}, which differ")


def resume_safely(project, experiment, wanted):
    print("5. safe_restore(path).fit(), from an empty folder, with the project deleted", flush=True)
    shutil.rmtree(project)
    (empty := project.with_name("empty")).mkdir()
    start(empty, "-c", SAFE_RESTORE, experiment).wait()
    require(iterations(experiment) == list(range(1, 11)), empty)
    print("   Finished: result.json holds iterations", *iterations(experiment))
    weights = weights_in(last_checkpoint(experiment), shutil.copytree(EXAMPLE, project))
    require(weights == wanted, empty)
    print(f"   Weights: {weights}, the same as without the kill")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        project = shutil.copytree(EXAMPLE, Path(root, "project"))
        wanted = train_to_the_end(project, Path(root, "uninterrupted", "old_stack"))
        experiment = Path(root, "results", "old_stack")
        train_and_kill(project, experiment)
        restore_with_plain_ray(project, experiment, wanted)
        resume_safely(project, experiment, wanted)
