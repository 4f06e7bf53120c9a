"""Nodes that share no disk and no source with the driver."""

import venv

import pytest

from tests import s3
from tests.counting import PROJECT, elsewhere, expected, hold, launch, steps
from tests.lab import PROJECTS, lend_packages

PROGRAMS = PROJECTS / "cluster"

pytestmark = pytest.mark.slow


def test_after_losing_a_node_and_then_the_cluster_it_resumes_on_a_new_one_from_the_uri(lab):
    source = lab.root / "driver only/counting.py"
    source.parent.mkdir()
    source.write_text(PROJECT)
    (lab.root / "scale.txt").write_text("3")
    markers = hold(lab, 1, 4), hold(lab, 2, 3)
    with s3.bucket() as bucket:
        lab.env |= {**bucket.env, "RESULTS": bucket.uri("runs"), "EXP": bucket.uri("runs/exp")}
        first = lab.start(PROGRAMS / "lose_a_node.py")
        first.wait_until(lambda: 3 in steps(lab, 2))
        first.kill()
        for gone in (*markers, source, lab.root / "scale.txt"):
            gone.unlink()

        job = elsewhere(lab, PROGRAMS / "resume.py")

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
    job = launch(lab, PROGRAMS / "bare_node.py").finish()
    launched, resumed = job.answer
    assert (launched["value"], launched["error"]) == (1, None)
    assert "Some workers run as under plain Ray" in job.output
    assert "tune_resume is not installed on the node" in resumed["error"]
