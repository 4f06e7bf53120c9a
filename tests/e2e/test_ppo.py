"""PPO is killed, and resumed on a smaller machine."""

import pytest

from tests.counting import elsewhere, history, hold, kill_at, launch, steps, trial_folders
from tests.lab import PROJECTS

PROGRAMS = PROJECTS / "ppo"


@pytest.mark.parametrize(
    "new_stack", [True, pytest.param(False, marks=pytest.mark.every_ray)], ids=["new", "old"]
)
@pytest.mark.slow
def test_killed_at_iteration_12_it_repeats_one_and_goes_on_without_env_runners_on_one_cpu(lab, new_stack):
    marker = hold(lab, 12)
    lab.env["STACK"] = "new" if new_stack else "old"
    kill_at(lab, launch(lab, PROGRAMS / "launch.py"), marker)
    lab.delete_project()

    too_big, fixed = elsewhere(lab, PROGRAMS / "resume_on_one_cpu.py").answer

    assert "needs 2 CPU (there is 1)" in too_big
    assert "config={'num_env_runners': 0" in too_big
    assert 'config["optimizer"] cannot change' in fixed
    assert steps(lab) == [*range(1, 13), *range(12, 16)]
    [folder] = trial_folders(lab.experiment)
    assert history(folder, "data") == ["old place"] * 11 + ["new place"] * 4
    sampled = "num_env_steps_sampled_lifetime" if new_stack else "num_env_steps_sampled"
    assert history(folder, sampled) == [64 * n for n in range(1, 16)]
