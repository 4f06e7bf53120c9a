"""Keep the old stack's observation filters in step after a restore, as they are without one."""

from __future__ import annotations

from functools import cache
from typing import Any

from tune_resume._rllib.loading.internals import relink_filters
from tune_resume._rllib.metrics.internals import Function, wrap
from tune_resume._rllib.overrides.internals import SET_WORKER_STATE


@cache
def keep_syncing() -> None:
    wrap(SET_WORKER_STATE, _relinking)


def _relinking(original: Function) -> Function:
    def set_state(worker: Any, state: Any) -> None:
        original(worker, state)
        if getattr(worker.config, "enable_connectors", True):
            relink_filters(worker)

    return set_state
