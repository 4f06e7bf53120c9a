"""Where RLlib keeps its state, and which of its attributes are machinery. Importing this loads no RLlib."""

import functools
import inspect
import sys
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any

from tune_resume._rllib import internals as shared
from tune_resume._rllib.hints import Algorithm, Env, EnvRunner, ReplayBuffer, Tensor

RLLIB = "ray.rllib"
PARAMETER_GROUPS = "param_groups"
NEW_EPISODES = (
    "ray.rllib.env.single_agent_episode:SingleAgentEpisode.__init__",
    "ray.rllib.env.multi_agent_episode:MultiAgentEpisode.__init__",
)

# Classes whose instances hold nothing that training changes, or only what belongs to the cluster.
_MACHINERY = {"EnvRunnerGroup", "WorkerSet", "OfflineEvaluationRunnerGroup", "FaultTolerantActorManager"}
_MACHINERY |= {"PolicyMap", "StorageContext", "PlacementGroup", "Metric", "BackendExecutor", "IOContext"}
_REFERENCES = {"ActorHandle", "ObjectRef", "Dataset", "DataIterator"}

# Attributes that are not carried, by the class that has them: caches, requests in flight, and addresses.
_LEFT_OUT = {
    "Algorithm": "remote_requests_in_flight _aggregator_actor_to_learner train_exec_impl "
    "save_checkpoint load_checkpoint restore_from_path __setstate__ _env_runner_state_server",
    "AlgorithmConfig": "_per_module_overrides _is_frozen",
    "LearnerGroup": "_workers _in_queue _inflight_request_tags",
    "Learner": "_node _placement_group",
    "EnvRunner": "tune_trial_id _env_runner_state_server",
    "RolloutWorker": "_original_kwargs last_batch local_it item_generator next_ith_buffer _ds_shards",
    "SyncSampler": "_env_runner metrics_queue extra_batches",
    **dict.fromkeys(
        ("IMPALA", "Impala"),
        "_learner_thread _ma_batches_being_built _batch_being_built _episode_packs_being_built "
        "data_to_place_on_learner batch_being_built batches_to_place_on_learner",
    ),
    "IMPALALearner": "_learner_thread _learner_thread_in_queue _learner_thread_out_queue _gpu_loader_threads "
    "_gpu_loader_in_queue _learner_state _learner_state_queue _submitted_updates _num_updates _update_kwargs "
    "metrics",  # which its thread is always in the middle of
    "Policy": "_loaded_batches",
    "ModelV2": "tower_stats",
    "Optimizer": "step",  # a scheduler's wrapper around the method
    "SyncVectorEnv": "env_fns",
    "SyncVectorMultiAgentEnv": "env_fns",
}

# An env runner's attributes, at any depth, that belong to the episodes in flight.
MOMENT = frozenset(
    "_ongoing_episodes _ongoing_episodes_for_metrics _cached_to_module _shared_data _needs_initial_reset "  # noqa: SIM905
    "sampler input_reader async_env agent_collectors _states".split()
)

# Readings of `time.perf_counter`, which mean nothing in another process.
CLOCK_READINGS = frozenset(
    "_start_time _last_step_time _time_after_sampling _time_when_initialized _last_reduce_time "  # noqa: SIM905
    "_last_restore_time _last_throughput_measure_time".split()
)

# The attributes that RLlib derives from a setting after it is built, so that they would hide a change of it.
_RATES = "lr initial_lr cur_lr cur_lr2 _lr_schedulers _optimizer_lr_schedules"
_DERIVED = {
    "lr actor_lr critic_lr alpha_lr lr_vf lr_schedule _torch_lr_scheduler_classes optimization": _RATES,
    "entropy_coeff entropy_coeff_schedule": "entropy_coeff entropy_coeff_schedulers_per_module",
    "kl_coeff": "kl_coeff curr_kl_coeffs_per_module",
    "target_entropy": "target_entropy",
    "policy_mapping_fn": "policy_mapping_fn",
    "policies_to_train": "policies_to_train is_policy_to_train",
}


def _names_in(cls: type) -> set[str]:
    return {
        base.__name__ for base in cls.__mro__ if base.__module__.startswith(("ray.", "gymnasium.", "torch."))
    }


def is_a(value: object, *class_names: str) -> bool:
    """Tell whether a value is of one of these classes of Ray's, whichever module this release has it in."""
    return not _cached_names_in(type(value)).isdisjoint(class_names)


_cached_names_in = functools.cache(_names_in)


def is_machinery(cls: type) -> bool:
    return not _MACHINERY.isdisjoint(_names_in(cls))


def is_reference(cls: type) -> bool:
    """Tell whether a class's instances point into the cluster, or into a stream of Ray Data."""
    is_rays = cls.__module__.partition(".")[0] == "ray"
    return is_rays and not _REFERENCES.isdisjoint(base.__name__ for base in cls.__mro__)


@functools.cache
def machinery_of(cls: type) -> frozenset[str]:
    """Return the attributes of a class's instances that are not carried."""
    names = {name for base in _names_in(cls) for name in _LEFT_OUT.get(base, "").split()}
    if "Trainable" in _names_in(cls):  # Tune restores its own
        from ray.tune import Trainable

        names |= {*inspect.unwrap(Trainable.__init__).__code__.co_names} - {"config"}
    return frozenset(names)


def is_config(value: object) -> bool:
    return is_a(value, "AlgorithmConfig")


def is_description(name: str) -> bool:
    """Tell whether an env's attribute is one of those that only describe it."""
    return name.endswith(("_space", "_spaces")) or name in ("spec", "_cached_spec")


def derived_from(settings: Collection[str]) -> set[str]:
    """Return the attributes that begin anew when these settings have changed."""
    rows = (names for keys, names in _DERIVED.items() if not set(settings).isdisjoint(keys.split()))
    return {name for names in rows for name in names.split()}


def settings_of(config: object) -> dict[str, object]:
    left_out = machinery_of(type(config))  # and Tune passes its own things under names like __trial_info__
    return {name: value for name, value in vars(config).items() if name not in left_out and name[:2] != "__"}


def shift_clock(value: object, seconds: float, names: Iterable[str]) -> None:
    """Add to those of the named readings that one of RLlib's objects has."""
    for name in names if type(value).__module__.startswith(RLLIB) or is_a(value, "EnvRunner") else ():
        if type(reading := getattr(value, name, None)) is float:
            setattr(value, name, reading + seconds)


# Owners: the algorithm, its env runners and its learners.


def local_owners(algorithm: Algorithm) -> dict[str, Any]:
    """Return the owners in the algorithm's own process, by role."""
    owners = {"algorithm": algorithm}
    for role, group in _groups(algorithm).items():
        if role == "learner":
            owners[role] = group._learner
        else:
            owners[role] = (
                group.local_env_runner if hasattr(group, "local_env_runner") else group.local_worker()
            )
    return {role: owner for role, owner in owners.items() if owner is not None}


def remote_owners(algorithm: Algorithm) -> dict[tuple[str, int], Any]:
    """Return the healthy actors, by role and by their number from 0."""
    actors = {}
    for role, group in _groups(algorithm).items():
        manager = vars(group).get("_worker_manager") or vars(group).get("_WorkerSet__worker_manager")
        healthy = set(manager.healthy_actor_ids()) if manager else ()
        for number, (key, actor) in enumerate(sorted(manager.actors().items()) if manager else ()):
            actors |= {(role, number): actor} if key in healthy else {}
    return actors


def _groups(algorithm: Algorithm) -> dict[str, Any]:
    roles = {"learner_group": "learner", "env_runner_group": "runner", "workers": "runner"}
    roles |= {"eval_env_runner_group": "evaluator", "evaluation_workers": "evaluator"}
    return {role: group for name, role in roles.items() if (group := vars(algorithm).get(name)) is not None}


def inner_restore(algorithm: Algorithm) -> str:
    """Return the last method in which RLlib itself loads, before it calls `on_checkpoint_loaded`."""
    has_learners = vars(algorithm).get("learner_group") is not None
    if not has_learners:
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
    """Tell whether RLlib brings a learner's optimizers back exactly, as it does on the new stack alone."""
    return "config" in vars(learner) and shared.is_new_stack(vars(learner)["config"])


def weights_of(member: Any) -> list[Tensor]:
    """Return the torch tensors of a policy or a module that RLlib's checkpoints hold."""
    model, torch = member.model if is_a(member, "Policy") else member, sys.modules.get("torch")
    if not (torch and isinstance(model, torch.nn.Module)):
        return []
    return [value for value in model.state_dict(keep_vars=True).values() if torch.is_tensor(value)]


def is_checkpointed(owner: Any, member_id: str) -> bool:
    """Tell whether RLlib saves this member of the owner whose members it saves."""
    if not is_a(owner, "RolloutWorker") or not owner.config.checkpoint_trainable_policies_only:
        return True
    return owner.is_policy_to_train is None or bool(owner.is_policy_to_train(member_id))


def spec_of(member: Any) -> object:
    """Return what `add_member` builds the like of a policy or a module from."""
    if is_a(member, "Policy"):
        spaces = {"observation_space": member.observation_space, "action_space": member.action_space}
        return {"policy_cls": type(member), "config": dict(member.config), **spaces}
    from ray.rllib.core.rl_module import rl_module

    spec_class = vars(rl_module).get("RLModuleSpec") or rl_module.SingleAgentRLModuleSpec
    return spec_class.from_module(member.unwrapped())


def add_member(owner: Any, member_id: str, spec: Any, changed: Collection[str]) -> None:
    """Add a policy or a module to one owner. It takes the `changed` settings from that owner's config."""
    if is_a(owner, "RolloutWorker"):
        names = {name for key in changed for name in shared.spellings(key)}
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
    else:
        (owner if is_a(owner, "Learner") else owner.module).remove_module(member_id)


def advance_schedules(owner: Any, timestep: int) -> None:
    """Move an owner's schedules to a timestep, which RLlib does only after their next use."""
    if is_a(owner, "RolloutWorker"):
        owner.set_global_vars(owner.get_global_vars())
    for optimizer, schedule in vars(owner).get("_optimizer_lr_schedules", {}).items():
        if schedule.use_schedule and not vars(owner).get("_lr_schedulers"):
            owner._set_optimizer_lr(optimizer, schedule.update(timestep))
    if (schedules := vars(owner).get("entropy_coeff_schedulers_per_module")) is not None:
        for module_id in members_of(owner):
            schedules[module_id].update(timestep)


def steps_sampled(algorithm: Algorithm) -> int:
    if shared.is_new_stack(algorithm.config):
        return int(algorithm.metrics.peek(("env_runners", "num_env_steps_sampled_lifetime"), default=0))
    return int(algorithm._counters.get("num_env_steps_sampled", 0))


# Envs and episodes.


def envs_of(runner: Any) -> tuple[Env | None, list[Env]]:
    """Return a new-stack runner's vector env, and the single envs that any runner steps in its process."""
    if is_a(runner, "RolloutWorker"):
        envs = runner.async_env.get_sub_environments() if runner.async_env else []
        return None, [env for env in envs if not is_reference(type(env))]
    vector = vars(runner).get("env") if is_a(runner, "EnvRunner") else None
    return vector, list(getattr(getattr(vector, "unwrapped", None), "envs", []))


def layers_of(env: Env) -> list[Any]:
    """Return an env's wrappers, from the outside in, and then the env itself."""
    layers = [env]
    while True:
        inner = (getattr(layers[-1], "__dict__", {}).get(name) for name in ("env", "par_env", "aec_env"))
        layer = next((found for found in inner if hasattr(type(found), "step")), None)
        if layer is None or any(layer is outer for outer in layers):
            return layers
        layers.append(layer)


def set_first_seed(runner: EnvRunner, seed: int) -> None:
    """Change the seed with which a seeded new-stack runner resets its envs first."""
    if vars(runner).get("_seed") is not None:
        runner._seed = seed


def pending_outputs(runner: EnvRunner) -> list[object]:
    """Return what an old-stack sampler's last step has produced and its generator has yet to yield."""
    sampler = vars(runner).get("sampler")
    if sampler is None:
        return []
    if "_env_runner_obj" not in vars(sampler):
        raise ValueError("without connectors, the sampler keeps its episodes in a generator")
    variables = inspect.getgeneratorlocals(sampler._env_runner)
    outputs = variables.get("outputs", [])
    return list(
        outputs[next((n + 1 for n, output in enumerate(outputs) if output is variables.get("o")), 0) :]
    )


def set_pending_outputs(runner: EnvRunner, outputs: list[object]) -> None:
    def run(outputs: list[object]) -> Iterator[object]:  # with the variables of RLlib's own
        while True:
            for o in outputs:  # noqa: UP028
                yield o
            outputs = runner.sampler._env_runner_obj.step()

    if outputs:
        runner.sampler._env_runner = run(outputs)


# Replay buffers.


def buffers_of(algorithm: Algorithm) -> dict[str, ReplayBuffer]:
    return {name: value for name, value in vars(algorithm).items() if is_a(value, "ReplayBufferInterface")}


def is_experience(value: object) -> bool:
    return is_a(value, "SingleAgentEpisode", "MultiAgentEpisode", "SampleBatch", "MultiAgentBatch")


def version_of(item: Any) -> Hashable:
    """Return what changes whenever an episode in a buffer does. A batch never changes, and has None."""
    if is_a(item, "MultiAgentEpisode"):
        return item.id_, item.env_t_started, item.env_t, item.is_done
    return (item.id_, item.t_started, item.t, item.is_done) if is_a(item, "SingleAgentEpisode") else None


def may_grow(item: Any) -> bool:
    return version_of(item) is not None and not item.is_done


def is_segment_tree(value: object) -> bool:
    return is_a(value, "SegmentTree")


def split_tree(tree: Any) -> tuple[list[object], object, dict[str, object]]:
    """Return a segment tree's leaves, the value of an unused one, and its other attributes."""
    rest = {name: value for name, value in vars(tree).items() if name != "value"}
    return tree.value[tree.capacity :], tree.neutral_element, rest


def join_tree(cls: type, rest: Mapping[str, object], leaves: list[object]) -> object:
    tree: Any = object.__new__(cls)
    vars(tree).update(rest)
    levels = [leaves]
    while len(levels[-1]) > 1:
        levels.append(list(map(tree.operation, levels[-1][::2], levels[-1][1::2])))
    tree.value = [tree.neutral_element, *(value for level in reversed(levels) for value in level)]
    return tree


def pour(saved: Any, buffer: ReplayBuffer) -> None:
    """Add the items among a saved buffer's attributes to another buffer, the oldest first."""
    from ray.rllib.policy.sample_batch import MultiAgentBatch

    def oldest_first(holder: Any) -> list[Any]:
        return [*holder._storage[holder._next_idx :], *holder._storage[: holder._next_idx]]

    if "episodes" in vars(saved):
        episodes, room = [], buffer.capacity
        while saved.episodes and (room := room - saved.episodes[-1].env_steps()) >= 0:
            episodes.append(saved.episodes.pop())
        for episode in reversed(episodes or list(saved.episodes)[-1:]):
            buffer.add([episode])
    elif "replay_buffers" in vars(saved):
        for name, holder in saved.replay_buffers.items():
            for batch in oldest_first(holder):
                buffer.add(
                    batch if is_a(batch, "MultiAgentBatch") else MultiAgentBatch({name: batch}, batch.count)
                )
    else:
        for batch in oldest_first(saved):
            buffer.add(batch)
