"""Install a worker setup hook after `ray.init`, for some actors only."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import ray
import wrapt
from ray._private.runtime_env import setup_hook

_VARIABLE = ray._private.ray_constants.WORKER_PROCESS_SETUP_HOOK_ENV_VAR
_for_future_actors: list[bytes] = []


def export(pickled_setup: bytes) -> dict[str, str]:
    """The environment variables that make an actor, and those that it starts, run the setup."""
    # There is one slot, so ours calls the job's own.
    users_hook = ray.get_runtime_context().runtime_env.get("env_vars", {}).get(_VARIABLE)

    def tune_resume_setup() -> None:  # pickled by value, so that it can speak where we are not installed
        import importlib.util
        import pickle
        import socket

        if importlib.util.find_spec("tune_resume") is None:
            raise RuntimeError(
                f"tune_resume is not installed on the node {socket.gethostname()}. Install the driver's "
                "version of it on every node, or add it to the `pip` list of the job's runtime_env."
            )
        pickle.loads(pickled_setup).install(users_hook)

    runtime_env = {"worker_process_setup_hook": tune_resume_setup}
    worker = ray._private.worker.global_worker
    return dict(setup_hook.upload_worker_process_setup_hook_if_needed(runtime_env, worker)["env_vars"])


def run_users_hook(key: str) -> None:
    if error := setup_hook.load_and_execute_setup_hook(key):
        raise RuntimeError(error)


def equip_future_actors(pickled_setup: bytes) -> None:
    """Outside Tune nothing passes a runtime_env to RLlib's actors, so add ours as they are created."""
    if not _for_future_actors:
        wrapt.wrap_function_wrapper(ray.actor.ActorClass, "_remote", _with_hook)
    _for_future_actors[:] = [pickled_setup]


def _with_hook(create: Callable[..., Any], cls: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    runtime_env = dict(options.get("runtime_env") or {})
    variables = runtime_env.get("env_vars") or {}
    is_rays_own = cls.__ray_metadata__.actor_creation_function_descriptor.module_name.startswith(
        ("ray.data.", "ray.serve.", "ray.util.", "ray.dashboard.")
    )
    if _VARIABLE not in variables and not is_rays_own and not options.get("lifetime"):
        ray._private.auto_init_hook.auto_init_ray()
        runtime_env["env_vars"] = variables | export(_for_future_actors[0])
        options = options | {"runtime_env": ray.runtime_env.RuntimeEnv(**runtime_env)}
    return create(*args, **options)


def use_registry_prefix(prefix: str) -> None:
    """Make this worker look names up under the experiment's prefix first, and the job's second."""
    wrapt.register_post_import_hook(functools.partial(_switch_prefix, prefix), "ray.tune.registry")


def _switch_prefix(prefix: str, module: Any) -> None:
    registry, jobs = module._global_registry, module._Registry()
    registry._prefix = prefix
    contains, get = registry.contains, registry.get
    registry.contains = lambda category, key: contains(category, key) or jobs.contains(category, key)
    registry.get = lambda category, key: (get if contains(category, key) else jobs.get)(category, key)
