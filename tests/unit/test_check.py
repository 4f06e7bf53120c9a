"""`check` starts no cluster, so these run in the test's own process."""

import random
import threading

import gymnasium as gym
import numpy as np
import pytest
import ray
import torch
from gymnasium import spaces
from ray import tune
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPO, PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2

from tests.stacks import STACKS
from tune_resume import ResumeError, check

pytestmark = pytest.mark.lengthy


@pytest.fixture(autouse=True)
def _starts_no_cluster():
    yield
    assert not ray.is_initialized()


class Pair(gym.Env):
    observation_space = spaces.Tuple([spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (2,))])
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, config):
        self.width, self.level = config.get("width", 2), config.get("level", 0)

    def reset(self, *, seed=None, options=None):
        return (np.zeros(3, np.float32), np.zeros(2, np.float32)), {}

    def step(self, action):
        return (np.zeros(3, np.float32), np.full(self.width, self.level, np.float32)), 0.0, False, False, {}


class Net(TorchModelV2, torch.nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, inputs=5, outputs=4):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        torch.nn.Module.__init__(self)
        self.layer = torch.nn.Linear(inputs, outputs)

    def forward(self, input_dict, state, seq_lens):
        self.out = self.layer(torch.cat(input_dict["obs"], -1))
        return self.out, state

    def value_function(self):
        return self.out[:, 0]


class Module(TorchRLModule):
    def setup(self):
        self.layer = torch.nn.Linear(self.model_config.get("inputs", 5), self.model_config.get("outputs", 4))

    def _forward(self, batch, **_):
        return {"action_dist_inputs": self.layer(torch.cat(batch["obs"], -1))}


def config_for(stack, env, kind=PPOConfig, **env_config):
    config = kind().environment(env, env_config=env_config).framework("torch")
    if hasattr(config, "api_stack"):
        new = stack == "new"
        return config.api_stack(enable_rl_module_and_learner=new, enable_env_runner_and_connector_v2=new)
    return config.update_from_dict({"_enable_rl_module_api": False, "_enable_learner_api": False})


def with_own_model(stack, config, **options):
    if stack == "old":
        return config.training(model={"custom_model": Net, "custom_model_config": options})
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec

    return config.rl_module(rl_module_spec=RLModuleSpec(module_class=Module, model_config=options))


def problems(trainable, param_space):
    with pytest.raises(ResumeError) as refusal:
        check(trainable, param_space)
    return refusal.value.problems


@STACKS
def test_a_sound_env_and_model_pass(stack):
    report = check("PPO", with_own_model(stack, config_for(stack, Pair)))
    assert "the env Pair resets and steps, and returns (float32[3], float32[2])" in str(report)
    assert "and returns float32[1, 4]" in str(report)
    assert not report.skipped


@pytest.mark.every_ray
@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("PPO", lambda: {"env": "CartPole-v1", "framework": "torch", "num_gpus": 1}),
        ("PPO", lambda: config_for("old", "CartPole-v1").training(model={"use_lstm": True})),
        ("DQN", lambda: DQNConfig().environment("CartPole-v1").framework("torch")),
        ("SAC", lambda: SACConfig().environment("Pendulum-v1").framework("torch")),
        ("IMPALA", lambda: {"env": "Pendulum-v1", "framework": "torch"}),
    ],
)
def test_rllibs_own_models_pass(name, config):
    assert any(line.startswith("the model") for line in check(name, config()).passed)


@STACKS
def test_an_observation_outside_its_space_is_shown_with_what_the_model_needs(stack):
    (problem,) = problems(PPO, with_own_model(stack, config_for(stack, Pair, width=3)))
    assert "from step(), observation[1] is float32[3], but the space is Box(-1.0, 1.0, (2,)" in problem
    assert "the env returned         (float32[3], float32[3])" in problem
    assert ("flattened from obs_space.original_space" if stack == "old" else "not flattened") in problem
    assert "which needs 4 outputs" in problem
    (problem,) = problems(PPO, with_own_model(stack, config_for(stack, Pair, level=7)))
    assert "observation[1] holds values from 7 to 7" in problem


@STACKS
def test_a_model_with_the_wrong_input_is_explained_at_the_users_line(stack):
    (problem,) = problems("PPO", with_own_model(stack, config_for(stack, Pair), inputs=3))
    assert "fails in its forward pass: RuntimeError: mat1 and mat2" in problem
    assert f"at {__file__}:" in problem
    assert ('input_dict["obs_flat"] = float32[32, 5]' if stack == "old" else 'batch["obs"] = (') in problem


@STACKS
@pytest.mark.parametrize("outputs", [2, 6])
def test_a_model_with_the_wrong_output_size_is_explained(stack, outputs):
    (problem,) = problems("PPO", with_own_model(stack, config_for(stack, Pair), outputs=outputs))
    assert f"returns {outputs} outputs, but must return 4" in problem


def test_the_new_stacks_default_model_points_to_the_flattening_connector():
    from ray.rllib.connectors.env_to_module import FlattenObservations

    (problem,) = problems("PPO", config_for("new", Pair))
    assert "not flattened (the connector FlattenObservations does that)" in problem
    flat = config_for("new", Pair).env_runners(env_to_module_connector=lambda *_: FlattenObservations())
    assert 'batch["obs"] = float32[1, 5]' in str(check("PPO", flat))


class OldReset(Pair):
    def reset(self):
        return super().reset()[0]


class BareReset(Pair):
    def reset(self, **_):
        return super().reset()[0]


class OldStep(Pair):
    def step(self, action):
        return super().step(action)[0], 0.0, False, {}


@STACKS
@pytest.mark.parametrize("env", [OldReset, BareReset, OldStep])
def test_an_old_gym_env_is_named_as_such(stack, env):
    (problem,) = problems("PPO", config_for(stack, env))
    assert problem.startswith(f"The env {env.__name__} is written for the old gym API")


class Duel(MultiAgentEnv):
    def __init__(self, config):
        super().__init__()
        self.agents = self.possible_agents = ["a", "b"]
        self._agent_ids = set(self.agents)
        self._obs_space_in_preferred_format = self._action_space_in_preferred_format = True
        self.observation_space = spaces.Dict(a=spaces.Box(-1, 1, (1,)), b=spaces.Box(-1, 1, (2,)))
        self.action_space = spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(3))
        self.seen = {"a": np.zeros(1, np.float32), "b": np.zeros(config["b"], np.float32)}

    def reset(self, *, seed=None, options=None):
        return self.seen, {}

    def step(self, actions):
        return self.seen, {"a": 0, "b": 0}, {"__all__": False}, {"__all__": False}, {}


@STACKS
def test_each_agent_is_held_to_its_own_space(stack):
    def duel(width):
        config = config_for(stack, Duel, b=width)
        return config.multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, *_, **__: agent)

    report = str(check("PPO", duel(2)))
    assert "returns float32[1, 2]" in report
    assert "returns float32[1, 3]" in report
    (problem,) = problems("PPO", duel(1))
    assert "observation['b'] is float32[1]" in problem


@STACKS
def test_every_option_of_a_search_space_is_tried(stack):
    space = with_own_model(stack, config_for(stack, Pair)).to_dict()
    space["lr"] = tune.loguniform(1e-5, 1e-3)
    space["gamma"] = tune.sample_from(lambda spec: 1 - spec.config.lr)
    space["env"] = tune.choice([Pair, Pair, "CartPole-v11"])
    space["env_config"] = {"width": tune.grid_search([2, 9])}
    name, shape = problems("PPO", space)
    assert "'CartPole-v11'" in name
    assert "Did you mean 'CartPole-v1'" in name
    assert "float32[9]" in shape


def test_only_a_few_variants_are_built_and_the_report_says_so():
    config = with_own_model("new", config_for("new", Pair, unused=tune.grid_search(list(range(10)))))
    assert check("PPO", config).skipped == ("2 more variants of the env or the model",)


class Encoder:
    def __init__(self):
        self.session = threading.Lock()


@pytest.mark.every_ray
def test_what_does_not_pickle_is_reported_along_with_unknown_names():
    pickling, name = problems("PPO", {"env": "nowhere", "env_config": {"encoder": Encoder()}})
    assert pickling.startswith('param_space["env_config"]["encoder"].session (Lock) cannot be pickled')
    assert "lazy" in pickling
    assert "'nowhere'" in name
    config = config_for("old", "nowhere")
    config.env_config["encoder"] = Encoder()
    assert problems("PPO", config)[0].startswith('param_space.env_config["encoder"].session (Lock)')


def test_trainables_that_are_not_rllibs():
    assert check(lambda config: None, {"env": "anything", "x": tune.uniform(0, 1)}).passed
    assert check(tune.with_parameters(lambda config, data: None, data=[1])).passed
    assert "with_parameters" in problems(lambda config, data: None, {})[0]
    assert "tune.Trainable" in problems(Encoder, {})[0]
    assert "Did you mean 'PPO'" in problems("PPOO", {})[0]
    assert "ZeroDivisionError" in problems(lambda config: None, {"x": tune.sample_from(lambda _: 1 / 0)})[0]


def test_a_config_that_rllib_refuses_or_an_env_that_raises_is_reported():
    assert "RLlib refuses" in problems("PPO", config_for("new", Pair).training(minibatch_size=10**6))[0]
    assert "has no env" in problems("PPO", {})[0]
    assert "The env Duel cannot be built: KeyError: 'b'" in problems("PPO", config_for("new", Duel))[0]


class Connected(Pair):
    def __init__(self, config):
        ray.get_actor("simulator")


@STACKS
def test_an_env_that_calls_ray_is_skipped_rather_than_given_a_cluster(stack):
    assert "need a running Ray" in check("PPO", config_for(stack, Connected)).skipped[0]


@STACKS
def test_seeds_and_gymnasiums_registry_are_left_as_they_were(stack):
    def state():
        numpy_state = np.random.get_state()[1].tolist(), np.random.get_state()[2]
        envs = set(gym.registry) - {"CartPoleDebug-v0"}  # RLlib registers it as it imports DreamerV3
        return random.getstate(), numpy_state, torch.get_rng_state().tolist(), envs

    config = with_own_model(stack, config_for(stack, Pair)).debugging(seed=3)
    before = state()
    check("PPO", config)
    assert state() == before
