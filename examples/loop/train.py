"""Train without Tune. Stop it at any time, and run it again to go on: python train.py [RESULTS_DIR]"""

import sys
from pathlib import Path

from courier import Courier, RingRoad
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module import RLModuleSpec

from tune_resume import resume_or_build

tune.register_env("ring_road", RingRoad)
config = (
    PPOConfig()
    .environment("ring_road")
    .env_runners(num_env_runners=1)
    .rl_module(rl_module_spec=RLModuleSpec(module_class=Courier, model_config={"size": 16}))
    .training(train_batch_size_per_learner=400, minibatch_size=100, num_epochs=4, lr=0.003)
    .debugging(seed=0)
)
path = Path(sys.argv[1] if len(sys.argv) > 1 else "~/ray_results", "loop")

with resume_or_build(config, path, checkpoint_frequency=2) as algo:  # in place of algo = config.build_algo()
    if not hasattr(algo, "returns"):
        algo.returns = []  # the loop's own variables live on the algorithm, and come back with it
    while algo.iteration < 10:
        result = algo.train()
        algo.returns.append(round(float(result["env_runners"]["episode_return_mean"]), 3))
        print(f"iteration {algo.iteration}: {algo.returns[-1]} deliveries")

print(f"finished with {algo.returns}")
algo.stop()
