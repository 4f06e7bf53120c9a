"""Trains behind NormalizeObservation and tries each way of giving an agent its observations."""

import gc
import pickle

import gymnasium as gym
import kinds
import numpy as np
from ray import tune

from tune_resume import load_agent, resume_or_build

from driver import RESULTS, answer, refusal, start


class Bonus(gym.Wrapper):
    def step(self, action):
        observation, reward, *others = self.env.step(action)
        return observation, reward + 1, *others


class Peeking(gym.ObservationWrapper):
    def observation(self, observation):
        return observation + self.unwrapped.steps


def trained(name, wrap, runners=0):
    """Returns the training envs' statistics."""
    tune.register_env(name, lambda _: wrap(kinds.Noise("box")))
    config = kinds.config_of("new-ppo").environment(name)
    config.env_runners(env_to_module_connector=None, num_env_runners=runners, num_envs_per_env_runner=2)
    with resume_or_build(config, RESULTS / name) as algorithm:
        algorithm.train()

    def statistics(runner):
        envs = runner.env.unwrapped.envs
        return [vars(env.get_wrapper_attr("obs_rms")) for env in envs] if name != "unwrapped" else []

    found = algorithm.env_runner_group.foreach_env_runner(statistics, local_env_runner=not runners)
    algorithm.stop()
    return [each for of_runner in found for each in of_runner]


def actions(agent, observations):
    return [agent.act(observation).tolist() for observation in observations]


start()
normalize = gym.wrappers.NormalizeObservation
path = RESULTS / "plain"
envs = trained("plain", normalize, runners=1)
trained("bonus", lambda env: Bonus(normalize(env)))
trained("peeking", lambda env: normalize(Peeking(env)))
trained("unwrapped", lambda env: env)
gc.collect()

counts = [env["count"] for env in envs]
mean = np.average([env["mean"] for env in envs], axis=0, weights=counts)
variance = np.average([env["var"] + (env["mean"] - mean) ** 2 for env in envs], axis=0, weights=counts)
bare = [kinds.NEAR_100.sample() for _ in range(20)]
normalized = [np.float32((observation - mean) / np.sqrt(variance + 1e-8)) for observation in bare]

agent = load_agent(path)
found = {
    "wrapped": actions(load_agent(path, observations="wrapped"), normalized),
    "default": actions(agent, bare),
    "again": actions(agent, bare),
}
env = normalize(kinds.Noise("box"))
found["twice"] = refusal(agent.act, env.reset()[0])
found["bare"] = actions(load_agent(path, observations="bare"), bare)
found["misspelt"] = refusal(load_agent, path, observations="raw")
found["bonus"] = refusal(load_agent, RESULTS / "bonus")
found["confirmed"] = actions(load_agent(RESULTS / "bonus", observations="bare"), bare)
found["peeking"] = refusal(load_agent, RESULTS / "peeking")
found["unwrapped"] = refusal(load_agent, RESULTS / "unwrapped", observations="bare")

[file] = path.glob("*/checkpoint_*/tune_resume_state.pkl")  # as a release without the wrappers' code wrote it
state = pickle.loads(file.read_bytes())
for process in state.processes.values():
    process.envs = {root: saved._replace(wrappers=None) for root, saved in process.envs.items()}
file.write_bytes(pickle.dumps(state))
found["older"] = actions(load_agent(file.parent, observations="bare"), bare)
answer(found)
