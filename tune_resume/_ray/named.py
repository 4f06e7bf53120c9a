"""The named actors and placement groups of the cluster."""

from collections.abc import Collection, Iterator
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

from tune_resume._common.named import Named
from tune_resume._ray.patches import patched


def made_by_this_job(except_for: Collection[object]) -> list[Named]:
    """Return the named actors and groups that the user has made in this job, except for these handles."""
    actor_ids = {
        handle._actor_id.binary() for handle in except_for if isinstance(handle, ray.actor.ActorHandle)
    }
    group_ids = {handle.id.hex() for handle in except_for if isinstance(handle, PlacementGroup)}
    found = [*_actors(actor_ids), *_placement_groups(group_ids)]
    return sorted(found, key=lambda thing: thing["name"])


def exists(thing: Named) -> bool:
    """Tell whether this job's trials would find the actor or the placement group."""
    if thing["kind"] == "placement group":
        return _group_id(thing["name"]) is not None
    namespace = thing["namespace"] or ray.get_runtime_context().namespace
    return {"name": thing["name"], "namespace": namespace} in ray.util.list_named_actors(all_namespaces=True)


def _actors(skipped: Collection[bytes]) -> Iterator[Named]:
    if not ray.util.list_named_actors(all_namespaces=True):
        return
    context = ray.get_runtime_context()
    for actor in _actor_table(ray.JobID(bytes.fromhex(context.get_job_id()))):
        if not actor.name or actor.state == actor.DEAD or actor.actor_id in skipped:
            continue
        namespace = "" if actor.ray_namespace == context.namespace else actor.ray_namespace
        # Ray's libraries make theirs whenever they need them. A user may also name one, such as a Queue.
        has_rays_class = actor.function_descriptor.python_function_descriptor.module_name.startswith("ray.")
        is_rays_own = has_rays_class and (actor.is_detached or namespace)
        is_made_here = actor.owner_address.worker_id.hex() == context.get_worker_id()
        is_left_by_a_trial = actor.is_detached and not is_made_here
        if not is_rays_own and not is_left_by_a_trial:
            yield Named(kind="actor", name=actor.name, namespace=namespace)


def _actor_table(job_id: ray.JobID) -> list[Any]:
    """Return the cluster's own entries. Ray's dicts of them lack the namespace and the class's module."""
    state = ray._private.state.state
    with patched(state, "_gen_actor_info", lambda _: lambda entry: entry):
        return list(state.actor_table(None, job_id).values())


def _placement_groups(skipped: Collection[str]) -> Iterator[Named]:
    job_id = ray.get_runtime_context().get_job_id()
    for group_id, group in ray.util.placement_group_table().items():
        is_of_this_job = group_id.endswith(job_id)
        if not group["name"] or not is_of_this_job or group_id in skipped:
            continue
        if _group_id(group["name"]) == group_id:  # so it is alive, and in this namespace
            yield Named(kind="placement group", name=group["name"], namespace="")


def _group_id(name: str) -> str | None:
    try:
        return str(ray.util.get_placement_group(name).id.hex())
    except ValueError:
        return None
