"""The steps of a worker's setup that are for RLlib. They import RLlib only if the worker does."""

import pickle

from tune_resume._common.containment import contained
from tune_resume._rllib import metrics
from tune_resume._rllib.state import filters


def prepare(mode: metrics.Mode) -> None:
    """Guard custom metrics, and keep observation filters in step."""
    with contained("Custom metrics are not guarded"):
        metrics.guard(mode)
    filters.keep_syncing()


def pin_overrides(pickled: bytes) -> None:
    """Make a resume's overrides win over the config in a checkpoint."""
    from tune_resume._rllib import overrides

    overrides.pin(pickle.loads(pickled))
