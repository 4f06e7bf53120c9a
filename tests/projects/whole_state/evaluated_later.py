"""Trains with a filter and no evaluation, and loads the algorithm with a remote evaluation runner."""

from cases import config_of
from runs import fit

from tune_resume import load_algorithm

from driver import EXP, answer, start


def observations_seen(runner):
    [connector] = [one for one in runner._env_to_module.connectors if hasattr(one, "_filters")]
    return sum(int(one.running_stats.num_pushes) for one in (connector._filters or {}).values())


start(num_cpus=8)
fit("PPO", config_of("PPO new remote", num_env_runners=0), stop=2)
algorithm = load_algorithm(EXP, config={"evaluation_num_env_runners": 1})
evaluating = algorithm.eval_env_runner_group.foreach_env_runner(observations_seen, local_env_runner=False)
answer([observations_seen(algorithm.env_runner), evaluating])
