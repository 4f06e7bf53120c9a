"""Which settings a release of RLlib reads, and which of them a checkpoint decides."""

import contextlib
import dataclasses

from tune_resume._rllib.hints import Algorithm, AlgorithmConfig, RolloutWorker, StateDict
from tune_resume._rllib.internals import build_config, is_new_stack, spellings

# This method replaces a policy's whole config with the checkpoint's. The new stack restores no config.
SET_POLICY_STATE = "ray.rllib.policy.policy:Policy.set_state"
UPDATE_CONFIG = "ray.rllib.algorithms.algorithm_config:AlgorithmConfig.update_from_dict"

_OPTIMIZER = "the optimizer is restored from the checkpoint with its settings"
_NETWORK = "the checkpoint's weights fit only the network that it was trained with"
_STATE = "RLlib restores it from the checkpoint"
_NOT_WHOLE = "RLlib restores it from the checkpoint, and only a torch trial's whole state can overrule that"

# The settings that cannot change at a resume, by the reason.
_FIXED = {
    _OPTIMIZER: "optimizer adam_epsilon opt_type decay momentum separate_vf_optimizer",
    _NETWORK: "framework observation_space action_space policies multiagent rl_module_spec hiddens dueling "
    "num_atoms noisy twin_q q_model_config policy_model_config enable_rl_module_and_learner "
    "enable_env_runner_and_connector_v2 enable_rl_module_api enable_learner_api enable_new_api_stack "
    "enable_connectors disable_preprocessor_api disable_action_flattening preprocessor_pref",
    _STATE: "policies_to_train observation_filter initial_alpha create_local_env_runner "
    "env_to_module_connector module_to_env_connector",
}
_FIXED_ON_OLD_STACK = {
    _OPTIMIZER: "epsilon",
    _STATE: "policy_mapping_fn clip_rewards clip_actions normalize_actions",
}
_RATES = "lr actor_lr critic_lr alpha_lr lr_vf optimization"


def known_keys(algorithm_class: type[Algorithm]) -> tuple[set[str], set[str]]:
    """Return the keys that this release reads, and the retired ones, which it keeps with the value -1."""
    defaults = build_config(algorithm_class, {}).to_dict()
    retired = {key for key, value in defaults.items() if type(value) is int and value == -1}
    retired.discard("simple_optimizer")  # Here -1 means automatic.
    return set(defaults) - retired, retired


def attribute(config: AlgorithmConfig, key: str) -> str:
    """Return the attribute that `update_from_dict` sets for `key`."""
    return str(config._translate_special_keys(key, warn_deprecated=False))


def has_learner_batch(config: AlgorithmConfig) -> bool:
    """Tell whether `train_batch_size_per_learner` is set, and not derived from `train_batch_size`."""
    return bool(vars(config).get("_train_batch_size_per_learner"))


def has_gpu_learners(config: AlgorithmConfig) -> bool:
    """Tell whether the config trains with `Learner`s on GPUs, as older releases can without the new stack."""
    flags = ("enable_rl_module_and_learner", "_enable_new_api_stack", "_enable_learner_api")
    uses_learners = any(vars(config).get(flag) is True for flag in flags)
    return uses_learners and any(vars(config).get(name) for name in spellings("num_gpus_per_learner"))


def specs_of_added_policies(worker: RolloutWorker, state: StateDict) -> list[StateDict]:
    """Return the specs, each with a "config", of the policies that only a worker's saved state has."""
    saved = state.get("policy_states", {})
    specs = (saved[name].get("policy_spec") for name in saved if name not in worker.policy_map)
    return [spec for spec in specs if isinstance(spec, dict) and spec.get("config")]


def why_fixed(config: AlgorithmConfig, is_whole: bool, key: str, subkey: str | None = None) -> str | None:
    """Return why a checkpoint would undo, or not survive, a change of `key` or of `subkey` in it.

    `is_whole` says whether the checkpoint carries the whole state.
    """
    name = spellings(key)[0]
    if subkey is None:
        fixed = list(_FIXED.items())
        rates = _RATES
        if not is_new_stack(config):
            fixed += _FIXED_ON_OLD_STACK.items()
            rates += " kl_coeff"
        if not (is_whole and config.framework_str == "torch"):
            fixed.append((_NOT_WHOLE, rates))
        return next((reason for reason, names in fixed if name in names.split()), None)

    if name in ("model", "model_config") and subkey in _network_keys():
        return _NETWORK
    if name == "exploration_config" and subkey == "type":
        return _STATE
    buffer_is_stored = getattr(config, "store_buffer_in_checkpoints", False) and not is_new_stack(config)
    if name == "replay_buffer_config" and buffer_is_stored and subkey in ("type", "capacity", "storage_unit"):
        return _STATE
    return None


def _network_keys() -> set[str]:
    """Return RLlib's own model options. Those of a user's model, such as a moved path, may well change."""
    from ray.rllib.models.catalog import MODEL_DEFAULTS

    keys = set(MODEL_DEFAULTS)
    with contextlib.suppress(ImportError):
        from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

        keys |= {field.name for field in dataclasses.fields(DefaultModelConfig)}
    return keys - {"custom_model_config"}
