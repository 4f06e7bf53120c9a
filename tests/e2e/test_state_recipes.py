"""The recipes of docs/rllib-state.md, run as they are printed."""

import re

import pytest

from tests.lab import CHECKOUT, PROJECTS
from tests.stacks import HAS_NEW_STACK

PAGE = (CHECKOUT / "docs" / "rllib-state.md").read_text()


def recipes():
    setting, *classes = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    code = "\n".join([f"def store_buffer(config):\n    {setting}", *classes])
    if not HAS_NEW_STACK:
        for today, then in re.findall(r"^\| `(.+)` \| `(.+)` \|$", PAGE, re.MULTILINE):
            code = code.replace(today, then)
    return code


@pytest.mark.slow
@pytest.mark.parametrize("stack", [pytest.param("old", marks=pytest.mark.every_ray), "new"])
def test_the_buffer_and_the_task_survive_a_restore(lab, stack):
    lab.write("recipes.py", recipes())
    # The newest Ray fails to build any old-stack replay buffer.
    dqn_builds = stack == "new" or not HAS_NEW_STACK
    job = lab.run(PROJECTS / "state_recipes/restore.py", *["--buffer"] * dqn_builds, env={"STACK": stack})
    assert job.answer == {"task": 2, "paid": 12}
