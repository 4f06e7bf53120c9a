"""Restore observation filters: keep the old stack's in step, and read the statistics of other releases."""

from collections.abc import Mapping
from functools import cache

from tune_resume._ray.patches import Function, around, patch_on_import, wrap_on_import
from tune_resume._rllib.hints import RolloutWorker
from tune_resume._rllib.internals import READ_STATISTICS, SET_WORKER_STATE, for_any_release, relink_filters


@cache
def keep_syncing() -> None:
    """Make each env runner that this process restores go on syncing its filters. This imports no RLlib."""
    patch_on_import(SET_WORKER_STATE, around(_set_state))


def _set_state(original: Function, worker: RolloutWorker, state: object) -> None:
    original(worker, state)
    relink_filters(worker)


@cache
def read_other_releases() -> None:
    """Make this process read the statistics that another release has saved. This imports no RLlib."""
    patch_on_import(READ_STATISTICS, lambda read: staticmethod(lambda state: read(for_any_release(state))))
    wrap_on_import(READ_STATISTICS.rpartition(".")[0], _unpickle_any, "Another release's filters do not load")


def _unpickle_any(cls: type) -> None:
    def set_state(statistics: object, attributes: Mapping[str, object]) -> None:
        complete = for_any_release(attributes)
        vars(statistics).update({name: complete[name] for name in vars(cls())})

    cls.__setstate__ = set_state  # type: ignore[attr-defined]
