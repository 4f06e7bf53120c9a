"""Whatever fails inside tune_resume costs one feature and one warning, unless the launch is strict."""

import json

import pytest

from tests.counting import attempts, launch
from tests.lab import PROJECTS, Lab
from tests.synthetic import run

PROGRAMS = PROJECTS / "no_harm"

pytestmark = [pytest.mark.every_ray, pytest.mark.contained("broken (exact_metrics|capture_project)")]


@pytest.fixture(scope="module")
def ran(tmp_path_factory, shared_ray):
    lab = Lab(tmp_path_factory.mktemp("harm"), shared_ray)
    lab.copy(PROGRAMS / "limits.py")
    job = launch(lab, PROGRAMS / "launches.py").finish()
    return lab.results, job.answer, job.output


def test_odd_objects_are_only_looked_at_and_a_trial_gets_rays_limits_before_any_import(ran):
    results, out, log = ran
    assert out["odd"] == [7, ["1", "0"], []]
    assert list(attempts(results / "odd")[0]["unrecorded"]) == ["param_space"]
    assert (
        f"Recorded 3 of the project's files and left out 0. To list them: tune-resume files {results}/odd"
        in log
    )


def test_failures_at_launch_in_workers_and_in_the_journal_each_cost_one_warning(ran):
    results, out, log = ran
    assert [(result["value"], result["error"]) for result in out["broken"]] == [(3, None), (6, None)]
    for warning in ("source is not recorded", "Some workers run as under plain Ray", "is not journaled"):
        assert log.partition("\nANSWER")[0].count(warning) == 1
    assert json.loads(run("status", results / "broken", "--json"))["counts"] == {"finished": 2}


def test_a_ray_that_lacks_something_runs_unrecorded(ran):
    results, out, log = ran
    assert out["lacking"][0]["value"] == 3
    assert "This run is not recorded, and goes on as it would without tune_resume. Ray " in log
    assert not (results / "lacking/tune_resume").exists()


def test_a_ray_whose_controller_has_a_new_argument_runs_unrecorded(ran):
    results, out, log = ran
    assert [(result["value"], result["error"]) for result in out["changed"]] == [(3, None)]
    assert "it has _process_trial_result(trial, result, is_last=False)" in log
    assert not (results / "changed/tune_resume").exists()


def test_strict_refuses_before_anything_is_recorded_or_run(ran):
    results, out, _ = ran
    assert "param_space cannot be recorded" in out["strict space"]
    assert "broken capture_project" in out["strict source"]
    assert out["strict lacking"].startswith("UnsupportedRay")
    assert not [*results.glob("strict*/tune_resume/manifest.json"), *results.glob("strict*/*/result.json")]


def test_a_failure_that_ends_the_driver_shows_in_status(ran):
    results, out, _ = ran
    assert "boom at 2" in out["fail fast"]
    assert json.loads(run("status", results / "fail fast", "--json", expect=1))["counts"] == {"failed": 1}
    assert "ValueError: boom at 2" in run("doctor", results / "fail fast", expect=1)
    assert "An error in the driver ended the last attempt" in run("status", results / "no metric")


@pytest.mark.slow
def test_a_ray_that_lacks_what_we_import_still_launches(lab):
    job = lab.run(PROGRAMS / "lacking_import.py")
    assert job.answer[0] == 1
    assert "_ParameterRegistry" in job.answer[1]
    assert job.output.count("This run is not recorded") == 1
