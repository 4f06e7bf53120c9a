"""The layout of RLlib's checkpoints, and how to build things from one, on either API stack."""

import contextlib
import copy
import json
from collections.abc import Collection, Mapping
from operator import methodcaller
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tune_resume._rllib.hints import Algorithm, AlgorithmConfig, ConnectorV2, Policy, RLModule, RolloutWorker
from tune_resume._rllib.internals import (
    PIPELINES,
    has_modules,
    is_new_stack,
    on_every_runner,
    overwrite,
    pipeline_folder,
    relink_filters,
    spellings,
)
from tune_resume._rllib.release_internals import Unpickler
from tune_resume.errors import ResumeError

_GPUS = ("num_gpus", "num_gpus_per_env_runner", "num_gpus_per_learner", "num_gpus_per_offline_eval_runner")
_RUNNERS = ("num_env_runners", "evaluation_num_env_runners", "num_offline_eval_runners")
_LEARNERS = ("num_learners", "num_aggregator_actors_per_learner", "num_aggregation_workers")
_CONSTRUCTOR = "class_and_ctor_args.pkl"
OWN_ENV = -1  # an id that none of the envs in a checkpoint's connectors has


def is_checkpoint(names: Collection[str]) -> bool:
    """Tell whether RLlib saved a folder with these entries. A `metadata.json` alone may be the user's."""
    is_component = "metadata.json" in names and (_CONSTRUCTOR in names or "learner_group" in names)
    return is_component or "rllib_checkpoint.json" in names


def policy_folders(checkpoint: Path) -> dict[str, Path]:
    """Return the folder of each policy or module in a checkpoint, sorted by id."""
    parent = "learner_group/learner/rl_module" if has_modules(checkpoint) else "policies"
    return {folder.name: folder for folder in sorted((checkpoint / parent).glob("*")) if folder.is_dir()}


def state_file(component: Path) -> Path:
    """Return the file with a component's own state. Its name differs between releases and between classes."""
    name = "state.pkl"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        name = Path(json.loads((component / "metadata.json").read_bytes())["state_file"]).name
    candidates = (component / name, *sorted(component.glob(f"{name}.*")), *sorted(component.glob("*state.*")))
    return next((file for file in candidates if file.is_file()), component / name)


def is_missing_name(error: Exception) -> bool:
    """Tell whether Ray or pickle means an unknown env, model or class by this general exception."""
    from ray.rllib.utils.error import EnvError

    phrases = ("Registry value for", "Can't get attribute")
    return isinstance(error, EnvError) or any(phrase in str(error) for phrase in phrases)


def _unpickle(file: Path) -> Any:
    with file.open("rb") as stream:
        return Unpickler(stream).load()


def read_algorithm(checkpoint: Path) -> tuple[type[Algorithm], AlgorithmConfig]:
    """Return the algorithm's class and a config that can be changed."""
    # `Algorithm.from_checkpoint` takes no changes to the config, and on the new stack hides a missing class.
    if has_modules(checkpoint):
        stored = _unpickle(checkpoint / _CONSTRUCTOR)
        cls = stored["class"]
        config = stored["ctor_args_and_kwargs"][0][0]
    else:
        stored = _unpickle(checkpoint / "algorithm_state.pkl")
        cls = stored["algorithm_class"]
        config = stored["config"]

    if not isinstance(config, dict):
        return cls, config.copy(copy_frozen=False)
    if "class" in config:
        return cls, config["class"].from_state(config)
    return cls, cls.get_default_config().update_from_dict(config)


def fit_this_process(config: AlgorithmConfig) -> None:
    """Change a config so that its algorithm starts no actor and uses no GPU."""
    overwrite(config, dict.fromkeys(_GPUS + _RUNNERS + _LEARNERS, 0))
    overwrite(config, {"evaluation_parallel_to_training": False, "create_local_env_runner": True})
    if config.evaluation_duration == "auto":  # it means "as long as a parallel training step"
        config.evaluation_duration = 10
        config.evaluation_duration_unit = "episodes"


def restore_algorithm(algorithm: Algorithm, checkpoint: Path) -> None:
    """Load a checkpoint into an algorithm, which keeps the config that it was built with."""
    if has_modules(checkpoint):
        algorithm.load_checkpoint(str(checkpoint))
        _restore_moved_connectors(algorithm, checkpoint)
        return

    # `Policy.set_state` puts the checkpoint's config back, also over that of evaluation.
    def keep(runner: RolloutWorker) -> None:
        runner.configs_as_built = {name: policy.config for name, policy in runner.policy_map.items()}

    def put_back(runner: RolloutWorker) -> None:
        for name, config in vars(runner).pop("configs_as_built").items():
            runner.policy_map[name].config = config
        relink_filters(runner)

    on_every_runner(algorithm, keep)
    algorithm.load_checkpoint(str(checkpoint))
    on_every_runner(algorithm, put_back)


def _restore_moved_connectors(algorithm: Algorithm, checkpoint: Path) -> None:
    """Give the local env runner the filters of a run that had no such runner, which RLlib does not."""
    if algorithm.env_runner_group is None or algorithm.env_runner is None:
        return
    for name in PIPELINES:
        if (checkpoint / name).is_dir():
            algorithm.env_runner.restore_from_path(checkpoint / name, component=name)
            state = algorithm.env_runner.get_state(components=name)
            on_every_runner(algorithm, methodcaller("set_state", state))


def policy_in(algorithm: Algorithm, policy_id: str) -> Policy | RLModule:
    """Return a policy to try out, of an algorithm that learns in this process."""
    if is_new_stack(algorithm.config):
        return copy.deepcopy(algorithm.learner_group._learner.module[policy_id])
    return algorithm.get_policy(policy_id)


def build_policy(folder: Path) -> Policy | RLModule:
    """Build what is in one of `policy_folders`, on the CPU."""
    if (folder / _CONSTRUCTOR).exists():
        return _build_component(folder)

    from ray.rllib.policy.policy import Policy

    state = _unpickle(folder / "policy_state.pkl")
    config = state["policy_spec"]["config"]
    for key in _GPUS:
        config.update(dict.fromkeys(config.keys() & spellings(key), 0))
    return Policy.from_state(state)


def _build_component(folder: Path) -> RLModule | ConnectorV2:
    # `from_checkpoint` falls back to the base class when the user's cannot be imported.
    stored = _unpickle(folder / _CONSTRUCTOR)
    args, kwargs = stored["ctor_args_and_kwargs"]
    component = stored["class"](*args, **kwargs)
    component.restore_from_path(folder)
    return component


def build_pipelines(checkpoint: Path, config: AlgorithmConfig, module: RLModule) -> list[ConnectorV2]:
    """Build the new stack's connectors before and after the module, with filters that no longer adapt."""
    folders = [pipeline_folder(checkpoint, name) for name in PIPELINES]
    builders = config.build_env_to_module_connector, config.build_module_to_env_connector
    if not folders[0].is_dir():  # an offline algorithm has at most an env runner for evaluation
        folders = [checkpoint / "eval_env_runner" / name for name in PIPELINES]
    if not folders[0].is_dir():
        described = module if config.observation_space is None else config
        spaces = _env_spaces(described.observation_space, described.action_space)
        return [build(env=None, spaces=spaces) for build in builders]

    single, options = _unpickle(folders[0] / _CONSTRUCTOR)["ctor_args_and_kwargs"]  # one env's two spaces
    spaces = _env_spaces(*single)
    try:
        if "connectors" in options:
            pipelines = [build(env=None, spaces=spaces) for build in builders]
        else:  # before 2.40 a pipeline's arguments lack its connectors, and a builder takes only an env
            env = SimpleNamespace(observation_space=single[0], action_space=single[1])
            pipelines = [build(env) for build in builders]
    except (AttributeError, TypeError) as error:
        if "connectors" not in options:
            text = f"The connectors cannot be built without the env ({error}). Use load_algorithm()."
            raise ResumeError(text) from error
        # The user's factory needs the env. RLlib's guess at each connector's arguments is second best.
        pipelines = [_build_component(folder) for folder in folders]

    for pipeline, folder in zip(pipelines, folders, strict=True):
        pipeline.restore_from_path(folder)
        for connector in pipeline.connectors:
            if hasattr(connector, "_update_stats"):
                connector._update_stats = False
            if hasattr(connector, "_device"):
                connector._device = None
    return pipelines


def _env_spaces(*single: object) -> dict[str, object]:
    """Return an env's observation space and action space as the builders of connectors take them."""
    from gymnasium.vector.utils import batch_space

    return {"__env__": tuple(batch_space(space, 1) for space in single), "__env_single__": single}


def steps_sampled(checkpoint: Path) -> int:
    """Return the number of env steps that the checkpoint's local env runner knew of, or 0."""
    file = state_file(checkpoint / "env_runner")
    if file.exists() and file.suffix == ".pkl":
        return int(_unpickle(file).get("num_env_steps_sampled_lifetime", 0))
    return 0


def observe(policy: Policy, observation: object, reward: float, info: object) -> Any:
    """Pass a step through an old-stack policy's connectors.

    `local_policy_inference` does this and `compute_action`, but fails if a policy reads the agent's index.
    """
    from ray.rllib.utils.typing import AgentConnectorDataType

    policy.agent_connectors.in_eval()
    policy.action_connectors.in_eval()
    step = {"new_obs": observation, "rewards": reward, "infos": info}
    step |= {"terminateds": False, "truncateds": False, "env_id": OWN_ENV, "agent_index": 0}
    [observed] = policy.agent_connectors([AgentConnectorDataType(OWN_ENV, 0, step)])
    return observed.data


def compute_action(policy: Policy, observed: Any, explore: bool) -> object:
    """Compute an old-stack action from what `observe` has returned."""
    import tree
    from ray.rllib.utils.typing import ActionConnectorDataType

    outputs = policy.compute_actions_from_input_dict(observed.sample_batch, explore=explore)
    unbatched = tree.map_structure(lambda batch: batch[0], outputs)
    chosen = ActionConnectorDataType(OWN_ENV, 0, observed.raw_dict, unbatched)
    policy.agent_connectors.on_policy_output(chosen)
    return policy.action_connectors(chosen).output[0]


def scores(policy: Policy | RLModule, inputs: Any) -> object:
    """Return what a policy chooses its greedy action by, or else that action. `inputs` has arrays."""
    from ray.rllib.policy.sample_batch import SampleBatch
    from ray.rllib.utils.torch_utils import convert_to_torch_tensor

    if hasattr(policy, "compute_actions_from_input_dict"):
        actions, _, extras = policy.compute_actions_from_input_dict(SampleBatch(inputs), explore=False)
        return extras.get("action_dist_inputs", actions)
    policy.eval()
    outputs = policy.forward_inference(convert_to_torch_tensor(inputs))
    if "action_dist_inputs" not in outputs and hasattr(policy, "compute_q_values"):
        return policy.compute_q_values(convert_to_torch_tensor(inputs))["qf_preds"]
    return outputs.get("action_dist_inputs", outputs.get("actions"))


def as_arrays(value: Any) -> Any:
    """Return a copy of a batch in plain dicts, tuples and arrays."""
    import numpy

    if isinstance(value, Mapping):
        return {key: as_arrays(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(map(as_arrays, value))
    return numpy.array(value.detach().numpy() if hasattr(value, "detach") else value)


def filter_of(connector: Any, agent_id: object) -> Any:
    """Return the filter that a connector of either stack applies to an agent's observations, if any."""
    filters = getattr(connector, "_filters", None) or {agent_id: getattr(connector, "filter", None)}
    found = filters.get(agent_id)
    return found if hasattr(getattr(found, "running_stats", None), "mean") else None


def statistics_of(found: Any) -> tuple[Any, Any]:
    """Return the mean and the deviation that a filter has learned."""
    return found.running_stats.mean, found.running_stats.std
