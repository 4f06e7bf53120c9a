"""The steps of a worker's setup that are for RLlib. They import RLlib only if the worker does."""

import os
import pickle
import zlib

from tune_resume._common.containment import contained
from tune_resume._ray import job
from tune_resume._ray.hook import Board
from tune_resume._record.attempt import Attempt, Carried
from tune_resume._rllib import metrics, offline
from tune_resume._rllib.state import filters
from tune_resume._rllib.state.function_hooks import follow_algorithms
from tune_resume._rllib.state.hooks import TrainableHooks

_HASH_SEED = "PYTHONHASHSEED"


def prepare(mode: metrics.Mode) -> None:
    """Guard custom metrics, keep observation filters in step, and let offline algorithms restore."""
    with contained("Custom metrics are not guarded"):
        metrics.guard(mode)
    filters.keep_syncing()
    offline.allow_restores()


def carry_state(carried: Carried, prefix: str, code: str) -> None:
    """Add to checkpoints what they leave out, and bring it back. Any class trainable gets a part of that."""
    if carried != "off":
        TrainableHooks(carried, Board(prefix), code).install()
        follow_algorithms(carried, Board(prefix), code)


def hash_seed(launch: Attempt) -> dict[str, str]:
    """Return the variable that gives all of an experiment's actors one order of sets, unless the user has.

    RLlib batches agents in that order, and mapping functions hash the ids of episodes.
    """
    chosen = job.variables().get(_HASH_SEED) or os.environ.get(_HASH_SEED)
    return {} if chosen else {_HASH_SEED: str(zlib.crc32(launch.launch_key.encode()))}


def pin_overrides(pickled: bytes) -> None:
    """Make a resume's overrides win over the config in a checkpoint."""
    from tune_resume._rllib import overrides

    overrides.pin(pickle.loads(pickled))
