"""The job has a working_dir, variables and a setup hook of its own."""

import os

import probe
import ray
import tasks
from ray import tune


def mark():
    os.environ["HOOK_SAW"] = str(os.environ.get("OMP_NUM_THREADS"))


def train(config):
    probe.observe("trial", file=tasks.__file__)
    return {"inner": ray.get(tasks.look.remote())}


os.environ["BEFORE"] = "1"
ray.init(runtime_env={"working_dir": ".", "env_vars": {"FLAVOUR": "mint"}, "worker_process_setup_hook": mark})
os.environ["AFTER"] = "1"
probe.finish(tune.Tuner(train, run_config=probe.run_config()).fit())
