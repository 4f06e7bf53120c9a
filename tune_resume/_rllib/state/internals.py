"""Where RLlib keeps its state, and which of its attributes are machinery. Importing this loads no RLlib."""

import functools
import inspect
import traceback
from collections.abc import Iterable

RLLIB = "ray.rllib"
ALGORITHM = "ray.rllib.algorithms.algorithm:Algorithm"
OUR_ATTRIBUTE = "_tune_resume_trial"  # of an algorithm that a function has built
NEW_EPISODES = (
    "ray.rllib.env.single_agent_episode:SingleAgentEpisode.__init__",
    "ray.rllib.env.multi_agent_episode:MultiAgentEpisode.__init__",
)

# Classes whose instances hold nothing that training changes, or only what belongs to the cluster.
_MACHINERY = {"EnvRunnerGroup", "WorkerSet", "OfflineEvaluationRunnerGroup", "FaultTolerantActorManager"}
_MACHINERY |= {"PolicyMap", "StorageContext", "PlacementGroup", "Metric", "BackendExecutor", "IOContext"}

# Attributes that are not carried, by the class that has them: caches, requests in flight, and addresses.
_LEFT_OUT = {
    "Algorithm": "remote_requests_in_flight _aggregator_actor_to_learner train_exec_impl "
    "train stop save_checkpoint load_checkpoint restore_from_path __setstate__ _env_runner_state_server "
    + OUR_ATTRIBUTE,
    "AlgorithmConfig": "_per_module_overrides _is_frozen",
    "LearnerGroup": "_workers _in_queue _inflight_request_tags",
    "Learner": "_node _placement_group iterator",
    "OfflineData": "data data_is_mapped batch_iterators returned_streaming_split learner_handles "
    "locality_hints filesystem_object",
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
    "DistributedDataParallel": "logger reducer _has_rebuilt_buckets _lazy_init_ran",
    "Optimizer": "step",  # a scheduler's wrapper around the method
    "SyncVectorEnv": "env_fns",
    "AsyncVectorEnv": "env_fns parent_pipes processes error_queue",
    "SyncVectorMultiAgentEnv": "env_fns",
}

# The attributes that belong to the episodes in flight: an env runner's, and those of a policy's connectors.
IN_FLIGHT = frozenset(
    "_episodes _ongoing_episodes _ongoing_episodes_for_metrics _cached_to_module _shared_data "  # noqa: SIM905
    "_needs_initial_reset sampler input_reader async_env".split()
)
IN_FLIGHT_IN_CONNECTORS = frozenset({"agent_collectors", "_states"})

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


@functools.cache
def _names_in(cls: type) -> set[str]:
    """Return the names of a class and its bases, as far as they are Ray's, gymnasium's or torch's."""
    return {
        base.__name__ for base in cls.__mro__ if base.__module__.startswith(("ray.", "gymnasium.", "torch."))
    }


def is_a(value: object, *class_names: str) -> bool:
    """Tell whether a value is of one of these classes of Ray's, whichever module this release has it in."""
    return not _names_in(type(value)).isdisjoint(class_names)  # type: ignore[arg-type]


def is_machinery(cls: type) -> bool:
    return not _MACHINERY.isdisjoint(_names_in(cls))


@functools.cache
def machinery_of(cls: type) -> frozenset[str]:
    """Return the attributes of a class's instances that are not carried."""
    names = {name for base in _names_in(cls) for name in _LEFT_OUT.get(base, "").split()}
    if "Trainable" in _names_in(cls):  # Tune restores its own
        from ray.tune import Trainable

        names |= {name for name in inspect.unwrap(Trainable.__init__).__code__.co_names if name[0] == "_"}
    return frozenset(names)


def folder_being_opened() -> object:
    """Return the folder from which `Algorithm.from_checkpoint` takes this thread's config, or None."""
    for frame, _ in traceback.walk_stack(None):
        module = frame.f_globals.get("__name__")
        if frame.f_code.co_name == "from_checkpoint" and ALGORITHM.startswith(f"{module}:"):
            has_other_config = "config" in frame.f_locals.get("kwargs", {})
            return None if has_other_config else frame.f_locals["checkpoint_info"].get("checkpoint_dir")
    return None


def is_config(value: object) -> bool:
    return is_a(value, "AlgorithmConfig")


def is_description(name: str) -> bool:
    """Tell whether an env's attribute is one of those that only describe it."""
    return name.endswith(("_space", "_spaces")) or name in ("spec", "_cached_spec")


def derived_from(settings: set[str]) -> set[str]:
    """Return the attributes that begin anew when these settings have changed."""
    derived: set[str] = set()
    for keys, names in _DERIVED.items():
        if settings.intersection(keys.split()):
            derived.update(names.split())
    return derived


def settings_of(config: object) -> dict[str, object]:
    """Return a config's settings by name."""
    left_out = machinery_of(type(config))  # type: ignore[arg-type]
    # Tune passes its own things under names like __trial_info__.
    return {name: value for name, value in vars(config).items() if name not in left_out and name[:2] != "__"}


def shift_clock(value: object, seconds: float, names: Iterable[str]) -> None:
    """Add seconds to the named readings of a clock, if the value is one of RLlib's objects and has them."""
    if not (type(value).__module__.startswith(RLLIB) or is_a(value, "EnvRunner")):
        return
    for name in names:
        reading = getattr(value, name, None)
        if type(reading) is float:
            setattr(value, name, reading + seconds)
