"""Subclasses that save some state by themselves work together with the state that we carry."""

import pytest

from tests.lab import PROJECTS
from tests.stacks import HAS_NEW_STACK


@pytest.mark.slow
@pytest.mark.parametrize("stack", [pytest.param("old", marks=pytest.mark.every_ray), "new"])
def test_the_buffer_and_the_task_survive_a_restore(lab, stack):
    lab.copy("state_recipes/recipes.py")
    # The newest Ray fails to build any old-stack replay buffer.
    dqn_builds = stack == "new" or not HAS_NEW_STACK
    job = lab.run(PROJECTS / "state_recipes/restore.py", *["--buffer"] * dqn_builds, env={"STACK": stack})
    assert job.answer == {"task": 2, "paid": 12}
