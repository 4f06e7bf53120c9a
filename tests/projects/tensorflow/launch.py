"""Trains PPO on an env that gets a Keras model as an artifact."""

import os

import numpy as np
import project
import tensorflow as tf
from ray import train, tune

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
