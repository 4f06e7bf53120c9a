"""Train PPO with a custom RLModule on RLlib's new API stack: python launch.py [RESULTS_DIR]"""

import sys
from pathlib import Path

from corridor import Corridor, Walker
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.core.rl_module import RLModuleSpec

from tune_resume import RegistryCallback

tune.register_env("corridor", lambda env_config: Corridor(env_config))

config = (
    PPOConfig()
    .environment("corridor", env_config={"length": 8})
    .env_runners(
        num_env_runners=1, env_to_module_connector=lambda env, spaces=None, device=None: MeanStdFilter()
    )
    .rl_module(rl_module_spec=RLModuleSpec(module_class=Walker, model_config={"size": 16}))
    .training(train_batch_size_per_learner=200, minibatch_size=100, num_epochs=4, lr=0.01)
)

results = Path(sys.argv[1] if len(sys.argv) > 1 else "~/ray_results").expanduser().resolve()
tune.Tuner(
    "PPO",
    param_space=config,
    run_config=tune.RunConfig(
        name="new_stack",
        storage_path=str(results),
        stop={"training_iteration": 10},
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
        callbacks=[RegistryCallback()],  # the one added line
    ),
).fit()
