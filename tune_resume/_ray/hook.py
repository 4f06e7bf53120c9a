"""Install a worker setup hook after `ray.init`, for some actors only."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray._private.runtime_env import setup_hook
from ray.experimental import internal_kv as kv

from tune_resume._common.garbage import collected_rarely
from tune_resume._ray.patches import Function, around, patch, patch_on_import

_VARIABLE = ray._private.ray_constants.WORKER_PROCESS_SETUP_HOOK_ENV_VAR

# The last of these functions returns the variables of a new actor. The first is `equip_future_actors`'s, or
# `dict` for none, and each open `giving_actors` block adds one. The list is global, as is the patch of Ray.
_for_future_actors: list[Callable[[], dict[str, str]]] = [dict]


def export(pickled_setup: bytes, is_optional: bool = False, prefix: str = "") -> dict[str, str]:
    """Return the environment variables that make an actor, and those that it starts, run the setup.

    If it `is_optional`, as at a launch, a worker in which it fails goes on as under plain Ray.
    """
    # There is one slot, so ours calls the job's own.
    users_hook = ray.get_runtime_context().runtime_env.get("env_vars", {}).get(_VARIABLE)
    warned_key = ClusterKV(prefix).key("hook")

    def tune_resume_setup() -> None:  # pickled by value, so that it can speak where we are not installed
        import importlib.util
        import logging
        import os
        import pickle
        import socket

        # Actors inherit it through Ray. A Ray that the trial starts by itself would wait for it in vain.
        os.environ.pop(_VARIABLE, None)
        if users_hook:
            os.environ[_VARIABLE] = users_hook

        try:
            if importlib.util.find_spec("tune_resume") is None:
                raise RuntimeError(
                    f"tune_resume is not installed on the node {socket.gethostname()}. Install the driver's "
                    "version of it on every node, or add it to the `pip` list of the job's runtime_env."
                )
            from tune_resume._common import garbage

            with garbage.collected_rarely():
                pickle.loads(pickled_setup).install()
        except Exception as error:
            if not is_optional:
                raise
            if not kv._internal_kv_put(warned_key, b"1", overwrite=False):
                logging.getLogger("tune_resume").warning("Some workers run as under plain Ray: %r", error)

        if users_hook and (fault := setup_hook.load_and_execute_setup_hook(users_hook)):
            raise RuntimeError(fault)

    runtime_env = {"worker_process_setup_hook": tune_resume_setup}
    worker = ray._private.worker.global_worker
    return dict(setup_hook.upload_worker_process_setup_hook_if_needed(runtime_env, worker)["env_vars"])


def before_first_task(step: Callable[[], None]) -> None:
    """Run `step` once Ray has given this worker its threads, its GPUs and the driver's folders."""
    pending = [step]

    def load(original: Function, *args: object, **options: object) -> object:
        if not pending:
            return original(*args, **options)
        with collected_rarely():  # this imports Tune and the user's code
            pending.pop()()
            return original(*args, **options)

    manager = ray._private.worker.global_worker.function_actor_manager
    for name in ("load_actor_class", "get_execution_info"):
        patch(manager, name, around(load))


@dataclass(frozen=True)
class ClusterKV:
    """Marks that the processes of one attempt leave for each other. They go with its copy of the registry."""

    prefix: str

    def key(self, topic: str) -> bytes:
        return f"TuneRegistry:{self.prefix}:tune_resume/{topic}".encode()

    def is_first(self, topic: str) -> bool:
        """Leave a mark, and tell whether no other process had left it before."""
        is_shared = self.prefix and kv._internal_kv_initialized()
        return not (is_shared and kv._internal_kv_put(self.key(topic), b"1", overwrite=False))

    def put(self, topic: str, text: str) -> None:
        kv._internal_kv_put(self.key(topic), text.encode(), overwrite=True)

    def get(self, topic: str) -> str:
        """Return a mark's text, or "" if there is no such mark."""
        return bytes(kv._internal_kv_get(self.key(topic)) or b"").decode()

    def remove(self, topic: str) -> None:
        kv._internal_kv_del(self.key(topic))


def equip_future_actors(pickled_setup: bytes) -> None:
    """Give each new actor the setup. Outside Tune nothing passes a runtime_env to RLlib's actors."""
    _wrap_actor_creation()
    _for_future_actors[0] = functools.partial(export, pickled_setup)


@contextlib.contextmanager
def giving_actors(variables: dict[str, str]) -> Iterator[None]:
    """Give the actors that are started in a block these variables, in place of any other setup."""
    _wrap_actor_creation()
    given = variables.copy
    _for_future_actors.append(given)
    try:
        yield
    finally:
        _for_future_actors.remove(given)


@functools.cache
def _wrap_actor_creation() -> None:
    patch(ray.actor.ActorClass, "_remote", lambda create: functools.partialmethod(_with_hook, create))


def _with_hook(cls: ray.actor.ActorClass, create: Function, *args: object, **options: Any) -> object:
    if _for_future_actors == [dict]:
        return create(cls, *args, **options)
    runtime_env = dict(options.get("runtime_env") or {})
    variables = runtime_env.get("env_vars") or {}
    is_rays_own = cls.__ray_metadata__.actor_creation_function_descriptor.module_name.startswith(
        ("ray.data.", "ray.serve.", "ray.util.", "ray.dashboard.")
    )
    if _VARIABLE not in variables and not is_rays_own and not options.get("lifetime"):
        ray._private.auto_init_hook.auto_init_ray()
        runtime_env["env_vars"] = _for_future_actors[-1]() | variables
        options = options | {"runtime_env": ray.runtime_env.RuntimeEnv(**runtime_env)}
    return create(cls, *args, **options)


def use_registry_prefix(prefix: str) -> None:
    """Make this worker look names up under the experiment's prefix first, and the job's second."""

    def switch(registry: Any) -> object:
        of_job = type(registry)()
        contains = registry.contains
        registry._prefix = prefix
        patch(registry, "contains", lambda _: lambda *key: contains(*key) or of_job.contains(*key))
        patch(registry, "get", lambda get: lambda *key: get(*key) if contains(*key) else of_job.get(*key))
        return registry

    patch_on_import("ray.tune.registry:_global_registry", switch)
