"""What several features need to know of RLlib's inside, on either API stack. Importing this loads no Ray."""

import copy
from collections.abc import Callable, Mapping
from pathlib import Path

from tune_resume._rllib.hints import Algorithm, AlgorithmConfig, EnvRunner, EnvRunnerGroup

SET_WORKER_STATE = "ray.rllib.evaluation.rollout_worker:RolloutWorker.set_state"
PIPELINES = ("env_to_module_connector", "module_to_env_connector")

# One setting under the names that releases, `to_dict()` and the builder methods give it.
_SYNONYMS = (
    ("num_env_runners", "num_rollout_workers", "num_workers"),
    ("num_envs_per_env_runner", "num_envs_per_worker"),
    ("num_cpus_per_env_runner", "num_cpus_per_worker"),
    ("num_gpus_per_env_runner", "num_gpus_per_worker"),
    ("custom_resources_per_env_runner", "custom_resources_per_worker"),
    ("num_cpus_for_main_process", "num_cpus_for_local_worker", "num_cpus_for_driver"),
    ("num_learners", "num_learner_workers"),
    ("num_cpus_per_learner", "num_cpus_per_learner_worker"),
    ("num_gpus_per_learner", "num_gpus_per_learner_worker"),
    ("evaluation_num_env_runners", "evaluation_num_workers"),
    ("ignore_env_runner_failures", "ignore_worker_failures"),
    ("restart_failed_env_runners", "recreate_failed_env_runners", "recreate_failed_workers"),
    ("max_num_env_runner_restarts", "max_num_worker_restarts"),
    ("delay_between_env_runner_restarts_s", "delay_between_worker_restarts_s"),
    ("num_epochs", "num_sgd_iter"),
    ("minibatch_size", "sgd_minibatch_size"),
    ("callbacks", "callbacks_class"),
    ("create_env_on_driver", "create_env_on_local_worker"),
    ("custom_eval_function", "custom_evaluation_function"),
    ("framework", "framework_str"),
    ("input", "input_"),
    ("lambda", "lambda_"),
)


def spellings(key: str) -> tuple[str, ...]:
    """Return all names of a setting, today's first. A property like `model_config` stores `_model_config`."""
    bare = key.removeprefix("_")
    return next((group for group in _SYNONYMS if key in group), (bare, f"_{bare}"))


def overwrite(config: AlgorithmConfig, settings: Mapping[str, object]) -> None:
    """Set those of `settings` that this release has, under whichever name it keeps them."""
    for key, value in settings.items():
        for name in vars(config).keys() & spellings(key):
            vars(config)[name] = value


def build_config(algorithm_class: type[Algorithm], settings: Mapping[str, object]) -> AlgorithmConfig:
    """Return the `AlgorithmConfig` that a trial makes of its config."""
    from ray.rllib.algorithms import AlgorithmConfig

    config = algorithm_class.get_default_config()
    if isinstance(config, dict):
        config = AlgorithmConfig.from_dict(config)
    if config.algo_class is None:
        config.algo_class = algorithm_class
    return config.update_from_dict(copy.deepcopy(dict(settings)))  # It writes into what it is given.


def class_of(config: AlgorithmConfig) -> type[Algorithm] | None:
    """Return the class that a config builds, which it may know only by its registered name."""
    from ray.tune.registry import get_trainable_cls

    cls = config.algo_class
    return get_trainable_cls(cls) if isinstance(cls, str) else cls  # type: ignore[no-any-return]


def build(config: AlgorithmConfig) -> Algorithm:
    """Build the algorithm as its user would."""
    return config.build_algo() if hasattr(config, "build_algo") else config.build()


def is_new_stack(config: AlgorithmConfig) -> bool:
    """Tell whether the config samples with the env runners and connectors of the new API stack."""
    return bool(vars(config).get("enable_env_runner_and_connector_v2"))


def is_multi_agent(config: AlgorithmConfig) -> bool:
    """Tell whether the config is multi-agent, which older releases answer through a method."""
    return bool(config.is_multi_agent() if callable(config.is_multi_agent) else config.is_multi_agent)


def runner_groups(algorithm: Algorithm) -> list[EnvRunnerGroup]:
    """Return the groups of env runners that exist: first for training, then for evaluation."""
    names = ("env_runner_group", "eval_env_runner_group", "workers", "evaluation_workers")
    return [group for name in names if (group := vars(algorithm).get(name)) is not None]


def on_every_runner(algorithm: Algorithm, function: Callable[[EnvRunner], object]) -> None:
    """Call `function` with each env runner. Unlike RLlib's own syncing, this waits for all of them."""
    for group in runner_groups(algorithm):
        for_each = getattr(group, "foreach_env_runner", None) or group.foreach_worker
        for_each(function)


def relink_filters(runner: EnvRunner) -> None:
    """Make an old-stack runner sync the filters that a restore gave its policies, not the replaced ones."""
    from ray.rllib.connectors.util import maybe_get_filters_for_syncing

    if getattr(runner.config, "enable_connectors", True):
        for name in list(runner.policy_map.keys()):
            maybe_get_filters_for_syncing(runner, name)


def has_modules(checkpoint: Path) -> bool:
    """Tell whether the new API stack wrote the checkpoint."""
    return (checkpoint / "learner_group").is_dir()


def pipeline_folder(checkpoint: Path, name: str) -> Path:
    """Return where a checkpoint has one of `PIPELINES`. Without a local env runner, that is at its top."""
    runner = checkpoint / "env_runner"
    return runner / name if runner.is_dir() else checkpoint / name
