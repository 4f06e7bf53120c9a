"""Warm-starts from .h5 files and from a checkpoint."""

import os

import project
import tensorflow as tf

from tune_resume import ResumeError, warm_start

from driver import answer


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
