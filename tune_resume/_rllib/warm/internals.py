"""Where weights and filter statistics are, in a checkpoint and in a live algorithm, on either API stack."""

import contextlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from tune_resume._rllib.hints import Algorithm, ModelWeights, Policy, StateDict
from tune_resume._rllib.internals import (
    PIPELINES,
    has_modules,
    is_new_stack,
    on_every_runner,
    pipeline_folder,
    runner_groups,
)
from tune_resume._rllib.loading.internals import state_file
from tune_resume._rllib.mapping import agents_of
from tune_resume._rllib.release_internals import for_any_release

Statistics = list[dict[str, object]]
"""The state of a `RunningStat` for each part of the observation."""


def stored_weights(
    checkpoint: Path, folder: Path, read: Callable[[Path], StateDict]
) -> tuple[ModelWeights, dict[object, Statistics]]:
    """Return a policy's weights, and the statistics of the observation filters by agent (None for any)."""
    if not has_modules(checkpoint):
        policy = read(folder / "policy_state.pkl")
        _, connectors = policy.get("connector_configs", {}).get("agent", (None, []))
        weights = policy["weights"]
        states = [{None: parameters} for _, parameters in connectors]
    else:
        parts = pipeline_folder(checkpoint, PIPELINES[0]).glob("*")
        weights = _read_state(folder, read)
        states = [_read_state(part, read) for part in parts if part.is_dir()]
    return weights, {agent: state["running_stats"] for agent, state in _filters(states)}


def _read_state(component: Path, read: Callable[[Path], StateDict]) -> StateDict:
    file = state_file(component)
    if file.suffix != ".msgpack":
        return read(file)  # a pickle, also where it is named .pt
    from ray.rllib.utils.checkpoints import try_import_msgpack

    return try_import_msgpack(error=True).unpackb(file.read_bytes(), strict_map_key=False)


def _filters(connectors: Iterable[StateDict]) -> Iterator[tuple[object, StateDict]]:
    """Yield each agent with the state of its `MeanStdFilter`, from the states of a pipeline's connectors."""
    for by_agent in connectors:
        for agent, state in by_agent.items():
            if isinstance(state, dict) and "running_stats" in state:
                yield agent, state


def default_callbacks() -> object:
    """Return the class that RLlib uses where a config names no callbacks."""
    return pkgutil.resolve_name("ray.rllib.algorithms.callbacks:DefaultCallbacks")


def _acting_weights(algorithm: Algorithm) -> dict[str, ModelWeights]:
    state = algorithm.learner_group.get_state(components="learner/rl_module", inference_only=True)
    return dict(state["learner"]["rl_module"])


def training_only(algorithm: Algorithm, weights: Mapping[str, ModelWeights]) -> dict[str, set[str]]:
    """Return, by policy, the weights' names that env runners leave out, such as the value function's."""
    acting = _acting_weights(algorithm) if is_new_stack(algorithm.config) else {}
    return {name: set(weights[name]) - set(acting[name]) if name in acting else set() for name in weights}


def get_weights(algorithm: Algorithm) -> dict[str, ModelWeights]:
    """Return the weights by policy, from the learners if any. Ray 2.8's own method asks the env runner."""
    learners = getattr(algorithm, "learner_group", None)
    return dict((algorithm if learners is None else learners).get_weights())


def set_weights(algorithm: Algorithm, weights: Mapping[str, object]) -> None:
    """Set weights everywhere. RLlib's own method reaches only the local runner, and only on the old stack."""
    if getattr(algorithm, "learner_group", None) is not None:
        algorithm.learner_group.set_weights(weights)
    if is_new_stack(algorithm.config):
        state = {"rl_module": _acting_weights(algorithm)}
        on_every_runner(algorithm, lambda runner: runner.set_state(state))
    else:
        on_every_runner(algorithm, lambda runner: runner.set_weights(weights))


def set_statistics(algorithm: Algorithm, policy_id: str, statistics: Statistics) -> bool:
    """Set a policy's observation filter everywhere. Return False if it has none of that shape."""
    statistics = list(map(for_any_release, statistics))
    if is_new_stack(algorithm.config):
        return _set_connector_statistics(algorithm, policy_id, statistics)

    import tree

    group = runner_groups(algorithm)[0]
    local = getattr(group, "local_env_runner", None) or group.local_worker()
    trained = local.filters[policy_id].copy()
    current = tree.flatten(getattr(trained, "running_stats", []))
    if not current or not _same_shapes(statistics, [stat.to_state() for stat in current]):
        return False

    restored = [stat.from_state(state) for stat, state in zip(current, statistics, strict=True)]
    trained.running_stats = tree.unflatten_as(trained.running_stats, restored)
    on_every_runner(algorithm, lambda runner: runner.filters[policy_id].sync(trained))
    return True


def _set_connector_statistics(algorithm: Algorithm, policy_id: str, statistics: Statistics) -> bool:
    if algorithm.env_runner_group is None:
        return False
    name = PIPELINES[0]
    pipeline = getattr(algorithm, "env_to_module_connector", None)
    state = (
        algorithm.env_runner.get_state(components=name)[name] if pipeline is None else pipeline.get_state()
    )

    has_filter = False
    for agent, filter_state in _filters(state.values()):
        is_mapped = agent is None or agents_of(policy_id, [agent], algorithm.config)
        if is_mapped and _same_shapes(statistics, filter_state["running_stats"]):
            filter_state["running_stats"] = statistics
            has_filter = True

    if pipeline is not None:
        pipeline.set_state(state)
    on_every_runner(algorithm, lambda runner: runner.set_state({name: state}))
    return has_filter


def _same_shapes(stored: Statistics, current: Statistics) -> bool:
    from ray.rllib.utils.filter import RunningStat

    return len(stored) == len(current) and all(
        RunningStat.from_state(old).shape == RunningStat.from_state(new).shape
        for old, new in zip(stored, current, strict=True)
    )


def keras_importer(policy: Policy) -> Callable[[str], None] | None:
    """Return a loader of .h5 files: through the model's `import_from_h5`, or else its only Keras model."""
    from ray.rllib.models.modelv2 import ModelV2

    model = policy.model
    if getattr(type(model), "import_from_h5", ModelV2.import_from_h5) is not ModelV2.import_from_h5:
        load = model.import_from_h5
    else:
        parts = [part for part in (model, *vars(model).values()) if hasattr(part, "load_weights")]
        if len(parts) != 1:
            return None
        load = parts[0].load_weights

    def load_in_session(file: str) -> None:
        with contextlib.ExitStack() as stack:
            if (session := policy.get_session()) is not None:  # framework="tf"
                stack.enter_context(session.graph.as_default())
                stack.enter_context(session.as_default())
            load(file)

    return load_in_session
