"""Keep the old stack's observation filters in step after a restore, as they are without one."""

from functools import cache

from tune_resume._ray.patches import Function, around, patch_on_import
from tune_resume._rllib.hints import RolloutWorker
from tune_resume._rllib.internals import SET_WORKER_STATE, relink_filters


@cache
def keep_syncing() -> None:
    """Make each env runner that this process restores go on syncing its filters. This imports no RLlib."""
    patch_on_import(SET_WORKER_STATE, around(_set_state))


def _set_state(original: Function, worker: RolloutWorker, state: object) -> None:
    original(worker, state)
    relink_filters(worker)
