"""What the README's launch takes for granted. The test appends the README's code."""

from ray import tune  # noqa: F401
from ray.rllib.algorithms.ppo import PPOConfig

config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
config.training(train_batch_size_per_learner=64, minibatch_size=64, num_epochs=1)
