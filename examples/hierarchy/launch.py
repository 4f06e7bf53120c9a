"""After pretrain.py, train both skills together: python launch.py [RESULTS_DIR]"""

import sys
from pathlib import Path

from ray import tune
from rover import GAINS, Rover, small_ppo

from tune_resume import RegistryCallback, warm_start

tune.register_env("rover", Rover)

results = Path(sys.argv[1] if len(sys.argv) > 1 else "~/ray_results").expanduser().resolve()
config = (
    small_ppo()
    .environment("rover")
    .env_runners(num_env_runners=1)
    .multi_agent(policies=set(GAINS), policy_mapping_fn=lambda agent, *args, **kwargs: agent)
)
config = warm_start(config, {"driver": results / "driver", "steerer": results / "steerer"}, freeze=["driver"])

tune.Tuner(
    "PPO",
    param_space=config,
    run_config=tune.RunConfig(
        name="hierarchy",
        storage_path=str(results),
        stop={"training_iteration": 10},
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
        callbacks=[RegistryCallback()],
    ),
).fit()
