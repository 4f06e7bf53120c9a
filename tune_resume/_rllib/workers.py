"""The steps of a worker's setup that are for RLlib. They import RLlib only if the worker does."""

import functools
import os
import pickle
import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tune_resume._common.containment import contained
from tune_resume._ray import job
from tune_resume._record.attempt import Attempt, Carried
from tune_resume._rllib import metrics, offline
from tune_resume._rllib.internals import build_config
from tune_resume._rllib.state import filters, internals
from tune_resume._rllib.state.function_hooks import follow_algorithms
from tune_resume._trainables import workers
from tune_resume._trainables.options import Options

if TYPE_CHECKING:
    from tune_resume._record.record import Record
    from tune_resume._trainables.class_trial import ClassTrial

_HASH_SEED = "PYTHONHASHSEED"


def early_steps(attempt: Attempt, options: Options) -> tuple[Callable[[], None], ...]:
    """Return the steps with which each worker of an attempt begins."""
    return (
        functools.partial(prepare, attempt.options["metrics"]),
        functools.partial(carry_state, attempt.options["state"], options),
    )


def prepare(mode: metrics.Mode) -> None:
    """Guard custom metrics, keep observation filters in step, and let offline algorithms restore."""
    with contained("Custom metrics are not guarded"):
        metrics.guard(mode)
    filters.keep_syncing()
    offline.allow_restores()


def carry_state(carried: Carried, options: Options) -> None:
    """Add to the checkpoints of any trainable what they leave out, and bring it back."""
    workers.carry_state(options, functools.partial(_follow_algorithm, carried, options))
    if options.is_on:
        follow_algorithms(carried, options.board, options.code)


def _follow_algorithm(carried: Carried, options: Options, trainable: Any, config: Any) -> "ClassTrial | None":
    if not internals.is_a(trainable, "Algorithm"):
        return None
    from tune_resume._rllib.state.algorithm_trial import AlgorithmTrial, digests_of

    config = build_config(type(trainable), config) if isinstance(config, dict) else config
    settings = digests_of(config, options.code, is_script=False)
    return AlgorithmTrial(trainable, options.board, settings, carried == "whole")


def hash_seed(record: "Record") -> dict[str, str]:
    """Return the variable that gives all of an experiment's actors one order of sets, unless the user has.

    RLlib batches agents in that order, mapping functions hash the ids of episodes, and a set-up may number
    its labels in the order of a set.
    """
    chosen = job.variables().get(_HASH_SEED) or os.environ.get(_HASH_SEED)
    if chosen or record.latest.options["state"] == "off":
        return {}
    return {_HASH_SEED: str(zlib.crc32(record.attempts[0].launch_key.encode()))}


def pin_overrides(pickled: bytes) -> None:
    """Make a resume's overrides win over the config in a checkpoint."""
    from tune_resume._rllib import overrides

    overrides.pin(pickle.loads(pickled))
