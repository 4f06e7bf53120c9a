"""Runs a notebook's cells, and then each edit with the last cell again. Answers with what each was told."""

import logging
import sys

from driver import answer, start

CELLS = """
import os, pathlib, numpy
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from tune_resume import *
from counting import api

RATE = 1
def helper(x):
    return x * RATE
class Env:
    def reward(self):
        return helper(1)
class Counter(tune.Trainable):
    def setup(self, config, table):
        pass
    def step(self):
        return {"value": helper(self.config["x"]), "other": 0}
    def save_checkpoint(self, folder):
        return {}
    def load_checkpoint(self, state):
        pass
tune.register_env("mine", lambda config: Env())
trainable = tune.with_parameters(Counter, table=numpy.arange(3))
space = {
    "x": tune.grid_search([1]),
    "noise": tune.randn(0, 1),
    "seed": tune.sample_from(lambda _: 7),
    "data": pathlib.Path("/data/a"),
    "tags": {"a", "b", "c"},
    "scale": 1,
}
search = {"metric": "value", "mode": "max", "scheduler": ASHAScheduler(grace_period=2)}
options = {}
callbacks = []
"""
LAST = """
run = api.RunConfig(name="exp", storage_path=os.environ["RESULTS"], stop={"training_iteration": 1}, verbose=0)
run.callbacks = callbacks
tuner = tune.Tuner(trainable, param_space=space, tune_config=tune.TuneConfig(**search), run_config=run)
tuner = resume_or_start(tuner, **options)
"""
EDITS = {
    "nothing": "",
    "value": "space['scale'] = 2",
    "value with config=": "space['scale'] = 2; options = {'config': {'scale': 2}}",
    "path": "space['data'] = pathlib.Path('/data/b')",
    "distribution": "space['noise'] = tune.randn(0, 2)",
    "key": "del space['tags']",
    "trainable": "def trainable(config): pass",
    "metric": "search['metric'] = 'other'",
    "scheduler": "del search['scheduler']",
    "grace period": "search['scheduler'] = ASHAScheduler(grace_period=3)",
    "callback": "callbacks = [tune.Callback()]",
    "our options": "callbacks = [RegistryCallback(state='off')]",
    "samples": "search['num_samples'] = 5",
    "lambda": "space['seed'] = tune.sample_from(lambda _: 8)",
    "helper": "def helper(x): return 2",
    "constant": "RATE = 2",
    "method": "Env.reward = lambda self: 0",
    "creator": "tune.register_env('mine', lambda config: None)",
    "parameters": "trainable = tune.with_parameters(Counter, table=numpy.ones(3))",
}


class Heard(logging.Handler):
    said = ""

    def emit(self, record):
        Heard.said += record.getMessage() + "\n"


def told(*cells):
    Heard.said = ""
    try:
        for cell in cells:
            exec(cell, vars(notebook))
    except notebook.ResumeError as error:
        return f"refused: {error}"
    return Heard.said


start()
script = sys.modules["__main__"]  # kept alive
notebook = sys.modules["__main__"] = type(sys)("__main__")
logging.getLogger("tune_resume").addHandler(Heard())
told(CELLS, LAST, "tuner.fit()")
# First, while the classes are still the very ones that were recorded.
out = {"from the path": told(EDITS["helper"], "safe_restore(os.environ['EXP'])")}
out["own class"] = notebook.Env().reward()
out |= {name: told(CELLS, edit, LAST) for name, edit in EDITS.items()}
further = "options = {'code': 'current', 'stop': {'training_iteration': 2}, 'config': {'scale': 3}}"
told(CELLS, EDITS["helper"], further, LAST, "value = tuner.fit()[0].metrics['value']")
out["current"] = notebook.value
out["overridden"] = [told(CELLS, f"space['scale'] = {scale}", LAST)[:7] for scale in (1, 3, 4)]
answer(out)
