"""Definitions in a notebook's cells have no file."""

import pytest

from tests.counting import elsewhere, hold, kill_at, script, steps

NOTEBOOK = '''
from jupyter_client.manager import KernelManager

kernel = KernelManager(transport="ipc", ip=os.environ["HOME"] + "/kernel")
kernel.start_kernel()
client = kernel.client()
client.start_channels()
client.wait_for_ready()
for cell in (
    """
import os, time, gymnasium, ray
from ray import tune
from tune_resume import RegistryCallback

class InACell(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(7)

gymnasium.register("InACell-v0", InACell)
""",
    """
def train(config):
    with open(os.environ["LAB"] + "/steps.jsonl", "a") as log:
        print('{"x": 1, "step": 1}', file=log)
    while os.path.exists(os.environ["LAB"] + "/hold-1"):
        time.sleep(0.01)
    return {"value": int(gymnasium.make("InACell-v0").action_space.n)}

ray.init(num_cpus=1, include_dashboard=False)
tune.run(train, name="exp", storage_path=os.environ["RESULTS"], callbacks=[RegistryCallback()])
""",
):
    client.execute_interactive(cell)
'''


@pytest.mark.slow
def test_a_run_from_a_killed_kernel_resumes_from_a_script(lab):
    marker = hold(lab, 1)
    kill_at(lab, lab.start(script(NOTEBOOK)), marker)
    lab.delete_project()
    assert elsewhere(lab, "start()\nanswer(summary(safe_restore(EXP).fit()))").answer[0]["value"] == 7
    assert steps(lab) == [1, 1]
