"""Record an experiment under the code of a commit, kill it, and store it in this folder.

    .venv-stored/bin/python -m tests.stored.record 39cdf03 whole-dqn
    .venv-ray-2.8.0/bin/python -m tests.stored.record 4586809 asha

The archive is for the Ray and the Python that run this command, and `make test-stored` resumes it under
those. The command needs Linux, as `unshare` hides the machine's name.
For five minutes afterwards a resume takes 40 s longer, as it waits for the killed driver's lease.
"""

import argparse
import gzip
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from tests.lab import CHECKOUT, PROJECTS, Lab, json_lines

STORED = Path(__file__).resolve().parent
# Each library picks its kernels by the CPU, and they round differently. These settings pick the plainest.
SAME_ARITHMETIC = {
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_CBWR": "COMPATIBLE",
    "NPY_ENABLE_CPU_FEATURES": "X86_V2",
    "OPENBLAS_CORETYPE": "Nehalem",
    "OMP_NUM_THREADS": "1",
}
AS_LOCALHOST = ["--map-root-user", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]


class Recipe(NamedTuple):
    project: str  # in tests/projects
    command: str
    kills: list[str]  # the launch is killed at the first of these places, and a resume at each further one


RECIPES = {
    "ppo": Recipe("stored_ppo", "launch.py", ["1:4"]),
    "asha": Recipe("stored_asha", "launch.py", ["3:4", "1:4"]),
    "whole-ppo": Recipe("stored_state", "launch.py PPO", ["9"]),
    "whole-dqn": Recipe("stored_state", "launch.py DQN", ["9"]),
    "whole-loop": Recipe("stored_state", "loop.py", ["9"]),
}


def extract_code(commit, folder):
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "tune_resume"], cwd=CHECKOUT)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)


def run_and_kill(lab, script, arguments, place, code):
    """Run the script until a trial waits at `place`, and check that every process had `code`."""
    env = {"PYTHONPATH": str(code), "WAIT_AT": place, "TUNE_GLOBAL_CHECKPOINT_S": "1", **SAME_ARITHMETIC}
    python = lab.root / "venv/bin/python"
    job = lab.spawn(*AS_LOCALHOST, python, script, *arguments, python="unshare", cwd=script.parent, env=env)
    job.wait_until((lab.root / "waiting").exists)
    time.sleep(3)  # Tune saves its own state meanwhile, which plain `Tuner.restore` needs.
    job.kill()

    imports = json_lines(lab.root / "imports.jsonl")
    assert {line["code"] for line in imports} == {str(code / "tune_resume/__init__.py")}, imports
    assert {line["pid"] for line in imports} > {job.process.pid}, "the driver or its workers are missing"
    print(f"Killed {script.name} at {place}. The driver and its workers ran {code}.")
    (lab.root / "imports.jsonl").unlink()
    (lab.root / "waiting").unlink()


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    member.mtime = int(member.mtime)
    return member


def hide_python(experiment):
    """Tune's searcher pickles a function of argparse with its path. The stand-in must be as long."""
    prefix = sys.base_prefix.encode()
    for file in experiment.rglob("basic-variant-state-*"):
        file.write_bytes(file.read_bytes().replace(prefix, b"/tmp/".ljust(len(prefix), b"x")[: len(prefix)]))


def pack(lab, name):
    """Store the experiment, and beside it the outcomes that its project has noted."""
    experiment = lab.experiment
    hide_python(experiment)
    record_format = json.loads((experiment / "tune_resume/manifest.json").read_text())["format"]
    ray = version("ray").rpartition(".")[0]
    archive = STORED / f"format-{record_format}-{name}-ray-{ray}.tar.gz"
    with gzip.GzipFile(archive, "wb", mtime=0) as file, tarfile.open(fileobj=file, mode="w") as tar:
        tar.add(experiment, experiment.name, filter=without_owner)
        for outcomes in lab.root.glob("outcomes.jsonl"):
            tar.add(outcomes, outcomes.name, filter=without_owner)
    return archive


def record(commit, name, root):
    lab = Lab(root)
    code = root / "site-packages"  # The name keeps this copy of tune_resume out of the recorded source.
    extract_code(commit, code)
    lab.install_helpers()
    (root / "venv").symlink_to(sys.prefix)  # Pickled functions hold the paths of their files.
    recipe = RECIPES[name]
    for file in (PROJECTS / recipe.project).glob("*.py"):
        shutil.copy(file, lab.project)
    shutil.copy(PROJECTS / "stored_drivers/resume.py", lab.empty)
    script, *arguments = recipe.command.split()
    first, *later = recipe.kills
    try:
        run_and_kill(lab, lab.project / script, arguments, first, code)
        for place in later:
            run_and_kill(lab, lab.empty / "resume.py", [], place, code)
    finally:
        lab.close()
    return pack(lab, name)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit")
    parser.add_argument("project", choices=RECIPES)
    arguments = parser.parse_args()
    os.environ.clear()  # Nothing of the developer's environment may reach the archive.
    os.environ["PATH"] = "/usr/local/bin:/usr/bin:/bin"
    with tempfile.TemporaryDirectory(prefix="stored", dir="/tmp") as root:
        print("Wrote", record(arguments.commit, arguments.project, Path(root)))


if __name__ == "__main__":
    main()
