"""Nodes that share no disk and no source with the driver."""

import venv

import pytest

from tests import s3
from tests.counting import PROJECT, elsewhere, expected, hold, script, steps
from tests.lab import lend_packages

pytestmark = pytest.mark.slow

# The nodes start before the project is importable, in a folder of their own and each with its own cache.
CLUSTER = """
import sys
from pathlib import Path
from ray.cluster_utils import Cluster

LAB = Path(os.environ["LAB"])

def start_cluster(name, python=sys.executable):
    os.environ["TUNE_RESUME_CACHE"] = str(LAB / f"{name}-head")
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    os.environ["TUNE_RESUME_CACHE"] = str(LAB / f"{name}-worker")
    own, sys.executable = sys.executable, python
    node = cluster.add_node(num_cpus=1)
    sys.executable, os.environ["TUNE_RESUME_CACHE"] = own, str(LAB / f"{name}-driver")
    ray.init(cluster.address)
    return cluster, node
"""

LAUNCH = """
cluster, doomed = start_cluster("first")
sys.path.insert(0, str(LAB / "driver only"))  # Ray does not give its workers this folder
from counting import *

def train(config):
    count({**config, "scale": int(Path(config["file"]).read_text())})

class ReplaceTheNode(tune.Callback):
    def on_step_end(self, **info):
        main, log = sys.modules["__main__"], LAB / "steps.jsonl"
        if hasattr(main, "doomed") and log.exists() and '"step": 4' in log.read_text():
            main.cluster.remove_node(vars(main).pop("doomed"), allow_graceful=False)
            os.environ["TUNE_RESUME_CACHE"] = str(LAB / "first-replacement")
            main.cluster.add_node(num_cpus=1)

space = {"x": tune.grid_search([1, 2]), "file": artifact(LAB / "scale.txt"), "steps": 6}
tuner(train, space, callbacks=[RegistryCallback(), ReplaceTheNode()], max_concurrent_trials=1).fit()
"""


def test_after_losing_a_node_and_then_the_cluster_it_resumes_on_a_new_one_from_the_uri(lab):
    source = lab.root / "driver only/counting.py"
    source.parent.mkdir()
    source.write_text(PROJECT)
    (lab.root / "scale.txt").write_text("3")
    markers = hold(lab, 1, 4), hold(lab, 2, 3)
    with s3.bucket() as bucket:
        lab.env |= {**bucket.env, "RESULTS": bucket.uri("runs"), "EXP": bucket.uri("runs/exp")}
        first = lab.start(script(CLUSTER + LAUNCH))
        first.wait_until(lambda: 3 in steps(lab, 2))
        first.kill()
        for gone in (*markers, source, lab.root / "scale.txt"):
            gone.unlink()

        job = elsewhere(lab, CLUSTER + "start_cluster('second')\nanswer(summary(safe_restore(EXP).fit()))")

    assert [(r["value"], r["error"]) for r in job.answer] == [(expected(3 * x, 6), None) for x in (1, 2)]
    assert (steps(lab, 1), steps(lab, 2)) == ([1, 2, 3, 4, 4, 5, 6], [1, 2, 3, 3, 4, 5, 6])
    assert {path.name for path in (lab.root / "second-worker").iterdir()} == {
        "source",
        "artifacts",
        "children",
    }


def test_a_node_without_tune_resume_runs_a_launch_and_tells_a_resume_what_to_install(lab):
    venv.create(lab.root / "bare", symlinks=True)
    lend_packages(lab.root / "bare")
    lab.write("counting.py", PROJECT)
    code = """
start_cluster("bare", str(LAB / "bare/bin/python"))
from counting import *
tuner(count, {"steps": 1}, callbacks=[RegistryCallback()]).fit()
answer(summary(safe_restore(EXP, num_samples=2).fit()))
"""
    job = lab.run(script(CLUSTER + code))
    launched, resumed = job.answer
    assert (launched["value"], launched["error"]) == (1, None)
    assert "Some workers run as under plain Ray" in job.output
    assert "tune_resume is not installed on the node" in resumed["error"]
