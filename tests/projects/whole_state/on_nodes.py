"""Runs DQN on a cluster whose head runs nothing. With "resume" it goes on from the experiment's URI."""

import os
import sys

from tune_resume import RegistryCallback, safe_restore

from driver import EXP, answer
from nodes import start_cluster

cluster, _ = start_cluster(sys.argv[1])
cluster.add_node(num_cpus=1)
if sys.argv[1] == "resume":
    answer([str(error) for error in safe_restore(EXP).fit().errors])
else:
    from cases import config_of
    from ray import tune

    config = config_of("DQN new remote", num_env_runners=1)
    run = tune.RunConfig(
        name="exp",
        storage_path=os.environ["RESULTS"],
        stop={"training_iteration": 8},
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=2, num_to_keep=1),
        callbacks=[RegistryCallback()],
    )
    tune.Tuner("DQN", param_space=config, run_config=run).fit()
