"""Train each skill alone, as one experiment each: python pretrain.py [RESULTS_DIR]"""

import sys
from pathlib import Path

from ray import tune
from rover import GAINS, Skill, small_ppo

from tune_resume import RegistryCallback

tune.register_env("skill", Skill)

results = Path(sys.argv[1] if len(sys.argv) > 1 else "~/ray_results").expanduser().resolve()
for skill in GAINS:
    tune.Tuner(
        "PPO",
        param_space=small_ppo().environment("skill", env_config={"skill": skill}),
        run_config=tune.RunConfig(
            name=skill,
            storage_path=str(results),
            stop={"training_iteration": 5},
            callbacks=[RegistryCallback()],
        ),
    ).fit()
