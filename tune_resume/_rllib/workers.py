"""The steps of a worker's setup that are for RLlib.

Every worker imports this module as it starts, so it imports little, and RLlib only if the worker does.
"""

import pickle
from typing import TYPE_CHECKING, Any

from tune_resume._common.containment import contained
from tune_resume._rllib import metrics, offline
from tune_resume._rllib.internals import build_config
from tune_resume._rllib.state import filters, internals

if TYPE_CHECKING:
    from tune_resume._record.attempt import Carried
    from tune_resume._trainables.class_trial import ClassTrial
    from tune_resume._trainables.options import Options


def prepare(mode: metrics.Mode) -> None:
    """Guard custom metrics, keep observation filters in step, and let offline algorithms restore."""
    with contained("Custom metrics are not guarded"):
        metrics.guard(mode)
    filters.keep_syncing()
    offline.allow_restores()


def follow_algorithm(
    carried: "Carried", options: "Options", trainable: Any, config: Any
) -> "ClassTrial | None":
    """Return what carries the whole state of a class trainable, or None if it is not an RLlib algorithm."""
    if not internals.is_a(trainable, "Algorithm"):
        return None
    from tune_resume._rllib.state.algorithm_trial import AlgorithmTrial, digests_of

    if isinstance(config, dict):
        config = build_config(type(trainable), config)
    settings = digests_of(config, options.code, is_script=False)
    return AlgorithmTrial(trainable, options.kv, settings, carried == "whole")


def pin_overrides(pickled: bytes) -> None:
    """Make a resume's overrides win over the config in a checkpoint."""
    from tune_resume._rllib import overrides

    overrides.pin(pickle.loads(pickled))
