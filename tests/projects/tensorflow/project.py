"""An env and a policy that hold Keras models."""

import gymnasium as gym
import numpy as np
import tensorflow as tf
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.models import ModelCatalog
from ray.rllib.models.tf.tf_modelv2 import TFModelV2


class Scored(gym.Env):
    """Each reward comes from a pretrained Keras model, if it is given one."""

    observation_space = gym.spaces.Tuple((gym.spaces.Box(0.0, 1.0, (3,)), gym.spaces.Discrete(2)))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config):
        self.scorer = config.get("scorer")

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        reward = float(self.scorer.get()(np.ones((1, 1)))[0, 0]) if self.scorer else float(action)
        return self.observation_space.sample(), reward, self.time == 10, False, {}


def load_scorer(path):
    return tf.keras.models.load_model(path, compile=False)


def network(size):
    inputs = tf.keras.layers.Input((5,))
    hidden = tf.keras.layers.Dense(size, activation="tanh")(inputs)
    return tf.keras.Model(inputs, [tf.keras.layers.Dense(2)(hidden), tf.keras.layers.Dense(1)(hidden)])


class TupleModel(TFModelV2):
    def __init__(self, *args):
        super().__init__(*args)
        self.base_model = network(8)

    def forward(self, input_dict, state, seq_lens):
        parts = [tf.cast(part, tf.float32) for part in input_dict["obs"]]
        logits, self.value = self.base_model(tf.concat(parts, axis=1))
        return logits, state

    def value_function(self):
        return tf.reshape(self.value, [-1])


class Importing(TupleModel):
    def import_from_h5(self, file):
        self.base_model.load_weights(file)
        self.base_model.set_weights([2 * array for array in self.base_model.get_weights()])


def make_config(framework="tf2", runners=1, model="tuple"):
    tune.register_env("scored", Scored)
    ModelCatalog.register_custom_model("tuple", TupleModel)
    ModelCatalog.register_custom_model("importing", Importing)
    return (
        PPOConfig()
        .framework(framework, eager_tracing=False)
        .environment("scored")
        .rollouts(num_rollout_workers=runners)
        .rl_module(_enable_rl_module_api=False)
        .training(_enable_learner_api=False, model={"custom_model": model})
        .training(train_batch_size=100, sgd_minibatch_size=50, num_sgd_iter=1)
    )
