"""Keras models in envs, in policies and as weights files, with real TensorFlow."""

import importlib.util

import pytest

from tests.lab import Lab, json_lines

pytestmark = [
    pytest.mark.tensorflow,
    pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow"),
]

PROJECT = """
    import gymnasium as gym
    import numpy as np
    import tensorflow as tf
    from ray import tune
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.models import ModelCatalog
    from ray.rllib.models.tf.tf_modelv2 import TFModelV2

    class Scored(gym.Env):
        '''Each reward comes from a pretrained Keras model, if it is given one.'''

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
"""

LAUNCH = """
    import os
    import numpy as np, tensorflow as tf
    from ray import train, tune
    import project
    from tune_resume import RegistryCallback, artifact, lazy

    scorer = tf.keras.Sequential([tf.keras.layers.Dense(1, input_shape=(1,))])
    scorer.set_weights([np.array([[0.25]]), np.array([0.5])])
    file = os.path.join(os.environ["LAB"], "scorer.h5")
    scorer.save(file)

    env_config = {"scorer": lazy(project.load_scorer, artifact(file))}
    config = project.make_config().environment(env_config=env_config)
    run_config = train.RunConfig(
        name="exp",
        storage_path=os.environ["RESULTS"],
        stop={"training_iteration": 6},
        checkpoint_config=train.CheckpointConfig(checkpoint_frequency=1),
        callbacks=[RegistryCallback()],
    )
    tune.Tuner("PPO", param_space=config, run_config=run_config).fit()
"""

RESUME = """
    import os
    from tune_resume import load_agent, safe_restore

    errors = safe_restore(os.environ["EXP"]).fit().errors
    agent = load_agent(os.environ["EXP"])
    import project

    action = agent.act(project.Scored.observation_space.sample())
    answer({"errors": errors, "model": type(agent.policy.model).__name__, "action": int(action)})
"""

WARM = """
    import os
    import tensorflow as tf
    import project
    from tune_resume import ResumeError, warm_start

    def flat(weights):
        arrays = weights.values() if isinstance(weights, dict) else weights
        return [float(x) for array in arrays for x in array.flat]

    def held(config, source):
        algorithm = warm_start(config, {"default_policy": source}).build()
        return algorithm.workers.foreach_worker(lambda worker: flat(worker.get_policy().get_weights()))

    trained = project.network(8)
    trained.save_weights("right.h5")
    project.network(4).save_weights("wrong.h5")
    found = {"file": flat(trained.get_weights())}
    with tf.Graph().as_default():
        found["graph"] = held(project.make_config("tf", runners=0), "right.h5")
    found["eager"] = held(project.make_config(), "right.h5")
    found["imported"] = held(project.make_config(runners=0, model="importing"), "right.h5")
    try:
        held(project.make_config(runners=0), "wrong.h5")
    except ResumeError as error:
        found["mismatch"] = str(error)

    source = project.make_config(runners=0).build()
    source.save(os.path.abspath("checkpoint_000000"))
    found["checkpoint"] = flat(source.get_policy().get_weights())
    found["from_checkpoint"] = held(project.make_config(runners=0), "checkpoint_000000")
    answer(found)
"""


def test_keras_models_in_the_env_and_the_policy_resume_after_their_files_are_deleted(lab):
    lab.write("project.py", PROJECT)
    job = lab.start(LAUNCH)
    job.wait_until(lambda: any(lab.experiment.glob("*/checkpoint_000002")))
    job.kill()
    lab.delete_project()
    (lab.root / "scorer.h5").unlink()

    found = lab.run_elsewhere(RESUME).answer
    assert (found["errors"], found["model"]) == ([], "TupleModel")
    assert found["action"] in (0, 1)
    rows = json_lines(next(lab.experiment.glob("*/result.json")))
    assert [row["num_env_steps_sampled"] for row in rows] == [100, 200, 300, 400, 500, 600]
    assert rows[-1]["iterations_since_restore"] <= 4
    assert {row["episode_reward_mean"] for row in rows} == {7.5}


@pytest.fixture(scope="module")
def warmed(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("keras"))
    lab.write("project.py", PROJECT)
    return lab.run(WARM).answer


def test_h5_weights_reach_every_runner_in_eager_and_graph_mode(warmed):
    assert warmed["eager"] == [warmed["file"]] * 2
    assert warmed["graph"] == [warmed["file"]]


def test_a_models_own_h5_import_is_used(warmed):
    assert warmed["imported"] == [[2 * x for x in warmed["file"]]]


def test_wrong_h5_shapes_are_listed_together(warmed):
    assert "is (5, 4) in the source and (5, 8) in the model" in warmed["mismatch"]
    assert "is (4, 1) in the source and (8, 1) in the model" in warmed["mismatch"]


def test_a_tensorflow_checkpoint_warm_starts_a_run(warmed):
    assert warmed["from_checkpoint"] == [warmed["checkpoint"]]
