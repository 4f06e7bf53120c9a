"""The user's project in the tests of loading and warm starts. It is copied into a lab as `project.py`."""

import hashlib
import os

import gymnasium as gym
import numpy as np
from ray import tune
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.fcnet import FullyConnectedNetwork

HAS_NEW_STACK = hasattr(PPOConfig, "api_stack")
AGENTS = {"left": "walker", "right": "runner"}
OBSERVATIONS = gym.spaces.Box(-1000.0, 1000.0, (3,), np.float32)
ACTIONS = gym.spaces.Box(10.0, 30.0, (2,), np.float32)


class Drift(gym.Env):
    """Far from zero in both spaces, so that acting without filters or action scaling is plainly wrong."""

    observation_space, action_space = OBSERVATIONS, ACTIONS

    def __init__(self, config=None):
        assert not os.environ.get("FORBID_ENV"), "the env was built"
        self.episodes = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes.append([])
        return self.observe(0.0), {}

    def step(self, action):
        self.episodes[-1].append((*self.seen, np.array(action)))
        reward = -float(abs(action[0] - 25)) / 10
        return self.observe(reward), reward, len(self.episodes[-1]) == 8, False, {}

    def observe(self, reward):
        self.seen = self.np_random.normal(100, 5, 3).astype(np.float32), reward
        return self.seen[0].copy()


class Pair(MultiAgentEnv):
    def __init__(self, config=None):
        super().__init__()
        self.parts = {agent: Drift() for agent in AGENTS}
        self._agent_ids = set(AGENTS)
        self.agents = self.possible_agents = list(AGENTS)
        self.observation_space = gym.spaces.Dict(dict.fromkeys(AGENTS, OBSERVATIONS))
        self.action_space = gym.spaces.Dict(dict.fromkeys(AGENTS, ACTIONS))
        self._obs_space_in_preferred_format = self._action_space_in_preferred_format = True

    def reset(self, *, seed=None, options=None):
        return {agent: part.reset()[0] for agent, part in self.parts.items()}, {}

    def step(self, actions):
        steps = {agent: self.parts[agent].step(action) for agent, action in actions.items()}
        observations, rewards, ended = ({a: step[i] for a, step in steps.items()} for i in range(3))
        return observations, rewards, {**ended, "__all__": all(ended.values())}, {"__all__": False}, {}


class OwnModel(FullyConnectedNetwork):
    pass


class OwnPPO(PPO):
    pass


if HAS_NEW_STACK:

    class OwnModule(PPOConfig().framework("torch").get_default_rl_module_spec().module_class):
        pass


def digest(weights, only=""):
    chosen = [np.asarray(weights[name]).tobytes() for name in sorted(weights) if only in name]
    assert chosen
    return hashlib.sha256(b"".join(chosen)).hexdigest()[:12]


class Digests(DefaultCallbacks):
    def on_train_result(self, *, algorithm, result, **kwargs):
        result["digests"] = {name: digest(weights) for name, weights in algorithm.get_weights().items()}


def make_config(kind, *, runners=0, size=8, recurrent=False, filtered=True):
    """`kind` is "old" or "new", then "-solo" or "-pair"."""
    pair = kind.endswith("pair")
    config = PPOConfig().framework("torch").environment("pair" if pair else "drift").callbacks(Digests)
    model = {"fcnet_hiddens": [size], "use_lstm": recurrent, "lstm_cell_size": 4, "max_seq_len": 4}
    if kind.startswith("new"):
        from ray.rllib.connectors.env_to_module import MeanStdFilter
        from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec

        config.api_stack(enable_rl_module_and_learner=True, enable_env_runner_and_connector_v2=True)
        spec = RLModuleSpec(module_class=OwnModule)
        if pair:
            spec = MultiRLModuleSpec(
                rl_module_specs={name: RLModuleSpec(module_class=OwnModule) for name in AGENTS.values()}
            )
        config.rl_module(rl_module_spec=spec, model_config=model)
        if filtered:
            config.env_runners(env_to_module_connector=lambda *_: MeanStdFilter(multi_agent=pair))
    else:
        if HAS_NEW_STACK:
            config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        else:
            config.update_from_dict({"_enable_rl_module_api": False, "_enable_learner_api": False})
        past = {"lstm_use_prev_action": recurrent, "lstm_use_prev_reward": recurrent}
        config.training(model={"custom_model": "own", **model, **past})
        config.observation_filter = "MeanStdFilter" if filtered else "NoFilter"
    if pair:
        config.multi_agent(policies=set(AGENTS.values()), policy_mapping_fn=lambda a, *_, **__: AGENTS[a])
    if HAS_NEW_STACK:
        config.env_runners(num_env_runners=runners).training(minibatch_size=16, num_epochs=1)
    else:
        config.rollouts(num_rollout_workers=runners).training(sgd_minibatch_size=16, num_sgd_iter=1)
    return config.training(train_batch_size=32, lr=0.01)


def local_runner(algorithm):
    return algorithm.env_runner if HAS_NEW_STACK else algorithm.workers.local_worker()


def filter_mean(runner, agent=None):
    """The mean that the agent's observation filter has learned."""
    if hasattr(runner, "filters"):
        found = (
            runner.get_policy(AGENTS.get(agent, "default_policy"))
            .agent_connectors["MeanStdObservationFilterAgentConnector"][0]
            .filter
        )
    else:
        connector = runner._env_to_module.connectors[0]
        connector.get_state()  # creates the filters
        found = connector._filters[agent]
    return found.running_stats.mean.tolist()


def register():
    tune.register_env("drift", lambda config: Drift(config))
    tune.register_env("pair", lambda config: Pair(config))
    ModelCatalog.register_custom_model("own", OwnModel)
