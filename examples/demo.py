"""Train PPO, interrupt it, and resume it twice: with plain Ray, which fails, and with safe_restore."""

import json
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parent / "old_stack"
PLAIN_RESTORE = "import sys; from ray import tune; tune.Tuner.restore(sys.argv[1], 'PPO').fit()"


def start(folder, *arguments):
    with log_of(folder).open("w") as log:
        command = [sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT)


def log_of(folder):
    return folder.with_suffix(".log")


def require(condition, folder):
    if not condition:
        sys.exit(f"{log_of(folder).read_text()}\nThe demo did not go as planned; Ray's output is above.")


def iterations(experiment):
    lines = [line for file in experiment.glob("*/result.json") for line in file.read_text().splitlines()]
    return [json.loads(line)["training_iteration"] for line in lines]


def train_and_interrupt(project, experiment):
    print("1. Training PPO with a registered env ('ssa_env') and a custom recurrent model", flush=True)
    driver = start(project, "launch.py", experiment.parent)
    while not any(experiment.glob("*/checkpoint_000002")):
        require(driver.poll() is None, project)
        time.sleep(0.02)
    driver.send_signal(signal.SIGINT)
    driver.wait()
    print(f"   Interrupted after iteration {iterations(experiment)[-1]} of 10")


def restore_with_plain_ray(project, experiment):
    print("2. Plain Tuner.restore, on a copy, from the project's folder", flush=True)
    copy = shutil.copytree(experiment, experiment.parent.with_name("copy") / experiment.name)
    start(project, "-c", PLAIN_RESTORE, copy).wait()
    error = re.search(r"EnvError: The env string you provided \('\w+'\)", log_of(project).read_text())
    require(error, project)
    print(f"   Failed: {error[0]} is not registered")


def resume_safely(project, experiment):
    print("3. safe_restore(path).fit(), from an empty folder, with the project deleted", flush=True)
    shutil.rmtree(project)
    empty = project.with_name("empty")
    empty.mkdir()
    code = "import sys; from tune_resume import safe_restore; safe_restore(sys.argv[1]).fit()"
    start(empty, "-c", code, experiment).wait()
    require(iterations(experiment) == list(range(1, 11)), empty)
    print("   Finished: result.json holds iterations", *iterations(experiment))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        project = shutil.copytree(EXAMPLE, Path(root, "project"))
        experiment = Path(root, "results", "old_stack")
        for step in (train_and_interrupt, restore_with_plain_ray, resume_safely):
            step(project, experiment)
