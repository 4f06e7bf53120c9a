"""The package as users install it runs the main job outside the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.lab import CHECKOUT, json_lines, lend_packages

pytestmark = pytest.mark.install


def run(*command):
    return subprocess.run([*map(str, command)], check=True, capture_output=True, text=True).stdout.strip()


def environment(folder, requirement):
    """A new environment with `requirement`, which borrows Ray and torch from this one."""
    run(sys.executable, "-m", "venv", folder)
    python = folder / "bin/python"
    run(python, "-m", "pip", "install", "--no-deps", requirement)
    site = lend_packages(folder)
    assert run(python, "-I", "-c", "import tune_resume; print(tune_resume.__file__)").startswith(str(site))
    assert (site / "tune_resume/py.typed").exists()
    return python


def test_launched_from_a_wheel_and_resumed_from_a_git_install(lab):
    run("git", "clone", CHECKOUT, lab.root / "clone")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", lab.root / "dist", lab.root / "clone")
    from_wheel = environment(lab.root / "wheel", *(lab.root / "dist").glob("*.whl"))
    from_git = environment(lab.root / "git", f"git+{CHECKOUT.as_uri()}")
    shutil.copytree(CHECKOUT / "examples/old_stack", lab.project, dirs_exist_ok=True)
    experiment = lab.results / "old_stack"

    job = lab.spawn("launch.py", lab.results, python=from_wheel)
    job.wait_until(lambda: any(experiment.glob("*/checkpoint_000002")))
    job.kill()
    lab.delete_project()
    lab.spawn(
        from_git.with_name("tune-resume"), "resume", experiment, cwd=lab.empty, python=from_git
    ).finish()

    [rows] = map(json_lines, experiment.glob("*/result.json"))
    assert [row["training_iteration"] for row in rows] == list(range(1, 11))
    assert rows[-1]["iterations_since_restore"] <= 8
