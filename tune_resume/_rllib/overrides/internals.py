"""What RLlib calls its settings, and which of them a checkpoint decides."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

from tune_resume._rllib.metrics.internals import Target

# Both replace a policy's whole config with the one in the checkpoint. The new stack restores no config.
SET_POLICY_STATE = Target("ray.rllib.policy.policy", "Policy.set_state")
SET_WORKER_STATE = Target("ray.rllib.evaluation.rollout_worker", "RolloutWorker.set_state")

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

_OPTIMIZER = "the optimizer is restored from the checkpoint with its settings"
_NETWORK = "the checkpoint's weights fit only the network that it was trained with"
_STATE = "RLlib restores it from the checkpoint"


def _because(reason: str, keys: str) -> dict[str, str]:
    return dict.fromkeys(keys.split(), reason)


_FIXED = {
    **_because(_OPTIMIZER, "lr actor_lr critic_lr alpha_lr lr_vf optimizer optimization adam_epsilon"),
    **_because(_OPTIMIZER, "opt_type decay momentum separate_vf_optimizer"),
    **_because(_NETWORK, "framework observation_space action_space policies multiagent rl_module_spec"),
    **_because(_NETWORK, "hiddens dueling num_atoms noisy twin_q q_model_config policy_model_config"),
    **_because(_NETWORK, "enable_rl_module_and_learner enable_env_runner_and_connector_v2"),
    **_because(_NETWORK, "enable_rl_module_api enable_learner_api enable_new_api_stack enable_connectors"),
    **_because(_NETWORK, "disable_preprocessor_api disable_action_flattening preprocessor_pref"),
    **_because(_STATE, "policies_to_train observation_filter initial_alpha create_local_env_runner"),
    **_because(_STATE, "env_to_module_connector module_to_env_connector"),
}
_FIXED_ON_OLD_STACK = {
    **_because(_OPTIMIZER, "epsilon"),
    **_because(_STATE, "kl_coeff policy_mapping_fn clip_rewards clip_actions normalize_actions"),
}


def spellings(key: str) -> tuple[str, ...]:
    """All names of a setting, today's first. A property such as `model_config` stores `_model_config`."""
    bare = key.removeprefix("_")
    return next((group for group in _SYNONYMS if key in group), (bare, f"_{bare}"))


def build_config(algorithm_class: Any, settings: Mapping[str, Any]) -> Any:
    """The `AlgorithmConfig` that a trial makes of its config."""
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

    config = algorithm_class.get_default_config()
    if isinstance(config, dict):
        config = AlgorithmConfig.from_dict(config)
    if config.algo_class is None:
        config.algo_class = algorithm_class
    return config.update_from_dict(copy.deepcopy(dict(settings)))  # It writes into what it is given.


def known_keys(algorithm_class: Any) -> tuple[set[str], set[str]]:
    """The keys that this release reads, and the retired ones, which it keeps with -1 as their value."""
    defaults = build_config(algorithm_class, {}).to_dict()
    retired = {key for key, value in defaults.items() if type(value) is int and value == -1}
    retired.discard("simple_optimizer")  # Here -1 means automatic.
    return set(defaults) - retired, retired


def attribute(config: Any, key: str) -> str:
    """The attribute that `update_from_dict` sets for `key`."""
    return str(config._translate_special_keys(key, warn_deprecated=False))


def is_new_stack(config: Any) -> bool:
    return bool(vars(config).get("enable_env_runner_and_connector_v2"))


def uses_learners(config: Any) -> bool:
    flags = ("enable_rl_module_and_learner", "_enable_new_api_stack", "_enable_learner_api")
    return any(vars(config).get(flag) is True for flag in flags)


def why_fixed(config: Any, key: str, subkey: str | None = None) -> str | None:
    """Why a checkpoint would undo, or not survive, a change of `key` or of `subkey` in it."""
    name = spellings(key)[0]
    if subkey is None:
        return _FIXED.get(name) or (None if is_new_stack(config) else _FIXED_ON_OLD_STACK.get(name))
    if name in ("model", "model_config") and subkey in _network_keys():
        return _NETWORK
    if name == "exploration_config" and subkey == "type":
        return _STATE
    buffer_is_stored = getattr(config, "store_buffer_in_checkpoints", False) and not is_new_stack(config)
    if name == "replay_buffer_config" and buffer_is_stored and subkey in ("type", "capacity", "storage_unit"):
        return _STATE
    return None


def _network_keys() -> set[str]:
    """RLlib's own. What the user's model makes of its options, such as a moved path, we cannot know."""
    from ray.rllib.models.catalog import MODEL_DEFAULTS

    keys = set(MODEL_DEFAULTS)
    try:
        from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    except ImportError:
        pass
    else:
        keys |= {field.name for field in dataclasses.fields(DefaultModelConfig)}
    return keys - {"custom_model_config"}
