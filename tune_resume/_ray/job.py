"""The Ray job: how this process is connected to it, and what it gives its workers."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
import ray

from tune_resume._ray.patches import patched
from tune_resume.errors import UnsupportedRay

# The parts of a runtime_env that the record does not stand in for.
_UNRECORDED = ("pip", "conda", "uv", "container", "image_uri", "py_executable", "worker_process_setup_hook")
_UV_RUN = re.compile(r"(.*[/\\])?uv(\.exe)?'? run ")
_OUTPUT_LAG_S = 0.2  # Ray reads its workers' log files ten times a second


def refuse_ray_client() -> None:
    if ray.util.client.ray.is_connected():
        raise UnsupportedRay(
            "tune_resume does not work through Ray Client (ray://), which runs Tune far from your code and "
            "your signals. Send the script to the cluster with the Jobs API: `ray job submit`."
        )


def start_ray() -> None:
    """Start Ray as `tune.run` would a little later."""
    if not ray.is_initialized():
        ray.init()


def staging_variables(folder: str) -> dict[str, str]:
    """Return the variables that keep Tune's local files out of `~/ray_results`, which Ray 2.8 needs."""
    from ray.train._internal.storage import StorageContext  # this module must load without private names

    is_in_home = not hasattr(StorageContext, "experiment_driver_staging_path")
    return {"RAY_AIR_LOCAL_CACHE_DIR": folder} if is_in_home else {}


@contextlib.contextmanager
def worker_output_dropped() -> Iterator[None]:
    """Drop what workers print. Muting our streams is not enough: Ray prints repeated lines as it ends."""
    with patched(
        ray._private.worker.global_worker_stdstream_dispatcher, "emit", lambda _: lambda lines: None
    ):
        yield
        time.sleep(_OUTPUT_LAG_S)


def session_folder() -> Path:
    """Return Ray's temporary folder on this node."""
    return Path(ray._private.worker._global_node.get_session_dir_path())


def is_local_instance() -> bool:
    """Tell whether this process started Ray, which then cannot grow."""
    return bool(ray._private.worker._global_node.head)


def variables() -> dict[str, str]:
    """Return the `env_vars` of the job's runtime_env."""
    return dict(_runtime_env().get("env_vars") or {})


def unrecorded_settings() -> list[str]:
    """Return the keys of the job's runtime_env that a resume has to be given again."""
    settings = _runtime_env()
    is_under_uv = "UV_RUN_RECURSION_DEPTH" in os.environ or "UV" in os.environ
    if is_under_uv and _UV_RUN.match(str(settings.get("py_executable"))):
        del settings["py_executable"]  # Ray's own, which only gives workers the driver's packages
    return [key for key in _UNRECORDED if settings.get(key)]


def inherited_by_workers() -> dict[str, str]:
    """Return the environment that Ray was started with on this node. It is empty if that cannot be seen."""
    with contextlib.suppress(psutil.Error):
        raylet = _own_raylet() or _raylet_of_cluster()
        return dict(raylet.environ()) if raylet else {}
    return {}


def workers_directory() -> str | None:
    """Return the folder that workers start in: None where the cluster decides, and "" for the driver's."""
    if _runtime_env().get("working_dir"):
        return ""
    raylet = _own_raylet()
    with contextlib.suppress(psutil.Error):
        return raylet.cwd() if raylet else None
    return None


def _runtime_env() -> dict[str, dict[str, str]]:
    return dict(ray.get_runtime_context().runtime_env) if ray.is_initialized() else {}


def _raylet_of_cluster() -> psutil.Process | None:
    argument = f"--raylet_socket_name={ray._private.worker._global_node.raylet_socket_name}"
    for process in psutil.process_iter(["cmdline"]):
        if argument in (process.info["cmdline"] or ()):
            return process
    return None


def _own_raylet() -> psutil.Process | None:
    started = ray._private.worker._global_node.all_processes.get("raylet")
    return psutil.Process(started[0].process.pid) if started else None
