"""Changed settings take effect in a restored algorithm."""

import pytest

from tests.lab import PROJECTS
from tests.stacks import STACKS


@pytest.mark.slow
@STACKS
def test_ppo_from_one_env_runner_goes_on_with_none_and_the_new_settings(lab, stack):
    found = lab.run(PROJECTS / "overrides_rllib/restore_ppo.py", env={"STACK": stack}).answer
    assert (found["iteration"], found["runners"], found["cpus"]) == (2, 0, 1)
    assert found["worst"] < 0
    assert set(found["pinned"]) == {0.125}
    assert set(found["plain"]) == {0.3 if stack == "old" else 0.125}
    assert found["lr"] == pytest.approx(5e-5)  # Why `lr` needs the whole state.
