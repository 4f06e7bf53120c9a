"""What the Ray job gives its workers: environment variables, a folder to start in, and its runtime_env."""

from __future__ import annotations

import contextlib

import psutil
import ray

# The parts of a runtime_env that the record does not stand in for.
_UNRECORDED = ("pip", "conda", "uv", "container", "image_uri", "py_executable", "worker_process_setup_hook")


def variables() -> dict[str, str]:
    """The `env_vars` of the job's runtime_env."""
    return dict(_runtime_env().get("env_vars") or {})


def unrecorded_settings() -> list[str]:
    return [key for key in _UNRECORDED if _runtime_env().get(key)]


def inherited_by_workers() -> dict[str, str]:
    """Workers have the environment of the moment at which this process started Ray. On a cluster, none."""
    raylet = _own_raylet()
    with contextlib.suppress(psutil.Error):
        return dict(raylet.environ()) if raylet else {}
    return {}


def workers_directory() -> str | None:
    """The folder that workers start in. None where that is the cluster's affair, and "" for the driver's."""
    if _runtime_env().get("working_dir"):
        return ""
    raylet = _own_raylet()
    with contextlib.suppress(psutil.Error):
        return raylet.cwd() if raylet else None
    return None


def _runtime_env() -> dict[str, dict[str, str]]:
    return dict(ray.get_runtime_context().runtime_env) if ray.is_initialized() else {}


def _own_raylet() -> psutil.Process | None:
    started = ray._private.worker._global_node.all_processes.get("raylet")
    return psutil.Process(started[0].process.pid) if started else None
