"""Build RLlib's parts in this process, without a cluster, and watch what its models are given."""

from __future__ import annotations

import contextlib
import copy
import inspect
import os
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import Any
from unittest import mock

import numpy as np
import ray
from ray.tune.impl import placeholder
from ray.tune.search import variant_generator

from tune_resume._rllib.overrides.internals import is_new_stack, spellings

_LOCAL = {
    "num_gpus": 0,
    "num_gpus_per_env_runner": 0,
    "num_envs_per_env_runner": 1,
    "remote_worker_envs": False,
    "rollout_fragment_length": 2,
    "batch_mode": "truncate_episodes",
    "sample_async": False,
    "render_env": False,
    "input": "sampler",
    "output": None,
    "log_level": None,
    "seed": None,
}


class NeedsCluster(BaseException):
    """Something called Ray's API. Not an `Exception`, so that neither RLlib nor an env swallows it."""


def variants(space: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Configs in which every option of every grid and choice occurs, without their whole product."""
    # As in Tune, which this way calls `sample_from` last, with all other values drawn.
    resolvers = placeholder.create_resolvers_map()
    for config in _covering(placeholder.inject_placeholders(space, resolvers)):
        placeholder.resolve_placeholders(config, resolvers)
        yield config


def _covering(space: dict[str, Any]) -> Iterator[dict[str, Any]]:
    _, domains, grids = variant_generator.parse_spec_vars(space)
    axes = [(path, list(axis.categories)) for path, axis in (*domains, *grids) if hasattr(axis, "categories")]
    if not axes:
        yield next(variant_generator.generate_variants({"config": space}))[1]["config"]
    for turn in range(max((len(options) for _, options in axes), default=0)):
        narrowed = copy.deepcopy(space)
        for path, options in axes:
            if not options:
                raise ValueError(f"{'/'.join(map(str, path))} has no values to choose from")
            variant_generator.assign_value(narrowed, path, options[turn % len(options)])
        yield from _covering(narrowed)


@contextlib.contextmanager
def leaving_no_trace() -> Iterator[None]:
    """Start no cluster, and leave the random numbers of a seeded launch script as they were."""
    torch = sys.modules.get("torch")
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch:
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        if not ray.is_initialized():  # Most of Ray's functions call `ray.init` by themselves.
            stack.enter_context(mock.patch.object(ray, "init", side_effect=NeedsCluster))
            stack.enter_context(mock.patch.object(ray, "get_gpu_ids", list))
        yield


def made_local(config: Any) -> Any:
    """A copy for a few steps on the CPU. It writes nothing and runs no callback, which may need a trial."""
    local = config.copy(copy_frozen=False)
    default = type(config)()
    callbacks = {key: value for key, value in vars(default).items() if key.startswith("callbacks_")}
    for key, value in {**_LOCAL, **callbacks}.items():
        for name in vars(local).keys() & spellings(key):
            setattr(local, name, value)
    return local


def samples_from_env(config: Any) -> bool:
    return config.env is not None and config.input_ == "sampler"


def has_own_runner(config: Any) -> bool:
    return getattr(config, "env_runner_cls", None) is not None


def make_env(algorithm_class: Any, config: Any) -> Any:
    from ray.rllib.env.env_context import EnvContext

    context = EnvContext(copy.deepcopy(config.env_config), **_position(config))
    # RLlib's creator for classes would hide an old `gym` env behind a wrapper, in some releases.
    return (config.env if callable(config.env) else _creator(algorithm_class, config))(context)


def _creator(algorithm_class: Any, config: Any) -> Any:
    return algorithm_class._get_env_id_and_creator(config.env, config)[1]


def _position(config: Any) -> dict[str, int]:
    """That of the first runner that samples, as envs often pick their data by it."""
    return {"worker_index": min(1, config["num_workers"]), "num_workers": config["num_workers"]}


@contextlib.contextmanager
def env_runner(algorithm_class: Any, config: Any) -> Iterator[Callable[[], object]]:
    """Build the env, connectors and models as a trial does. Yields a function that takes a few steps."""
    import gymnasium

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ))
        stack.callback(_forget_rllibs_envs, gymnasium.registry)
        if is_new_stack(config):
            from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
            from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

            multi_agent = (
                config.is_multi_agent() if callable(config.is_multi_agent) else config.is_multi_agent
            )
            runner_class = MultiAgentEnvRunner if multi_agent else SingleAgentEnvRunner
            runner = runner_class(config=config, **_position(config))
        else:
            from ray.rllib.evaluation.rollout_worker import RolloutWorker

            runner = RolloutWorker(
                env_creator=_creator(algorithm_class, config),
                default_policy_class=algorithm_class.get_default_policy_class(config),
                config=config,
                **_position(config),
            )
        stack.callback(runner.stop)
        yield runner.sample


def _forget_rllibs_envs(registry: dict[str, Any]) -> None:
    """The new stack registers the env with gymnasium, where it would pass for one of the user's."""
    for name in [name for name in registry if name.startswith("rllib-") and "-agent-env-" in name]:
        del registry[name]


@dataclass
class Model:
    """What is known so far of a model that RLlib builds."""

    name: str
    argument: str  # What its forward pass calls its input.
    observation_space: Any
    action_space: Any
    outputs_needed: int | None = None
    given: dict[str, Any] | None = None  # The inputs of its last forward pass.
    returned: Any = None
    busy: bool = True  # Being built or run, so that an exception is its own.


@contextlib.contextmanager
def watching_models() -> Iterator[list[Model]]:
    """Collect the outermost models and modules that are built meanwhile."""
    from ray.rllib.core.rl_module import rl_module
    from ray.rllib.models.catalog import ModelCatalog

    models: list[Model] = []
    spec_class = getattr(rl_module, "RLModuleSpec", None) or rl_module.SingleAgentRLModuleSpec
    with (
        mock.patch.object(
            ModelCatalog, "get_model_v2", staticmethod(_model_v2_builder(ModelCatalog, models))
        ),
        mock.patch.object(spec_class, "build", _module_builder(spec_class.build, models)),
    ):
        yield models


def _model_v2_builder(catalog: Any, models: list[Model]) -> Callable[..., Any]:
    original = catalog.get_model_v2

    def build(*args: Any, **kwargs: Any) -> Any:
        if any(model.busy for model in models):
            return original(*args, **kwargs)
        asked = inspect.signature(original).bind(*args, **kwargs).arguments
        name = _name(asked["model_config"].get("custom_model") or "(RLlib's default)")
        seen = Model(name, "input_dict", asked["obs_space"], asked["action_space"], asked["num_outputs"])
        models.append(seen)
        built = original(*args, **kwargs)
        seen.busy = False
        if hasattr(built, "forward"):
            _watch(built, "forward", seen, ("obs", "obs_flat"), lambda result: result[0])
        return built

    return build


def _module_builder(original: Callable[..., Any], models: list[Model]) -> Callable[..., Any]:
    def build(spec: Any) -> Any:
        if any(model.busy for model in models):
            return original(spec)
        seen = Model(_name(spec.module_class), "batch", spec.observation_space, spec.action_space)
        seen.outputs_needed = _default_distribution_inputs(spec.action_space)
        models.append(seen)
        built = original(spec)
        with contextlib.suppress(NotImplementedError, AttributeError):
            distribution = built.get_exploration_action_dist_cls()
            seen.outputs_needed = None  # Stays unknown if the user's own distribution does not tell.
            seen.outputs_needed = distribution.required_input_dim(spec.action_space)
        seen.busy = False
        # In some releases a multi-agent run calls only the private ones.
        for method in (
            "forward_exploration",
            "forward_inference",
            "_forward_exploration",
            "_forward_inference",
        ):
            _watch(built, method, seen, ("obs",), lambda result: result["action_dist_inputs"])
        return built

    return build


def _default_distribution_inputs(action_space: Any) -> int | None:
    from ray.rllib.core.models.catalog import Catalog

    try:
        distribution = Catalog._get_dist_cls_from_action_space(action_space, framework="torch")
        return int(distribution.required_input_dim(action_space))
    except Exception:  # No torch, or a space without a default distribution. This only adds to a message.
        return None


def _watch(
    built: Any, method: str, seen: Model, keys: tuple[str, ...], outputs: Callable[[Any], Any]
) -> None:
    original = getattr(built, method)

    @wraps(original)
    def forward(batch: Any, *args: Any, **kwargs: Any) -> Any:
        seen.given = {key: batch[key] for key in keys if key in batch}
        was_busy, seen.busy = seen.busy, True
        result = original(batch, *args, **kwargs)
        seen.busy = was_busy
        with contextlib.suppress(LookupError, TypeError):  # It returns actions, or RLlib will object.
            seen.returned = outputs(result)
        return result

    setattr(built, method, forward)


def _name(model: Any) -> str:
    return str(getattr(model, "__name__", model))
