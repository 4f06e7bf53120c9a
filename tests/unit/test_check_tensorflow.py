import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from tune_resume.checking import check
from tune_resume.errors import ResumeError

pytestmark = [pytest.mark.tensorflow, pytest.mark.parametrize("framework", ["tf", "tf2"])]


class Pair(gym.Env):
    observation_space = spaces.Tuple([spaces.Box(-1, 1, (3,)), spaces.Discrete(2)])
    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, config):
        pass

    def reset(self, *, seed=None, options=None):
        return (np.zeros(3, np.float32), 1), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


def config(framework, *, flat=False, outputs=None):
    tf = pytest.importorskip("tensorflow")
    from ray.rllib.models.tf.tf_modelv2 import TFModelV2

    class Net(TFModelV2):
        def __init__(self, obs_space, action_space, num_outputs, model_config, name):
            super().__init__(obs_space, action_space, num_outputs, model_config, name)
            inputs = [tf.keras.Input((3,)), tf.keras.Input((2,))]
            joined = tf.keras.layers.Concatenate()(inputs)
            heads = [tf.keras.layers.Dense(size)(joined) for size in (outputs or num_outputs, 1)]
            self.base = tf.keras.Model(inputs, heads)

        def forward(self, input_dict, state, seq_lens):
            logits, self.value = self.base(input_dict["obs_flat" if flat else "obs"])
            return logits, state

        def value_function(self):
            return self.value[:, 0]

    old_stack = {"_enable_rl_module_api": False, "_enable_learner_api": False}
    return {"env": Pair, "framework": framework, "model": {"custom_model": Net}, **old_stack}


def test_a_tf_model_with_tuple_observations_passes(framework):
    report = check("PPO", config(framework))
    assert 'the model Net takes input_dict["obs"] = [float32[' in str(report)
    assert not report.skipped


def test_a_tf_model_that_takes_the_flat_observation_for_the_tuple_is_explained(framework):
    with pytest.raises(ResumeError) as refusal:
        check("PPO", config(framework, flat=True))
    (problem,) = refusal.value.problems
    assert problem.startswith("The model Net fails in its forward pass")
    assert "the env returned         (float32[3], 1)" in problem
    assert "flattened from obs_space.original_space = Tuple(" in problem
    assert "which needs 4 outputs" in problem


def test_a_tf_model_with_one_output_per_action_is_explained(framework):
    with pytest.raises(ResumeError, match="returns 2 outputs, but must return 4"):
        check("PPO", config(framework, outputs=2))
