"""The hook in examples/function/rayjob.yaml, in a container that runs what KubeRay's head pod does."""

import os
import secrets
import sys
from pathlib import Path

import pytest
import yaml

from tests.container import Container
from tests.counting import history, hold, resume, steps, trial_folders
from tests.lab import CHECKOUT

pytestmark = pytest.mark.jobs

# As BuildPod of KubeRay 1.7.0 makes it, but with CPUs for the trials, since there is no other pod.
HEAD = "ulimit -n $(ulimit -Hn); ray start --head --block --num-cpus=2 --dashboard-host=127.0.0.1"


def hook_of_head():
    manifest = yaml.safe_load((CHECKOUT / "examples/function/rayjob.yaml").read_text())
    [container] = manifest["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    return container["lifecycle"]["preStop"]["exec"]["command"]


@pytest.mark.promise
def test_the_hook_has_the_driver_save_and_leaves_a_failed_job_for_kuberay_to_retry(lab):
    lab.copy("counting.py")
    lab.copy("signals/patient.py")
    env = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(lab.install_helpers()),
        "RAY_ADDRESS": "127.0.0.1:6379",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    pod, marker = Container(lab, "/bin/bash", "-c", "--", HEAD, env=env), hold(lab, 70)
    pod.job.wait_until(lambda: "Ray runtime started" in pod.job.output)
    assert "start" in pod.first_process.cmdline(), "a SIGTERM to the pod goes to `ray start`"
    entrypoint = "tune-resume", "run", lab.project / "patient.py", "Counter", "null"
    submitter = pod.enter("ray", "job", "submit", "--submission-id=job", "--", *entrypoint)
    submitter.wait_until(lambda: 70 in steps(lab))

    hook = pod.enter(*hook_of_head())
    hook.wait_until(lambda: "Stopping." in submitter.output)
    assert hook.process.poll() is None, "it holds the SIGTERM back while the trial has not saved"
    marker.unlink()
    hook.finish()

    assert "failed with exit code 143" in submitter.finish(expect=None).output
    pod.run(*hook_of_head())  # as when a job has ended before its pod
    pod.job.kill()
    resume(lab)
    assert steps(lab) == history(trial_folders(lab.experiment)[0]) == list(range(1, 81))
