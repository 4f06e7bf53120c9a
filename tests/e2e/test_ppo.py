"""PPO is killed, and resumed on a smaller machine."""

import pytest

from tests.counting import elsewhere, history, hold, kill_at, launch, steps, trial_folders

LAUNCH = """
import gymnasium
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPOConfig

class Log(DefaultCallbacks):
    def on_train_result(self, *, algorithm, result, **info):
        result.update(work({}, result["training_iteration"], 0), data=algorithm.config.env_config["data"])

# Only this process knows the id, which plain Ray's env runners would fail on.
gymnasium.register("Brief-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=10)
config = PPOConfig().environment("Brief-v0", env_config={"data": "old place"}).callbacks(Log)
tune.register_env("brief", lambda config: gymnasium.make("Brief-v0"))
config.environment("brief").training(train_batch_size=64)
if hasattr(config, "api_stack"):
    config.api_stack(enable_rl_module_and_learner=%(new)s, enable_env_runner_and_connector_v2=%(new)s)
    config.env_runners(num_env_runners=1).training(minibatch_size=64, num_epochs=1)
else:
    config.rollouts(num_rollout_workers=1).training(sgd_minibatch_size=64, num_sgd_iter=1)
start()
tuner("PPO", config, stop=15, checkpoints={"checkpoint_frequency": 1}, callbacks=[RegistryCallback()]).fit()
"""

RESUME = """
start(num_cpus=1)
refused = [refusal(safe_restore(EXP).fit), refusal(safe_restore, EXP, config={"lr": 0.5})]
smaller = {"num_env_runners": 0, "num_gpus": 0, "env_config": {"data": "new place"}}
safe_restore(EXP, config=smaller).fit()
answer(refused)
"""


@pytest.mark.parametrize(
    "new_stack",
    [True, pytest.param(False, marks=pytest.mark.every_ray)],
    ids=["new", "old"],
)
@pytest.mark.slow
def test_killed_at_iteration_12_it_repeats_one_and_goes_on_without_env_runners_on_one_cpu(lab, new_stack):
    marker = hold(lab, 12)
    kill_at(lab, launch(lab, LAUNCH % {"new": new_stack}), marker)
    lab.delete_project()

    too_big, fixed = elsewhere(lab, RESUME).answer

    assert "needs 2 CPU (there is 1)" in too_big
    assert "config={'num_env_runners': 0" in too_big
    assert 'config["lr"] cannot change' in fixed
    assert steps(lab) == [*range(1, 13), *range(12, 16)]
    [folder] = trial_folders(lab.experiment)
    assert history(folder, "data") == ["old place"] * 11 + ["new place"] * 4
    sampled = "num_env_steps_sampled_lifetime" if new_stack else "num_env_steps_sampled"
    assert history(folder, sampled) == [64 * n for n in range(1, 16)]
