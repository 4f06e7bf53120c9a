"""Cut a forked process off from Ray, whose threads a fork leaves behind. A call into Ray would hang there."""

import ray
from ray.experimental import internal_kv

from tune_resume._ray import contract, registry

_connections: list[object] = []  # kept, since their destructors would wait for those threads


def cut_off(entries: registry.Entries) -> None:
    """Make calls into Ray fail at once in this process, whose registry then has only `entries`."""
    contract.require("forks")
    worker = ray._private.worker.global_worker
    _connections.extend([internal_kv.global_gcs_client, vars(worker).get("core_worker")])
    internal_kv._internal_kv_reset()
    worker.core_worker = None
    registry.hold(entries)
