"""How to draw configs as Tune does, and to build RLlib's envs, runners and models without a cluster."""

import contextlib
import copy
import os
from collections.abc import Iterator

import gymnasium
from ray.tune.impl import placeholder
from ray.tune.search import variant_generator

from tune_resume._common.containment import ignored
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig, EnvRunner
from tune_resume._rllib.internals import is_multi_agent, is_new_stack, overwrite

# In some releases a multi-agent run calls only the private ones.
FORWARD_METHODS = ("forward_exploration", "forward_inference", "_forward_exploration", "_forward_inference")
_LOCAL = {"num_gpus": 0, "num_gpus_per_env_runner": 0, "remote_worker_envs": False, "sample_async": False}
_FEW_STEPS = {"num_envs_per_env_runner": 1, "rollout_fragment_length": 2, "batch_mode": "truncate_episodes"}
_NO_SIDE_EFFECTS = {"render_env": False, "input": "sampler", "output": None, "log_level": None, "seed": None}


def variants(space: dict[str, object]) -> Iterator[dict[str, object]]:
    """Yield configs in which every option of every grid and choice occurs, without their whole product."""
    # Tune uses placeholders too, so that `sample_from` is called last, with all other values drawn.
    resolvers = placeholder.create_resolvers_map()
    for config in _covering(placeholder.inject_placeholders(space, resolvers)):
        placeholder.resolve_placeholders(config, resolvers)
        yield config


def _covering(space: dict[str, object]) -> Iterator[dict[str, object]]:
    """Yield the first option of every grid and choice, then the second, and so on. Options may nest."""
    _, domains, grids = variant_generator.parse_spec_vars(space)
    axes = [(path, list(axis.categories)) for path, axis in domains + grids if hasattr(axis, "categories")]
    if not axes:
        _, variant = next(variant_generator.generate_variants({"config": space}))
        yield variant["config"]
        return

    for turn in range(max(len(options) for _, options in axes)):
        narrowed = copy.deepcopy(space)
        for path, options in axes:
            if not options:
                raise ValueError(f"{'/'.join(map(str, path))} has no values to choose from")
            variant_generator.assign_value(narrowed, path, options[turn % len(options)])
        yield from _covering(narrowed)


def local_copy(config: AlgorithmConfig) -> AlgorithmConfig:
    """Return a copy for a few steps on the CPU, without output or callbacks, which may need a trial."""
    local = config.copy(copy_frozen=False)
    defaults = vars(type(config)())
    callbacks = {key: value for key, value in defaults.items() if key.startswith("callbacks_")}
    overwrite(local, _LOCAL | _FEW_STEPS | _NO_SIDE_EFFECTS | callbacks)
    return local


def make_env(cls: type[Algorithm], config: AlgorithmConfig) -> gymnasium.Env:
    """Call the config's env class or creator as an env runner would."""
    from ray.rllib.env.env_context import EnvContext

    context = EnvContext(copy.deepcopy(config.env_config), **_position(config))
    if callable(config.env):  # In some releases, RLlib's creator hides an old `gym` env behind a wrapper.
        return config.env(context)
    return cls._get_env_id_and_creator(config.env, config)[1](context)


def _position(config: AlgorithmConfig) -> dict[str, int]:
    """Return the place of the first runner that samples, as envs often pick their data by it."""
    return {"worker_index": min(1, config["num_workers"]), "num_workers": config["num_workers"]}


@contextlib.contextmanager
def env_runner(cls: type[Algorithm], config: AlgorithmConfig) -> Iterator[EnvRunner]:
    """Build an env runner, with its env, connectors and models, as a trial does. Clean up after it."""
    with contextlib.ExitStack() as stack:
        stack.callback(_undo_runners_changes, dict(os.environ))
        if is_new_stack(config):
            from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
            from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

            runner_class = MultiAgentEnvRunner if is_multi_agent(config) else SingleAgentEnvRunner
            runner = runner_class(config=config, **_position(config))
        else:
            from ray.rllib.evaluation.rollout_worker import RolloutWorker

            runner = RolloutWorker(
                env_creator=cls._get_env_id_and_creator(config.env, config)[1],
                default_policy_class=cls.get_default_policy_class(config),
                config=config,
                **_position(config),
            )
        stack.callback(runner.stop)
        yield runner


def _undo_runners_changes(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)
    # The new stack registers the env with gymnasium, where it would pass for one of the user's.
    for name in list(gymnasium.registry):
        if name.startswith("rllib-") and "-agent-env-" in name:
            del gymnasium.registry[name]


def model_builders() -> tuple[type, type]:
    """Return the classes whose `get_model_v2` and `build` make the models of the old and the new stack."""
    from ray.rllib.core.rl_module import rl_module
    from ray.rllib.models.catalog import ModelCatalog

    return ModelCatalog, getattr(rl_module, "RLModuleSpec", None) or rl_module.SingleAgentRLModuleSpec


def default_distribution_inputs(action_space: gymnasium.Space) -> int | None:
    """Return how many outputs RLlib's default action distribution needs, if that can be found out."""
    from ray.rllib.core.models.catalog import Catalog

    with ignored():  # Torch may be missing, or the space may have no default. This only adds to a message.
        distribution = Catalog._get_dist_cls_from_action_space(action_space, framework="torch")
        return int(distribution.required_input_dim(action_space))
    return None
