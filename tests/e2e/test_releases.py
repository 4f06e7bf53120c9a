"""An experiment under another release of Ray than the one that recorded it."""

import functools
import itertools
import shutil
import sys

import numpy as np
import pytest

from tests.counting import (
    attempts,
    contents,
    elsewhere,
    expected,
    history,
    hold,
    kill_at,
    launch,
    resume,
    trial_folders,
)
from tests.lab import CHECKOUT, PROJECTS, Lab, json_lines
from tests.synthetic import run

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
    assert "allow_other_ray=True" in refusal
    assert contents(lab.experiment) == before


@pytest.mark.parametrize(("recorded", "installed"), [("2.8.0", "2.8.1"), ("2.8.1", "2.8.0")])
def test_another_patch_release_resumes_with_a_warning(lab, recorded, installed):
    job = resume(killed_under(lab, recorded), python=python(installed))
    assert job.answer[0]["value"] == expected(1, 5)
    assert ["ray", recorded, installed] in [line.split() for line in job.output.splitlines()]


# By the recorded and the installed release, each experiment with a part of its refusal, or None.
CROSSINGS = {
    ("2.60.0", "newest"): {"function": None, "pbt": None, "ppo": None, "forgetful": "has not restored these"},
    ("2.38.0", "2.40.0"): {"ppo": None},
    ("2.44.1", "newest"): {"function": None, "ppo": None, "filtered": None, "chosen": "ASYNC"},
    ("2.8.0", "newest"): {
        "function": None,
        "pbt": None,
        "resumable": None,
        "drawn": None,
        "old-api": "is deprecated",
        "resumable-old-api": "is deprecated",
        "ppo": "param_space",
    },
}
REPLACED = {"2.38.0": "recreate_failed_env_runners=False", "2.44.1": "gym_env_vectorize_mode='SYNC'"}


@pytest.fixture(scope="module")
def cut_short(tmp_path_factory):
    """Gives a lab with the experiments of a release, both as they ended and as a kill midway left them."""

    @functools.cache
    def under(release):
        names = {name for pair, outcomes in CROSSINGS.items() if pair[0] == release for name in outcomes}
        lab = Lab(tmp_path_factory.mktemp("ray"))
        lab.copy("counting.py")
        lab.run(PROJECTS / "releases/experiments.py", *names, python=python(release))
        lab.delete_project()
        return lab

    return under


def histories(experiment, key):
    return [history(folder, key) for folder in trial_folders(experiment)]


def losses(experiment):
    [learned] = histories(experiment, "learners")
    return [row["default_policy"]["total_loss"] for row in learned]


@pytest.mark.parametrize(("recorded", "installed"), CROSSINGS)
def test_with_the_opt_in_it_resumes_or_nothing_changes(cut_short, lab, recorded, installed):
    original, outcomes = cut_short(recorded).results, CROSSINGS[recorded, installed]
    shutil.copytree(original, lab.results, dirs_exist_ok=True)
    before = {name: contents(lab.results / f"{name}-killed") for name in outcomes}

    found = lab.run_elsewhere(PROJECTS / "releases/cross.py", *outcomes, python=python(installed)).answer

    for name, refusal in outcomes.items():
        folder = lab.results / f"{name}-killed"
        if refusal:
            assert found[name]["refusal"].startswith("IncompatibleRecord")
            assert refusal in found[name]["refusal"]
            assert contents(folder) == before[name]
            continue
        key = "training_iteration" if name in ("ppo", "filtered") else "value"
        assert found[name].get("errors") == [], found[name]
        assert histories(folder, key) == histories(original / name, key)
        assert attempts(folder)[-1]["changes"][0].startswith(f"Ray: {recorded} -> ")
    if replaced := REPLACED.get(recorded):
        assert found["ppo"]["said"].count(f"This Ray rejects {replaced}, which you have not set.") == 1
    if recorded == "2.60.0":
        assert losses(lab.results / "ppo-killed") == losses(original / "ppo")


def test_after_the_opt_in_an_old_checkpoint_is_still_tried_before_it_is_used(cut_short, shared_lab):
    lab = shared_lab
    shutil.copytree(cut_short("2.60.0").results / "function", lab.experiment)

    def command(*options, expect):
        job = lab.spawn("-m", "tune_resume", "resume", lab.experiment, *options, cwd=lab.empty)
        return job.finish(expect).output

    assert "Ray: 2.60.0 -> " in command("--allow-other-ray", expect=0)  # its trials have finished
    (lab.root / "fail-2-6").touch()
    before = contents(lab.experiment)
    assert "ValueError: boom at 6" in command("--stop", "training_iteration=6", expect=1)
    assert contents(lab.experiment) == before
    assert [path.name for path in lab.results.iterdir()] == ["exp"]  # the scratch experiment was here


def test_a_package_that_only_a_trial_imports_is_recorded_and_missed(lab):
    site = lab.install_helpers()
    for name in ("boosting", "extras", "bystander"):
        (site / f"{name}-1.0.dist-info").mkdir()
        (site / f"{name}.py").touch()
    marker = hold(lab, 3)
    kill_at(lab, launch(lab, PROJECTS / "releases/needs_package.py"), marker)
    for folder in site.glob("*.dist-info"):
        folder.rmdir()
    (site / "boosting.py").rename(lab.root / "boosting.py")
    before = contents(lab.experiment)

    refusal = elsewhere(lab, "answer(refusal(safe_restore, EXP))").answer

    assert "not installed:\n  boosting 1.0, for the script's train()\nTo get" in refusal
    assert contents(lab.experiment) == before
    assert {"boosting==1.0", "bystander==1.0"} < set(run("requirements", lab.experiment).splitlines())
    (lab.root / "boosting.py").rename(site / "boosting.py")
    job = resume(lab)
    assert job.answer[0]["value"] == expected(1, 5)
    assert [name for name in ("boosting", "extras", "bystander") if name in job.output] == [
        "boosting",
        "extras",
    ]


# These name a module's weights otherwise than later releases do, and 2.38 does not store its connectors.
EARLY_NEW_STACK = pytest.mark.parametrize("release", ["2.38.0", "2.40.0"])


@EARLY_NEW_STACK
def test_a_warm_start_finds_weights_and_filters_on_the_early_new_stack(lab, release):
    lab.copy("trained/project.py")
    found = lab.run(PROJECTS / "warm/warm_starts.py", env={"STACK": "new"}, python=python(release)).answer
    assert found["seen_by_callback"] == found["source"]["all"]
    assert found["runners"] == [found["source"]["acting"]] * 3
    assert found["means"] == [found["source_mean"]] * 3
    assert found["restored"] == found["loaded"] == found["trained"]


@EARLY_NEW_STACK
def test_the_loaders_find_weights_and_filters_on_the_early_new_stack(lab, release):
    lab.env["KINDS"] = "old-pair new-solo new-pair"
    lab.copy("trained/project.py")
    lab.run(PROJECTS / "loading/train.py", python=python(release))
    lab.delete_project()
    found = lab.run_elsewhere(PROJECTS / "loading/load.py", python=python(release)).answer
    for kind in lab.env["KINDS"].split():
        last = json_lines(next((lab.results / kind).glob("*/result.json")))[-1]
        assert found[kind]["policy"] in last["digests"].values()
        assert (found[kind]["digests"], found[kind]["mean"]) == (last["digests"], last["mean"])
        assert len(found[kind]["played"]) == 16
        np.testing.assert_allclose(found[kind]["acted"], found[kind]["played"], atol=1e-4)
