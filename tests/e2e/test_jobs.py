"""A standing cluster, used through `ray job submit` and Ray Client."""

import contextlib
import json
import secrets
import shutil
import socket
import sys
from pathlib import Path

import pytest

from tests.counting import expected, history, hold, steps, trial_folders
from tests.lab import CHECKOUT, PROJECTS, json_lines

PROGRAMS = PROJECTS / "jobs"

pytestmark = pytest.mark.jobs
BIN = Path(sys.executable).parent
EXAMPLE = CHECKOUT / "examples/function"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Head:
    def __init__(self, lab):
        self.lab = lab
        lab.env["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # this cluster's own
        lab.env["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # its handlers can abort a client's server: Ray issue 63202
        dashboard, agent, client, gcs = (free_port() for _ in range(4))
        self.address, self.client_port = f"http://127.0.0.1:{dashboard}", client
        options = (
            f"--num-cpus 2 --node-ip-address 127.0.0.1 --port {gcs} --ray-client-server-port {client} "
            f"--dashboard-host 127.0.0.1 --dashboard-port {dashboard} --dashboard-agent-listen-port {agent}"
        )
        head = lab.spawn(BIN / "ray", "start", "--head", "--block", *options.split(), cwd=lab.empty)
        head.wait_until(lambda: "Ray runtime started" in head.output)
        head.wait_until(lambda: is_listening(agent) and is_listening(client))

    def job(self, command, *arguments):
        return self.lab.spawn(
            BIN / "ray", "job", command, "--address", self.address, *arguments, cwd=self.lab.empty
        )

    def submit(self, name, runtime_env, *entrypoint):
        options = ("--submission-id", name, "--runtime-env-json", json.dumps(runtime_env))
        return self.job("submit", *options, "--", *entrypoint)

    def stop(self, name, submission):
        self.job("stop", name).finish()
        submission.finish(expect=None)


def is_listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture
def head(lab):
    return Head(lab)


def write_project(lab, version, toolbox):
    lab.copy("counting.py", "app/counting.py")
    lab.copy(PROGRAMS / "launch.py", "app/launch.py")
    lab.write("app/hooks.py", "import os\ndef mark():\n    os.environ['HOOKED'] = 'yes'\n")
    lab.write(f"{toolbox}/toolbox/__init__.py", f"VERSION = {version}\n")
    return {
        "working_dir": str(lab.project / "app"),
        "py_modules": [str(lab.project / toolbox / "toolbox")],
        "env_vars": {"FLAVOUR": "mint", "SCOOPS": "3"},
        "worker_process_setup_hook": "hooks.mark",
    }


def launch_and_stop(head, runtime_env, path):
    marker = hold(head.lab, 3)
    submission = head.submit("launch", runtime_env, sys.executable, path)
    submission.wait_until(lambda: 3 in steps(head.lab))
    head.stop("launch", submission)
    marker.unlink()
    head.lab.delete_project()


def resume(head, runtime_env):
    head.submit("resume", runtime_env, BIN / "tune-resume", "resume", head.lab.experiment).finish()
    [folder] = trial_folders(head.lab.experiment)
    assert steps(head.lab) == [1, 2, 3, 3, 4, 5]
    assert history(folder, "value") == [expected(1, step) for step in range(1, 6)]
    return [
        (row["FLAVOUR"], row["HOOKED"], row["tool"], row["SCOOPS"])
        for row in json_lines(folder / "result.json")
    ]


def test_a_job_with_a_runtime_env_is_resumed_by_one_with_only_the_withheld_variable(lab, head):
    launch_and_stop(head, write_project(lab, 1, "libraries"), "launch.py")
    rows = resume(head, {"env_vars": {"FLAVOUR": "mint"}})
    assert rows == [("mint", "yes", 1, "3")] * 2 + [("mint", None, 1, "3")] * 3
    assert "runtime_env had worker_process_setup_hook" in lab.jobs[-1].output


def test_a_resuming_jobs_runtime_env_works_and_does_not_replace_the_recorded_code(lab, head):
    write_project(lab, 1, "app")
    launch_and_stop(head, {}, lab.project / "app/launch.py")
    edited = write_project(lab, 2, "libraries")
    assert resume(head, edited) == [(None, None, 1, None)] * 2 + [("mint", "yes", 1, "3")] * 3


def test_the_example_job_resumes_when_it_is_submitted_again(lab, head):
    shutil.copytree(EXAMPLE, lab.project, dirs_exist_ok=True)
    job = {"working_dir": str(lab.project)}, BIN / "tune-resume", "run", "job.py", lab.results
    first, experiment = head.submit("first", *job), lab.results / "descent"
    first.wait_until(lambda: any(experiment.glob("*/checkpoint_000001")))
    head.stop("first", first)
    head.submit("second", *job).finish()
    assert [history(folder) for folder in trial_folders(experiment)] == [list(range(1, 11))] * 2
    assert min(history(folder, "iterations_since_restore")[-1] for folder in trial_folders(experiment)) < 10


def test_under_ray_client_a_launch_runs_unrecorded_and_the_rest_is_refused_with_the_way_forward(lab, head):
    job = lab.run(PROGRAMS / "client.py", f"ray://127.0.0.1:{head.client_port}")
    value, refusals = job.answer
    assert (value, job.output.count("This run is not recorded")) == (1, 1)
    for refusal in refusals:
        assert refusal.startswith("UnsupportedRay") and "`ray job submit`" in refusal
