"""An experiment under another release of Ray than the one that recorded it."""

import itertools
import sys

import pytest

from tests.counting import contents, elsewhere, expected, hold, kill_at, launch, resume
from tests.lab import CHECKOUT, PROJECTS, Lab

pytestmark = pytest.mark.releases
RELEASES = ["2.8.0", "2.20.0", "2.44.1", "newest"]
PAIRS = [*itertools.pairwise(RELEASES), (RELEASES[0], RELEASES[-1])]


def python(release):
    return sys.executable if release == "newest" else CHECKOUT / f".venv-ray-{release}/bin/python"


def killed_under(lab, release):
    marker = hold(lab, 3)
    kill_at(lab, launch(lab, PROJECTS / "releases/launch.py", python=python(release)), marker)
    return lab


@pytest.fixture(scope="module")
def labs(tmp_path_factory):
    return {release: killed_under(Lab(tmp_path_factory.mktemp("ray")), release) for release in RELEASES}


@pytest.mark.parametrize(("recorded", "installed"), PAIRS + [pair[::-1] for pair in PAIRS])
def test_another_minor_release_is_refused_before_anything_changes(labs, recorded, installed):
    lab = labs[recorded]
    before = contents(lab.experiment)
    refusal = elsewhere(lab, "answer(refusal(safe_restore, EXP))", python=python(installed)).answer
    assert refusal.startswith("IncompatibleRecord")
    assert f"pip install 'ray[tune,rllib]=={recorded.replace('newest', '')}" in refusal
    assert contents(lab.experiment) == before


@pytest.mark.parametrize(("recorded", "installed"), [("2.8.0", "2.8.1"), ("2.8.1", "2.8.0")])
def test_another_patch_release_resumes_with_a_warning(lab, recorded, installed):
    job = resume(killed_under(lab, recorded), python=python(installed))
    assert job.answer[0]["value"] == expected(1, 5)
    assert ["ray", recorded, installed] in [line.split() for line in job.output.splitlines()]
