"""A notebook, in which `# %%` begins a cell."""

import os
import time

import gymnasium
import ray
from ray import tune

from tune_resume import RegistryCallback


class InACell(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(7)


gymnasium.register("InACell-v0", InACell)


# %%
def train(config):
    with open(os.environ["LAB"] + "/steps.jsonl", "a") as log:
        print('{"x": 1, "step": 1}', file=log)
    while os.path.exists(os.environ["LAB"] + "/hold-1"):
        time.sleep(0.01)
    return {"value": int(gymnasium.make("InACell-v0").action_space.n)}


ray.init(num_cpus=1, include_dashboard=False)
tune.run(train, name="exp", storage_path=os.environ["RESULTS"], callbacks=[RegistryCallback()])
