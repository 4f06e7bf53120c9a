"""The parts of an export that need neither a trained policy nor ONNX."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from tune_resume import ResumeError, export_agent
from tune_resume._rllib.export.memory import Memory
from tune_resume._rllib.export.tensors import mapped, standardized
from tune_resume._rllib.export.wrappers import through_wrapper
from tune_resume._rllib.loading.observations import draw
from tune_resume._rllib.state.env_internals import layers_of
from tune_resume._rllib.state.wrappers import Feed, save_wrappers
from tune_resume._state import pickling

pytestmark = pytest.mark.lengthy
W = gym.wrappers
VECTOR = spaces.Box(-3.0, 5.0, (4,), np.float32)
IMAGE = spaces.Box(0, 255, (3, 3, 3), np.uint8)
NESTED = spaces.Dict(b=spaces.Discrete(3, start=2), a=spaces.Tuple([spaces.MultiDiscrete([2, 3]), VECTOR]))


@pytest.mark.parametrize(
    ("space", "wrap"),
    [
        (NESTED, W.FlattenObservation),
        (NESTED, lambda env: W.FilterObservation(env, ["a"])),
        (VECTOR, lambda env: W.RescaleObservation(env, np.float32(0), np.float32(1))),
        (VECTOR, lambda env: W.ReshapeObservation(env, (2, 2))),
        (VECTOR, lambda env: W.FrameStackObservation(env, 3)),
        (VECTOR, lambda env: W.FrameStackObservation(env, 3, padding_type="zero")),
        (VECTOR, lambda env: W.TransformObservation(env, lambda x: np.tanh(x[1:] ** 2).clip(0, 0.9), None)),
        (VECTOR, lambda env: W.TransformObservation(env, lambda x: np.concatenate([x, np.abs(x) / 2]), None)),
        (IMAGE, lambda env: W.FrameStackObservation(env, 2)),
    ],
)
def test_a_wrapper_in_torch_gives_what_it_gives_in_gymnasium(space, wrap):
    import tree

    feed = Feed(space, spaces.Discrete(2))
    wrapper = wrap(feed)
    random = np.random.default_rng(0)
    state = {}
    for step in range(5):
        observation = draw(space, random)
        feed.given = observation, 0.0, {}
        wanted, *_ = wrapper.step(0) if step else wrapper.reset()
        memory = Memory({"size": torch.zeros(1), **state})
        batch = mapped(lambda _, part: torch.tensor(np.array([part])), observation)
        got = through_wrapper(wrapper, batch, memory, "wrapper")
        state = {name.replace("state_out", "state_in"): value for name, value in memory.outputs.items()}
        for new, old in zip(tree.flatten(got), tree.flatten(wanted), strict=True):
            np.testing.assert_allclose(new[0], old, atol=1e-6)


def test_a_mean_far_above_the_deviation_costs_no_precision():
    values = np.float32([1e6, 1e6 + 0.5])
    got = standardized(torch.tensor(values), np.float64(1e6 + 0.03), 0.1)
    np.testing.assert_allclose(got, (values.astype(float) - (1e6 + 0.03)) / 0.1, rtol=1e-5)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "space", [NESTED, IMAGE, spaces.MultiBinary(2), gym.make("CartPole-v1").observation_space]
)
def test_a_drawn_observation_is_in_its_space_and_of_a_usual_size(space, seed):
    observation = draw(space, np.random.default_rng(seed))
    assert observation in space
    assert 0 < np.abs(spaces.flatten(space, observation)).max() <= 255


class Resized(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = VECTOR


def test_stored_wrappers_hold_neither_the_env_nor_the_wrappers_that_leave_observations_alone():
    env = W.RecordEpisodeStatistics(W.NormalizeObservation(W.FlattenObservation(gym.make("FrozenLake-v1"))))
    saved = save_wrappers(layers_of(env))
    assert b"FrozenLakeEnv" not in saved.pickled
    layers = layers_of(pickling.loads(saved.pickled))
    assert list(map(type, layers)) == [W.NormalizeObservation, W.FlattenObservation, Feed]
    assert layers[-1].observation_space == spaces.Discrete(16)


def test_a_wrapper_that_needs_the_env_is_part_of_it_or_else_an_obstacle():
    inside = save_wrappers(layers_of(W.NormalizeObservation(Resized(gym.make("Pendulum-v1")))))
    assert layers_of(pickling.loads(inside.pickled))[-1].observation_space == VECTOR
    outside = save_wrappers(layers_of(Resized(W.NormalizeObservation(gym.make("Pendulum-v1")))))
    assert outside.obstacle.startswith("Resized changes them")
    assert save_wrappers(layers_of(W.FlattenObservation(gym.make("Pendulum-v1")))) is None


@pytest.mark.parametrize(("file", "text"), [("agent", "End it with .onnx"), ("no/a.onnx", "no local folder")])
def test_a_file_that_cannot_be_written_is_refused_before_anything_is_loaded(tmp_path, file, text):
    with pytest.raises(ResumeError, match=text):
        export_agent(tmp_path / "no experiment", tmp_path / file)
