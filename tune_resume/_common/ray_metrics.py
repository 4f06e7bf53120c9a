"""The paths at which Ray itself puts times, facts of the process and bookkeeping into a result.

Nothing is told by its name: a user's `survival_time` is no clock. A path that is missing here shows up as a
difference, which is the failure that someone notices. `*` stands for a module's id, and `/**` for a subtree.
"""

import re


def _under(parents: list[str], names: list[str]) -> list[str]:
    return [f"{parent}/{name}" for parent in parents for name in names]


def _any_of(paths: list[str]) -> re.Pattern[str]:
    patterns = (re.escape(path).replace(r"/\*\*", "(?:/.*)?").replace(r"\*", "[^/]+") for path in paths)
    return re.compile("|".join(patterns))


COUNTERS = (  # what Tune counts for every trial, and stopping rules usually name
    "training_iteration",
    "time_total_s",
    "timesteps_total",
    "episodes_total",
    "time_since_restore",
    "iterations_since_restore",
)
_GPU_IDS = range(32)
_TUNE = [
    "checkpoint_dir_name",
    "config/**",
    "date",
    "done",
    "experiment_id",
    "experiment_tag",
    "hostname",
    "iterations_since_restore",
    "node_ip",
    "perf/cpu_util_percent",
    "perf/ram_util_percent",
    *(f"perf/gpu_util_percent{gpu}" for gpu in _GPU_IDS),
    *(f"perf/vram_util_percent{gpu}" for gpu in _GPU_IDS),
    "pid",
    "should_checkpoint",
    "time_since_restore",
    "time_this_iter_s",
    "time_total_s",
    "timestamp",
    "timesteps_since_restore",
    "training_iteration",
    "trial_id",
]
_TRAIN = ["_hostname", "_node_ip", "_pid", "_time_total_s", "checkpoint_path"]

# A throughput is a number in some releases, and a dict of numbers in others.
_ALGORITHM = [
    "aggregator_actors/num_env_steps_aggregated_lifetime_throughput/**",
    "env_runner_group/actor_manager_num_outstanding_async_reqs",
    "fault_tolerance/**",
    "learner_group/actor_manager_num_outstanding_async_reqs",
    "num_env_steps_sampled_lifetime_throughput/**",
    "timers/**",
]
_WORKER_HEALTH = [
    "actor_manager_num_outstanding_async_reqs",
    "num_env_runners_dropped_lifetime",
    "num_healthy_workers",
    "num_in_flight_async_reqs",
    "num_remote_worker_restarts",
]
_CONNECTOR_PIPELINE = ["connector_pipeline_timer", "timers/**"]
_ENV_RUNNER = [
    "env_reset_timer",
    "env_runner_state_server_pull",
    "env_step_timer",
    "episode_duration_sec_mean",
    "num_env_steps_sampled_lifetime_throughput/**",
    "num_env_steps_sampled_per_second",
    "rlmodule_inference_timer",
    "sample",
    "time_between_sampling",
    *_CONNECTOR_PIPELINE,
    *_under(["env_to_module_connector", "module_to_env_connector"], _CONNECTOR_PIPELINE),
]
_OFFLINE_RUNNER = [
    "*/num_module_steps_sampled_lifetime_throughput/**",
    "__all_modules__/num_env_steps_sampled_lifetime_throughput/**",
    "offline_sampling_timer",
]
_ALL_MODULES = [
    "episodes_to_batch_timer",
    "gpu_loader_load_to_gpu_timer",
    "gpu_loader_queue_wait_timer",
    "learner_connector_timer",
    "learner_thread_in_queue_wait_timer",
    "learner_thread_update_timer",
    "num_env_steps_trained_lifetime_throughput/**",
    "num_env_steps_trained_throughput/**",
    "num_module_steps_trained_throughput/**",
    "ray_get_episodes_timer",
    *_under(["learner_connector"], _CONNECTOR_PIPELINE),
]
_OLD_STACK_SAMPLER = ["connector_metrics/**", "sampler_perf/**"]
_OLD_STACK = [
    "info/learner/*/allreduce_latency",
    "info/learner/*/learner_stats/allreduce_latency",
    "info/timing_breakdown/**",
    "num_agent_steps_sampled_throughput_per_sec",
    "num_agent_steps_trained_throughput_per_sec",
    "num_env_steps_sampled_throughput_per_sec",
    "num_env_steps_trained_throughput_per_sec",
]
_SAMPLING = [  # in training and in evaluation alike
    *_WORKER_HEALTH,
    *_under(["env_runners"], _ENV_RUNNER),
    "env_runner_results/episode_duration_sec_mean",
    *_OLD_STACK_SAMPLER,
    *_under(["env_runners", "env_runner_results", "sampler_results"], _OLD_STACK_SAMPLER),
]
_EVALUATION = [
    "num_healthy_offline_eval_runners",
    "num_remote_offline_eval_runners_restarts",
    "offline_runners_actor_manager_num_outstanding_async_reqs",
    *_under(["offline_eval_runners"], _OFFLINE_RUNNER),
    *_SAMPLING,
]
_RLLIB = [
    *_ALGORITHM,
    *_SAMPLING,
    *_under(["evaluation", "evaluation_results"], _EVALUATION),  # Ray 2.20 reports it under both
    *_under(["learners/__all_modules__", "aggregator_actors/__all_modules__"], _ALL_MODULES),
    "learners/*/num_module_steps_trained_lifetime_throughput/**",
    *_OLD_STACK,
]

_IN_ANY_RESULT = _any_of(_TUNE + _TRAIN)
_IN_RLLIB_RESULT = _any_of(_TUNE + _RLLIB)


def is_incidental(path: str, rllib: bool) -> bool:
    """Tell whether Ray fills this path of a result with a value that says nothing about the training."""
    paths = _IN_RLLIB_RESULT if rllib else _IN_ANY_RESULT
    return paths.fullmatch(path) is not None
