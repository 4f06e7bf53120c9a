"""The owners of RLlib's state: the algorithm, its env runners and its learners, with their members.

A member is a policy on the old API stack, and an `RLModule` on the new one.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

from tune_resume._common.containment import contained
from tune_resume._ray.patches import Function, around, patch
from tune_resume._rllib.hints import Algorithm, Tensor
from tune_resume._rllib.internals import PIPELINES, is_new_stack, spellings
from tune_resume._rllib.state.internals import is_a

ProcessKey = tuple[str, int]
"""A role and a number from 0, which together name the process of an owner."""
Actors = dict[ProcessKey, Any]

_EVALUATION = "env_runner_sample_and_get_metrics"  # the tag of RLlib's requests for evaluation episodes
_ROLES = {  # by the algorithm's attribute that has the group
    "learner_group": "learner",
    "env_runner_group": "runner",
    "workers": "runner",
    "eval_env_runner_group": "evaluator",
    "evaluation_workers": "evaluator",
}


def local_owners(algorithm: Algorithm) -> dict[str, Any]:
    """Return the owners in the algorithm's own process, by role."""
    owners = {"algorithm": algorithm}
    for role, group in _groups(algorithm).items():
        if role == "learner":
            owners[role] = group._learner
        elif hasattr(group, "local_env_runner"):
            owners[role] = group.local_env_runner
        else:
            owners[role] = group.local_worker()
    return {role: owner for role, owner in owners.items() if owner is not None}


def remote_owners(algorithm: Algorithm) -> Actors:
    """Return the healthy actors."""
    actors: Actors = {}
    for role, manager in _managers(algorithm):
        actors |= _actors_among(role, manager, manager.healthy_actor_ids())
    return actors


def absent_owners(algorithm: Algorithm) -> Actors:
    """Return the actors that are down."""
    actors: Actors = {}
    for role, manager in _managers(algorithm):
        actors |= _actors_among(role, manager, manager.actors().keys() - manager.healthy_actor_ids())
    return actors


def after_restarts(algorithm: Algorithm, callback: Callable[[Actors], None]) -> None:
    """Call `callback` with the actors that RLlib finds restarted, before RLlib gives them their state."""

    def probe(role: str, manager: Any, original: Function, *args: object, **options: object) -> object:
        restarted = original(*args, **options)
        with contained("A restarted env runner keeps its old settings after a change of the config"):
            callback(_actors_among(role, manager, restarted))
        return restarted

    for role, manager in _managers(algorithm):
        patch(manager, "probe_unhealthy_actors", around(functools.partial(probe, role, manager)))


def _groups(algorithm: Algorithm) -> dict[str, Any]:
    attributes = vars(algorithm)
    return {role: attributes[name] for name, role in _ROLES.items() if attributes.get(name) is not None}


def _managers(algorithm: Algorithm) -> Iterator[tuple[str, Any]]:
    """Yield each role whose group has an actor manager, with that manager."""
    for role, group in _groups(algorithm).items():
        if manager := vars(group).get("_worker_manager") or vars(group).get("_WorkerSet__worker_manager"):
            yield role, manager


def _actors_among(role: str, manager: Any, ids: Collection[int]) -> Actors:
    actors = enumerate(sorted(manager.actors().items()))
    return {(role, number): actor for number, (actor_id, actor) in actors if actor_id in ids}


def late_evaluations(algorithm: Algorithm) -> int:
    """Count the old stack's requests for evaluation episodes that its last evaluation did not wait for."""
    group = _groups(algorithm).get("evaluator")
    if group is None or not hasattr(group, "foreach_env_runner_async_fetch_ready"):  # requests have no tags
        return 0
    return int(group.num_in_flight_async_reqs(tag=_EVALUATION))


def repeat_late_evaluations(algorithm: Algorithm, count: int) -> None:
    """Leave `count` answers waiting. The next evaluation drops them, but counts them as episodes."""
    group = _groups(algorithm)["evaluator"]
    for worker in itertools.islice(itertools.cycle(group.healthy_worker_ids()), count):
        group.foreach_env_runner_async(
            lambda _: (None, [], None), tag=_EVALUATION, remote_worker_ids=[worker]
        )


def sync_evaluation_connectors(algorithm: Algorithm) -> None:
    """Give the new stack's evaluation runners what the training's connectors have learned, such as a filter.

    RLlib's own syncing does not wait, and is dropped while the weights are on their way to a runner.
    """
    group = vars(algorithm).get("eval_env_runner_group")
    if group is None or not is_new_stack(algorithm.config):
        return
    if algorithm.env_runner is None:
        state = {name: getattr(algorithm, name).get_state() for name in PIPELINES}
    else:
        state = algorithm.env_runner.get_state(components=list(PIPELINES))
    group.foreach_env_runner(lambda runner: runner.set_state(state))


def has_learners(algorithm: Algorithm) -> bool:
    return vars(algorithm).get("learner_group") is not None


def inner_restore(algorithm: Algorithm) -> str:
    """Return the last method in which RLlib itself loads, before it calls `on_checkpoint_loaded`."""
    if not has_learners(algorithm):
        return "__setstate__"
    return "restore_from_path" if hasattr(algorithm, "restore_from_path") else "load_checkpoint"


def members_of(owner: Any) -> dict[str, Any]:
    """Return an owner's policies or modules, by id. It leaves the order of an old-stack cache alone."""
    if is_a(owner, "RolloutWorker"):
        return dict(owner.policy_map.cache)
    module = None if is_a(owner, "Algorithm") else getattr(owner, "module", None)
    if module is None:
        return {}
    return dict(module._rl_modules) if hasattr(module, "_rl_modules") else {"default_policy": module}


def member_ids(owner: Any) -> list[str]:
    """Return the ids of `members_of`, and of the policies that the old stack has swapped out."""
    return list(owner.policy_map.keys() if is_a(owner, "RolloutWorker") else members_of(owner))


def optimizers_of(owner: object) -> dict[str, Any]:
    return dict(vars(owner).get("_named_optimizers", {}))


def restores_optimizers(learner: object) -> bool:
    """Tell whether RLlib loads the states of a learner's optimizers, as it does on the new stack alone."""
    return "config" in vars(learner) and is_new_stack(vars(learner)["config"])


def reattach_optimizer_states(owner: object) -> None:
    """Give each parameter the state that RLlib has loaded for it.

    Ray 2.44 turns the parameters' numbers into tensors. Torch then matches none of them, leaves the states
    under their numbers, and begins the moments anew.
    """
    for optimizer in optimizers_of(owner).values():
        if any(isinstance(key, int) for key in getattr(optimizer, "state", ())):
            optimizer.load_state_dict(optimizer.state_dict())


def weights_of(member: Any) -> list[Tensor]:
    """Return the torch tensors of a policy or a module that RLlib's checkpoints hold."""
    model = member.model if is_a(member, "Policy") else member
    torch = sys.modules.get("torch")
    if not (torch and isinstance(model, torch.nn.Module)):
        return []
    return [value for value in model.state_dict(keep_vars=True).values() if torch.is_tensor(value)]


def is_checkpointed(owner: Any, member_id: str) -> bool:
    """Tell whether RLlib saves a member, given that it saves this owner's members."""
    if not is_a(owner, "RolloutWorker") or not owner.config.checkpoint_trainable_policies_only:
        return True
    return owner.is_policy_to_train is None or bool(owner.is_policy_to_train(member_id))


def spec_of(member: Any) -> object:
    """Return the spec from which `add_member` builds a policy or a module like this one."""
    if is_a(member, "Policy"):
        spaces = {"observation_space": member.observation_space, "action_space": member.action_space}
        return {"policy_cls": type(member), "config": dict(member.config), **spaces}
    from ray.rllib.core.rl_module import rl_module

    spec_class = vars(rl_module).get("RLModuleSpec") or rl_module.SingleAgentRLModuleSpec
    return spec_class.from_module(member.unwrapped())


def add_member(owner: Any, member_id: str, spec: Any, changed: Collection[str]) -> None:
    """Add a policy or a module to one owner. It takes the `changed` settings from that owner's config."""
    if is_a(owner, "RolloutWorker"):
        names = {name for key in changed for name in spellings(key)}
        config = {key: value for key, value in spec["config"].items() if key not in names}
        owner.add_policy(member_id, **(spec | {"config": config}))
    elif is_a(owner, "Learner"):
        owner.add_module(module_id=member_id, module_spec=spec)
    else:
        module = spec.build()
        owner.module.add_module(member_id, module.to(owner._device) if hasattr(module, "to") else module)


def remove_member(owner: Any, member_id: str) -> None:
    if is_a(owner, "RolloutWorker"):
        owner.remove_policy(policy_id=member_id)
    elif is_a(owner, "Learner"):
        owner.remove_module(member_id)
    else:
        owner.module.remove_module(member_id)


def advance_schedules(owner: Any, timestep: int) -> None:
    """Move an owner's schedules to a timestep, which RLlib does only after their next use."""
    if is_a(owner, "RolloutWorker"):
        known = owner.get_global_vars()
        owner.set_global_vars(known | {"timestep": max(known["timestep"], timestep)})
    for optimizer, schedule in vars(owner).get("_optimizer_lr_schedules", {}).items():
        if schedule.use_schedule and not vars(owner).get("_lr_schedulers"):
            owner._set_optimizer_lr(optimizer, schedule.update(timestep))

    schedules = vars(owner).get("entropy_coeff_schedulers_per_module")
    if schedules is not None:
        for module_id in members_of(owner):
            schedules[module_id].update(timestep)


def steps_sampled(algorithm: Algorithm) -> int:
    """Return how many env steps the algorithm has sampled in its life."""
    if is_new_stack(algorithm.config):
        return int(algorithm.metrics.peek(("env_runners", "num_env_steps_sampled_lifetime"), default=0))
    return int(algorithm._counters.get("num_env_steps_sampled", 0))
