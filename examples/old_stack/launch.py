"""Train PPO on RLlib's old API stack: python launch.py [RESULTS_DIR]"""

import sys
from pathlib import Path

from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.models import ModelCatalog
from ssa import LossMetrics, SSAEnv, Tracker

from tune_resume import RegistryCallback

try:
    from ray.tune import CheckpointConfig, RunConfig
except ImportError:  # older Ray
    from ray.train import CheckpointConfig, RunConfig

tune.register_env("ssa_env", lambda env_config: SSAEnv(env_config))
ModelCatalog.register_custom_model("tracker", Tracker)

config = PPOConfig().framework("torch").environment("ssa_env", env_config={"satellites": 3})
if hasattr(config, "api_stack"):
    config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    config.env_runners(num_env_runners=1, observation_filter="MeanStdFilter")
    config.training(minibatch_size=100, num_epochs=4)
else:  # older Ray
    config.update_from_dict({"_enable_rl_module_api": False, "_enable_learner_api": False})
    config.rollouts(num_rollout_workers=1, observation_filter="MeanStdFilter")
    config.training(sgd_minibatch_size=100, num_sgd_iter=4)
config.training(train_batch_size=200, lr=0.003, model={"custom_model": "tracker", "max_seq_len": 10})
config.callbacks(LossMetrics).debugging(seed=0)

results = Path(sys.argv[1] if len(sys.argv) > 1 else "~/ray_results").expanduser().resolve()
tune.Tuner(
    "PPO",
    param_space=config,
    run_config=RunConfig(
        name="old_stack",
        storage_path=str(results),
        stop={"training_iteration": 10},
        checkpoint_config=CheckpointConfig(checkpoint_frequency=1),
        callbacks=[RegistryCallback()],  # the one added line
    ),
).fit()
