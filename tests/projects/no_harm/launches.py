"""Launches during each of which some part of tune_resume is broken."""

import os
from pathlib import Path
from unittest import mock

import fsspec
import limits  # noqa: F401 (it registers an env, which the setup hook brings to workers)
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray import tune
from ray._private.runtime_env import setup_hook
from ray.tune.execution.tune_controller import TuneController

from tune_resume import RegistryCallback
from tune_resume._results import encoding as values
from tune_resume._run.recording import capture
from tune_resume._worker.setup import Setup

from counting import api, count, tuner
from driver import answer, refusal, start, summary

out = {}


def run(name, trainable=count, space=None, strict=False, run=None, **options):
    space = space or {"x": 1, "steps": 2}
    callbacks = [RegistryCallback(strict=strict)]
    return tuner(trainable, space, callbacks=callbacks, run={"name": name, **(run or {})}, **options).fit()


def broken(owner, name):
    return mock.patch.object(owner, name, side_effect=RuntimeError("broken " + name))


start()  # the shared Ray has a GPU


class TeamStorage(FSSpecHandler):
    pass


class Touchy:
    def __getattr__(self, name):
        raise (KeyError if name == "__name__" else AttributeError)(name)


def look(config):
    import limits  # noqa: F811

    return {
        "value": config["seed"],
        "limits": limits.AT_IMPORT,
        "hook": [k for k in os.environ if k.endswith("PROCESS_SETUP_HOOK_ENV_VAR")],
    }


seeds = (n for n in [7])
space = {"seed": tune.sample_from(lambda _: next(seeds)), "touchy": Touchy()}
storage = {"storage_filesystem": PyFileSystem(TeamStorage(fsspec.filesystem("file", auto_mkdir=True)))}
odd = run("odd", tune.with_resources(look, {"gpu": 1}), space, run=storage)[0].metrics
out["odd"] = [odd[key] for key in ("value", "limits", "hook")]
out["strict space"] = refusal(run, "strict space", look, space, strict=True)

with broken(capture, "capture_project"):
    out["strict source"] = refusal(run, "strict source", strict=True)
    with broken(values, "exact_metrics"), mock.patch.object(Setup, "for_workers", return_value=b"torn"):
        out["broken"] = summary(run("broken", space={"x": tune.grid_search([1, 2]), "steps": 2}))

with mock.patch.dict(vars(setup_hook)):
    del setup_hook.load_and_execute_setup_hook
    out["lacking"] = summary(run("lacking"))
    out["strict lacking"] = refusal(run, "strict lacking", strict=True)

rays_process_result = TuneController._process_trial_result


def process_with_new_argument(self, trial, result, is_last=False):
    return rays_process_result(self, trial, result)


def process_results(self, trial, results):
    for result in results:
        self._process_trial_result(trial, result, is_last=True)


with mock.patch.multiple(
    TuneController, _process_trial_result=process_with_new_argument, _process_trial_results=process_results
):
    out["changed"] = summary(run("changed"))

Path(os.environ["LAB"], "fail-5-2").touch()
try:
    run(
        "fail fast", space={"x": 5}, strict=True, run={"failure_config": api.FailureConfig(fail_fast="raise")}
    )
except ValueError as error:
    out["fail fast"] = str(error)
try:
    run("no metric", lambda config: {"other": 1})
except Exception as error:
    out["no metric"] = str(error)
answer(out)
