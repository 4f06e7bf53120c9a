"""The user's project in the tests of exports: a config for each kind of agent. It is named "stack-kind"."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from ray import tune
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.policy.view_requirement import ViewRequirement
from ray.tune.registry import get_trainable_cls

HAS_NEW_STACK = hasattr(AlgorithmConfig, "api_stack")
NEAR_100 = Box(90.0, 110.0, (3,), np.float32)
SMALL = Box(-3.0, 3.0, (3,), np.float32)  # for agents without a filter, which would always do the same
FORCES = Box(10.0, 30.0, (2,), np.float32)
NESTED = Dict(
    gear=Discrete(3), parts=Tuple([MultiDiscrete([2, 3]), Box(-1.0, 1.0, (4,), np.float32)]), place=NEAR_100
)
MASKED = Dict(action_mask=Box(0.0, 1.0, (4,), np.float32), observations=Box(-1.0, 1.0, (3,), np.float32))
SPACES = {
    "box": (NEAR_100, FORCES),
    "choice": (NEAR_100, Discrete(4)),
    "small": (SMALL, Box(0.0, 1.0, (2,), np.float32)),
    "small choice": (SMALL, Discrete(4)),
    "discrete": (Discrete(5), MultiDiscrete([3, 4])),
    "dict": (NESTED, Dict(force=FORCES, gear=Discrete(3))),
    "tuple": (Tuple([Discrete(3), NEAR_100]), Tuple([Discrete(2), FORCES])),
    "image": (Box(0, 255, (12, 12, 3), np.uint8), Discrete(4)),
    "frames": (Box(-1.0, 1.0, (12, 12, 1), np.float32), FORCES),
    "masked": (MASKED, Discrete(4)),
}


class Noise(gym.Env):
    """Eight random observations, and rewards that make no action the best for long."""

    def __init__(self, spaces):
        self.observation_space, self.action_space = SPACES[spaces]

    def observe(self):
        observation = self.observation_space.sample()
        if self.observation_space is MASKED:
            observation["action_mask"] = self.np_random.permutation(np.float32([0, 0, 1, 1]))
        return observation

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), float(self.np_random.normal()), self.steps == 8, False, {}


class Halved(gym.ObservationWrapper):
    def observation(self, observation):
        return observation / 2


def wrap(env):
    """The wrappers of many published runs, and one of the user's own."""
    env = gym.wrappers.RecordEpisodeStatistics(gym.wrappers.FlattenObservation(env))
    env = gym.wrappers.NormalizeObservation(env)
    if not hasattr(gym.wrappers, "FrameStackObservation"):
        env.observation_space = Box(-1.0, 1.0, env.observation_space.shape, np.float64)
        return Halved(gym.wrappers.TransformObservation(env, lambda seen: np.clip(seen, -1, 1)))
    env = gym.wrappers.TransformObservation(env, lambda seen: np.clip(seen, -1, 1), env.observation_space)
    env = gym.wrappers.FrameStackObservation(Halved(env), 2)
    return gym.wrappers.NormalizeReward(gym.wrappers.FlattenObservation(env))


class Pair(MultiAgentEnv):
    def __init__(self, config=None):
        super().__init__()
        self.parts = {"left": Noise("choice"), "right": Noise("box")}
        self._agent_ids = set(self.parts)
        self.agents = self.possible_agents = list(self.parts)
        self.observation_space = Dict({agent: env.observation_space for agent, env in self.parts.items()})
        self.action_space = Dict({agent: env.action_space for agent, env in self.parts.items()})
        self._obs_space_in_preferred_format = self._action_space_in_preferred_format = True

    def reset(self, *, seed=None, options=None):
        return {agent: part.reset()[0] for agent, part in self.parts.items()}, {}

    def step(self, actions):
        steps = {agent: self.parts[agent].step(action) for agent, action in actions.items()}
        observations, rewards, ended = ({a: step[i] for a, step in steps.items()} for i in range(3))
        return observations, rewards, {**ended, "__all__": all(ended.values())}, {"__all__": False}, {}


class Masking(torch.nn.Module):
    """Has layers that act otherwise while they train, and asks for the size of its batch."""

    def __init__(self):
        super().__init__()
        layers = torch.nn.Linear(3, 8), torch.nn.LayerNorm(8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 5)
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, seen):
        outputs = self.layers(seen["observations"].view(len(seen["observations"]), -1))
        return outputs[:, :4] + torch.clamp(torch.log(seen["action_mask"]), min=-1e30), outputs[:, 4]


class MaskingModel(TorchModelV2, torch.nn.Module):
    def __init__(self, *args):
        TorchModelV2.__init__(self, *args)
        torch.nn.Module.__init__(self)
        self.net = Masking()

    def forward(self, input_dict, state, seq_lens):
        logits, self.values = self.net(input_dict["obs"])
        return logits, state

    def value_function(self):
        return self.values


class StackingModel(MaskingModel):
    def __init__(self, space, *args):
        super().__init__(space, *args)
        self.net = torch.nn.Linear(3 * 144, 5)
        self.view_requirements["frames"] = ViewRequirement("obs", shift="-2:0", space=space)

    def forward(self, input_dict, state, seq_lens):
        outputs = self.net(input_dict["frames"].flatten(1))
        self.values = outputs[:, 4]
        return outputs[:, :4], state


if HAS_NEW_STACK:
    from ray.rllib.connectors import env_to_module as connectors
    from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
    from ray.rllib.connectors.env_to_module.observation_preprocessor import ObservationPreprocessor
    from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner
    from ray.rllib.core.rl_module import RLModuleSpec
    from ray.rllib.core.rl_module.apis import ValueFunctionAPI
    from ray.rllib.core.rl_module.torch import TorchRLModule

    class Dimmed(ObservationPreprocessor):
        def recompute_output_observation_space(self, observation_space, action_space):
            return Box(0.0, 1.0, observation_space.shape, np.float32)

        def preprocess(self, observation, episode=None):
            return observation.astype(np.float32) / 255

    class MaskingModule(TorchRLModule, ValueFunctionAPI):
        def setup(self):
            self.net = Masking()

        def _forward(self, batch, **kwargs):
            return {"action_dist_inputs": self.net(batch["obs"])[0]}

        def compute_values(self, batch, embeddings=None):
            return self.net(batch["obs"])[1]


# By kind: the algorithm, the spaces, and what else it has.
KINDS = {
    "ppo": ("PPO", "box", "filter"),
    "tuned": ("PPO", "box", "filter"),  # trained by Tune, in an actor
    "appo": ("APPO", "choice", "filter"),
    "impala": ("IMPALA", "small", "clip"),
    "dqn": ("DQN", "choice", "filter"),
    "sac": ("SAC", "box", "filter"),
    "bc": ("BC", "small choice", ""),
    "discrete": ("PPO", "discrete", "flat"),
    "dict": ("PPO", "dict", "flat filter"),
    "tuple": ("PPO", "tuple", "flat"),
    "image": ("PPO", "image", ""),
    "frames": ("PPO", "frames", ""),
    "lstm": ("PPO", "box", "filter lstm"),
    "past": ("PPO", "choice", "filter lstm past"),
    "masked": ("PPO", "masked", ""),
    "pair": ("PPO", "", "filter"),
    "wrapped": ("PPO", "dict", "wrapped"),
}


def config_of(name, data=None):
    stack, kind = name.split("-")
    algorithm, spaces, traits = KINDS[kind]
    config = get_trainable_cls(algorithm).get_default_config().framework("torch").debugging(seed=1)
    config.environment("noise", env_config={"spaces": spaces, "wrapped": "wrapped" in traits})
    config.environment(normalize_actions="clip" not in traits, clip_actions="clip" in traits)
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=0)
    config.update_from_dict({"num_workers": 0, "num_gpus": 0, "train_batch_size": 32})
    if algorithm == "PPO":
        minibatch = "minibatch_size" if HAS_NEW_STACK else "sgd_minibatch_size"
        config.update_from_dict({minibatch: 16, "num_sgd_iter": 1, "lr": 0.003})
    if algorithm in ("APPO", "IMPALA"):
        config.update_from_dict({"rollout_fragment_length": 16})
    if algorithm in ("DQN", "SAC"):
        config.num_steps_sampled_before_learning_starts = 0
        config.rollout_fragment_length = 16
    if kind == "pair":
        config.environment("pair").multi_agent(
            policies={"left", "right"}, policy_mapping_fn=lambda agent, *_, **__: agent
        )

    model = {"fcnet_hiddens": [8]}
    if "lstm" in traits:
        model |= {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 4}
    if kind in ("image", "frames"):
        model = {"conv_filters": [[4, [4, 4], 2], [8, [6, 6], 1]]}
    (on_new_stack if stack == "new" else on_old_stack)(config, kind, traits, model)
    if kind == "bc":
        config.environment(observation_space=SMALL, action_space=Discrete(4)).offline_data(input_=data)
    return config


def on_new_stack(config, kind, traits, model):
    def to_module(*_):
        parts = [connectors.PrevActionsPrevRewards(n_prev_actions=2)] * ("past" in traits)
        parts += [connectors.FlattenObservations()] * ("flat" in traits or "past" in traits)
        parts += [connectors.MeanStdFilter(multi_agent=kind == "pair")] * ("filter" in traits)
        parts += [Dimmed()] * (kind == "image")
        return parts + [FrameStackingEnvToModule(num_frames=3)] * (kind == "frames")

    config.env_runners(env_to_module_connector=to_module).rl_module(model_config=model)
    if kind == "frames":
        config.training(learner_connector=lambda *_: FrameStackingLearner(num_frames=3))
    if kind == "masked":
        config.rl_module(rl_module_spec=RLModuleSpec(module_class=MaskingModule))
    if kind == "bc":
        config.offline_data(dataset_num_iters_per_learner=1)
        config.offline_data(map_batches_kwargs={"concurrency": 1, "num_cpus": 0})


def on_old_stack(config, kind, traits, model):
    if HAS_NEW_STACK:
        config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    else:
        config.update_from_dict({"_enable_rl_module_api": False, "_enable_learner_api": False})
        config.disable_env_checking = True  # which takes only masks of integers
    if kind in ("dqn", "sac"):
        config.training(replay_buffer_config={"type": "MultiAgentPrioritizedReplayBuffer", "capacity": 1000})
    if kind == "past":
        model |= {"lstm_use_prev_action": True, "lstm_use_prev_reward": True}
        config.env_config["spaces"] = "box"
    if kind in ("frames", "masked"):
        model = {"custom_model": kind}
    config.training(model=model)
    config.observation_filter = "MeanStdFilter" if "filter" in traits else "NoFilter"


def make_env(config):
    env = Noise(config["spaces"])
    return wrap(env) if config["wrapped"] else env


def register():
    tune.register_env("noise", make_env)
    tune.register_env("pair", Pair)
    ModelCatalog.register_custom_model("masked", MaskingModel)
    ModelCatalog.register_custom_model("frames", StackingModel)
