"""The layout of RLlib's checkpoints, and how to build things from one, on either API stack."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

# What keeps an algorithm in one process and off GPUs, under each name that a release has used.
IN_THIS_PROCESS = {
    "num_env_runners": 0,
    "num_rollout_workers": 0,
    "evaluation_num_env_runners": 0,
    "evaluation_num_workers": 0,
    "evaluation_parallel_to_training": False,
    "num_offline_eval_runners": 0,
    "num_learners": 0,
    "num_learner_workers": 0,
    "num_aggregator_actors_per_learner": 0,
    "num_aggregation_workers": 0,
    "num_gpus": 0,
    "num_gpus_per_env_runner": 0,
    "num_gpus_per_worker": 0,
    "num_gpus_per_learner": 0,
    "num_gpus_per_learner_worker": 0,
    "num_gpus_per_offline_eval_runner": 0,
    "create_local_env_runner": True,
}
CONNECTORS = ("env_to_module_connector", "module_to_env_connector")
CONSTRUCTOR = "class_and_ctor_args.pkl"
OWN_ENV = -1  # an id that none of the envs in a checkpoint's connectors has


def has_modules(checkpoint: Path) -> bool:
    """Whether the new API stack wrote the checkpoint."""
    return (checkpoint / "learner_group").is_dir()


def policy_folders(checkpoint: Path) -> dict[str, Path]:
    parent = checkpoint / ("learner_group/learner/rl_module" if has_modules(checkpoint) else "policies")
    return {folder.name: folder for folder in sorted(parent.glob("*")) if folder.is_dir()}


def connector_folder(checkpoint: Path, name: str) -> Path:
    # Without a local env runner, the algorithm holds the pipelines itself.
    return checkpoint / "env_runner" / name if (checkpoint / "env_runner").is_dir() else checkpoint / name


def is_missing_name(error: Exception) -> bool:
    """Ray and pickle report an unknown env, model or class through general exception types."""
    from ray.rllib.utils.error import EnvError

    phrases = ("Registry value for", "Can't get attribute")
    return isinstance(error, EnvError) or any(phrase in str(error) for phrase in phrases)


def _unpickle(file: Path) -> Any:
    with file.open("rb") as stream:
        return pickle.load(stream)


def read_algorithm(checkpoint: Path) -> tuple[Any, Any]:
    """The algorithm's class and a config that can be changed.

    `Algorithm.from_checkpoint` takes no changes to the config, and on the new stack it hides a missing class.
    """
    if has_modules(checkpoint):
        stored = _unpickle(checkpoint / CONSTRUCTOR)
        cls, config = stored["class"], stored["ctor_args_and_kwargs"][0][0]
    else:
        stored = _unpickle(checkpoint / "algorithm_state.pkl")
        cls, config = stored["algorithm_class"], stored["config"]
    if not isinstance(config, dict):
        return cls, config.copy(copy_frozen=False)
    if "class" in config:
        return cls, config["class"].from_state(config)
    return cls, cls.get_default_config().update_from_dict(config)


def fit_this_process(config: Any) -> None:
    for name, value in IN_THIS_PROCESS.items():
        # Newer releases keep old names as properties that raise.
        if name in vars(config):
            setattr(config, name, value)
    if config.evaluation_duration == "auto":  # it means "as long as a parallel training step"
        config.evaluation_duration, config.evaluation_duration_unit = 10, "episodes"


def runner_groups(algorithm: Any) -> list[Any]:
    """The groups of env runners that exist, for training and for evaluation."""
    attributes = vars(algorithm)
    names = ("env_runner_group", "eval_env_runner_group", "workers", "evaluation_workers")
    return [attributes[name] for name in names if attributes.get(name) is not None]


def on_every_runner(algorithm: Any, function: Callable[[Any], object]) -> None:
    """Unlike RLlib's own syncing, this returns only when every runner has done it."""
    for group in runner_groups(algorithm):
        (getattr(group, "foreach_env_runner", None) or group.foreach_worker)(function)


def restore_algorithm(algorithm: Any, checkpoint: Path) -> None:
    if has_modules(checkpoint):
        algorithm.load_checkpoint(str(checkpoint))
        _restore_moved_connectors(algorithm, checkpoint)
        return

    # `Policy.set_state` puts the checkpoint's config back, also over that of evaluation.
    def keep(runner: Any) -> None:
        runner.configs_as_built = {name: policy.config for name, policy in runner.policy_map.items()}

    def put_back(runner: Any) -> None:
        for name, config in vars(runner).pop("configs_as_built").items():
            runner.policy_map[name].config = config
        relink_filters(runner)

    on_every_runner(algorithm, keep)
    algorithm.load_checkpoint(str(checkpoint))
    on_every_runner(algorithm, put_back)


def relink_filters(runner: Any) -> None:
    """A restore gives each policy a new filter, while the old stack goes on syncing the replaced one."""
    from ray.rllib.connectors.util import maybe_get_filters_for_syncing

    for name in list(runner.policy_map.keys()):
        maybe_get_filters_for_syncing(runner, name)


def _restore_moved_connectors(algorithm: Any, checkpoint: Path) -> None:
    """RLlib does not give a local env runner the filters of a run that had none."""
    if algorithm.env_runner_group is None or algorithm.env_runner is None:
        return
    for name in CONNECTORS:
        if (checkpoint / name).is_dir():
            algorithm.env_runner.restore_from_path(checkpoint / name, component=name)
            state = algorithm.env_runner.get_state(components=name)
            on_every_runner(algorithm, lambda runner, state=state: runner.set_state(state))  # type: ignore[misc]


def build_policy(folder: Path) -> Any:
    """The `Policy` or `RLModule` in one of `policy_folders`, on the CPU."""
    if (folder / CONSTRUCTOR).exists():
        return _build_component(folder)

    from ray.rllib.policy.policy import Policy

    state = _unpickle(folder / "policy_state.pkl")
    config = state["policy_spec"]["config"]
    config.update({name: 0 for name in IN_THIS_PROCESS if name.startswith("num_gpus") and name in config})
    return Policy.from_state(state)


def _build_component(folder: Path) -> Any:
    # `from_checkpoint` falls back to the base class when the user's cannot be imported.
    stored = _unpickle(folder / CONSTRUCTOR)
    args, kwargs = stored["ctor_args_and_kwargs"]
    component = stored["class"](*args, **kwargs)
    component.restore_from_path(folder)
    return component


def build_pipelines(checkpoint: Path, config: Any) -> tuple[Any, Any]:
    """The new stack's connectors before and after the module, with filters that no longer adapt."""
    from gymnasium.vector.utils import batch_space

    folders = [connector_folder(checkpoint, name) for name in CONNECTORS]
    single = tuple(_unpickle(folders[0] / CONSTRUCTOR)["ctor_args_and_kwargs"][0])
    spaces = {"__env__": tuple(batch_space(space, 1) for space in single), "__env_single__": single}
    try:
        pipelines = [
            config.build_env_to_module_connector(env=None, spaces=spaces),
            config.build_module_to_env_connector(env=None, spaces=spaces),
        ]
    except (AttributeError, TypeError):
        # The user's factory needs the env. RLlib's guess at each connector's arguments is second best.
        pipelines = [_build_component(folder) for folder in folders]
    for pipeline, folder in zip(pipelines, folders, strict=True):
        pipeline.restore_from_path(folder)
        for connector in pipeline.connectors:
            if hasattr(connector, "_update_stats"):
                connector._update_stats = False
            if hasattr(connector, "_device"):
                connector._device = None
    return pipelines[0], pipelines[1]


def steps_sampled(checkpoint: Path) -> int:
    file = checkpoint / "env_runner" / "state.pkl"
    return int(_unpickle(file).get("num_env_steps_sampled_lifetime", 0)) if file.exists() else 0


def act_through_connectors(policy: Any, observation: Any, reward: float, info: Any, explore: bool) -> Any:
    """One step on the old stack. `local_policy_inference` fails on policies that read the agent's index."""
    import tree
    from ray.rllib.utils.typing import ActionConnectorDataType, AgentConnectorDataType

    policy.agent_connectors.in_eval()
    policy.action_connectors.in_eval()
    step = {
        "new_obs": observation,
        "rewards": reward,
        "infos": info,
        "terminateds": False,
        "truncateds": False,
    }
    [seen] = policy.agent_connectors(
        [AgentConnectorDataType(OWN_ENV, 0, {**step, "env_id": OWN_ENV, "agent_index": 0})]
    )
    outputs = policy.compute_actions_from_input_dict(seen.data.sample_batch, explore=explore)
    chosen = ActionConnectorDataType(
        OWN_ENV, 0, seen.data.raw_dict, tree.map_structure(lambda x: x[0], outputs)
    )
    policy.agent_connectors.on_policy_output(chosen)
    return policy.action_connectors(chosen).output[0]


def is_multi_agent(config: Any) -> bool:
    answer = config.is_multi_agent  # a method in older releases
    return bool(answer() if callable(answer) else answer)


def agents_of(policy_id: str, agents: Any, config: Any) -> list[Any]:
    """The agents that the new stack maps to a policy at the start of an episode."""
    from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

    return [agent for agent in agents if config.policy_mapping_fn(agent, MultiAgentEpisode()) == policy_id]
