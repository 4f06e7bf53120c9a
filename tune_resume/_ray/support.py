"""The ways of running Ray that we cannot work with."""

from __future__ import annotations

import importlib
from types import ModuleType

import ray

from tune_resume.errors import ResumeError, UnsupportedRay

_NEEDED = {
    "ray._private.runtime_env.setup_hook": (
        "upload_worker_process_setup_hook_if_needed",
        "load_and_execute_setup_hook",
    ),
    "ray.experimental.internal_kv": ("_internal_kv_list", "_internal_kv_get", "_internal_kv_put"),
    "ray.train._internal.checkpoint_manager": ("_delete_fs_path",),
    "ray.tune.execution.class_cache": ("DEFAULT_ENV_VARS",),
    "ray.tune.registry": ("_global_registry", "_make_key", "_Registry"),
}


def missing_from_modules() -> list[str]:
    needed = ((module, name) for module, names in _NEEDED.items() for name in names)
    return [
        f"{module}.{name}" for module, name in needed if not hasattr(importlib.import_module(module), name)
    ]


def refuse_ray_client() -> None:
    if ray.util.client.ray.is_connected():
        raise UnsupportedRay(
            "tune_resume does not work through Ray Client (ray://), which runs Tune far from your code and "
            "your signals. Send the script to the cluster with the Jobs API: `ray job submit`."
        )


def unsupported(missing: list[str]) -> UnsupportedRay:
    return UnsupportedRay(
        f"Ray {ray.__version__} lacks {', '.join(missing)}, which tune_resume needs. "
        "Upgrade tune_resume, or use a Ray release that its README lists."
    )


def explained(error: Exception) -> ResumeError:
    """A failure inside tune_resume, as one of our errors."""
    if isinstance(error, ResumeError):
        return error
    owner = getattr(error, "obj", None)  # of the attribute that is missing
    module = getattr(error, "name", None) if isinstance(error, ImportError) else _module_of(owner)
    is_rays = (module or "").partition(".")[0] == "ray"
    result = (
        unsupported([f"something ({error})"]) if is_rays else ResumeError(f"Recording failed with {error!r}.")
    )
    result.__cause__ = error
    return result


def _module_of(owner: object) -> str:
    if isinstance(owner, ModuleType):
        return owner.__name__
    return (owner if isinstance(owner, type) else type(owner)).__module__


def start_ray() -> None:
    """As `tune.run` would, a little later."""
    if not ray.is_initialized():
        ray.init()
