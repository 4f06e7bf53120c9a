"""Seeded PPO with a remote env runner, on an env that the script registers."""

import gymnasium
import probe
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback


def make_env(config):
    probe.observe(f"runner{config.worker_index}")
    return gymnasium.make("CartPole-v1")


class Summary(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **info):
        weights = algorithm.get_module().get_state().values()
        result.update(weights=sum(float(abs(array).sum()) for array in weights))


tune.register_env("pole", make_env)
config = PPOConfig().environment("pole").env_runners(num_env_runners=1).callbacks(Summary).debugging(seed=0)
config.training(train_batch_size_per_learner=64, minibatch_size=64, num_epochs=1)
results = tune.Tuner(
    "PPO", param_space=config, run_config=probe.run_config(stop={"training_iteration": 2})
).fit()
probe.finish(results, only=["weights", "num_env_steps_sampled_lifetime"])
