"""Whatever fails inside tune_resume costs one feature and one warning, unless the launch is strict."""

import json

import pytest

from tests.counting import attempts, launch
from tests.lab import Lab
from tests.test_cli_synthetic import run

pytestmark = pytest.mark.every_ray

LIMITS = """
import functools, os
import gymnasium

AT_IMPORT = [os.environ.get(name) for name in ("OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES")]
gymnasium.register("Limits-v0", entry_point=functools.partial(gymnasium.Env))
"""
SCRIPT = """
from unittest import mock
import fsspec, limits
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray._private.runtime_env import setup_hook
from tune_resume import _launch
from tune_resume._ray import values
from tune_resume._worker.setup import Setup

RESULTS, out = Path(os.environ["RESULTS"]), {}

def run(name, trainable=count, space={"x": 1, "steps": 2}, strict=False, run={}, **options):
    callbacks = [RegistryCallback(strict=strict)]
    return tuner(trainable, space, callbacks=callbacks, run={"name": name, **run}, **options).fit()

def broken(owner, name):
    return mock.patch.object(owner, name, side_effect=RuntimeError("broken " + name))

start(num_gpus=1)

class TeamStorage(FSSpecHandler):
    pass

class Touchy:
    def __getattr__(self, name):
        raise (KeyError if name == "__name__" else AttributeError)(name)

def look(config):
    import limits
    return {"value": config["seed"], "limits": limits.AT_IMPORT, "hook": [k for k in os.environ if "HOOK" in k]}

seeds = (n for n in [7])
space = {"seed": tune.sample_from(lambda _: next(seeds)), "touchy": Touchy()}
storage = {"storage_filesystem": PyFileSystem(TeamStorage(fsspec.filesystem("file", auto_mkdir=True)))}
odd = run("odd", tune.with_resources(look, {"gpu": 1}), space, run=storage)[0].metrics
out["odd"] = [odd[key] for key in ("value", "limits", "hook")]
out["strict space"] = refusal(run, "strict space", look, space, strict=True)

with broken(_launch, "capture_project"):
    out["strict source"] = refusal(run, "strict source", strict=True)
    with broken(values, "exact_metrics"), mock.patch.object(Setup, "for_workers", return_value=b"torn"):
        out["broken"] = summary(run("broken", space={"x": tune.grid_search([1, 2]), "steps": 2}))

with mock.patch.dict(vars(setup_hook)):
    del setup_hook.load_and_execute_setup_hook
    out["lacking"] = summary(run("lacking"))
    out["strict lacking"] = refusal(run, "strict lacking", strict=True)

Path(os.environ["LAB"], "fail-5-2").touch()
try:
    run("fail fast", space={"x": 5}, strict=True, run={"failure_config": api.FailureConfig(fail_fast="raise")})
except ValueError as error:
    out["fail fast"] = str(error)
try:
    run("no metric", lambda config: {"other": 1})
except Exception as error:
    out["no metric"] = str(error)
answer(out)
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("harm"))
    lab.write("limits.py", LIMITS)
    job = launch(lab, SCRIPT).finish()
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
    code = """
        import os, ray
        from ray import train, tune
        from ray.tune import registry

        del registry._ParameterRegistry
        from tune_resume import RegistryCallback, UnsupportedRay, safe_restore

        ray.init(num_cpus=1, include_dashboard=False)
        analysis = tune.run(lambda config: {"value": 1}, storage_path=os.environ["RESULTS"], callbacks=[RegistryCallback()])
        try:
            safe_restore(os.environ["EXP"])
        except UnsupportedRay as error:
            answer([analysis.trials[0].last_result["value"], str(error)])
    """
    job = lab.run(code)
    assert job.answer[0] == 1
    assert "_ParameterRegistry" in job.answer[1]
    assert job.output.count("This run is not recorded") == 1
