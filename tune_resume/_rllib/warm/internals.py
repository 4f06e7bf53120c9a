"""Where weights and filter statistics are, in a checkpoint and in a live algorithm, on either API stack."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tune_resume._rllib.loading.internals import (
    CONNECTORS,
    agents_of,
    connector_folder,
    has_modules,
    on_every_runner,
    runner_groups,
)
from tune_resume._rllib.overrides.internals import is_new_stack

Statistics = list[dict[str, Any]]
"""The state of a `RunningStat` for each part of the observation."""


def stored_weights(checkpoint: Path, folder: Path, read: Callable[[Path], Any]) -> tuple[Any, dict[Any, Any]]:
    """A policy's weights, and the statistics of the observation filters by agent (None for any agent)."""
    if not has_modules(checkpoint):
        state = read(folder / "policy_state.pkl")
        _, connectors = state.get("connector_configs", {}).get("agent", (None, []))
        return state["weights"], _statistics([{None: parameters} for _, parameters in connectors])

    def state_in(component: Path, name: str) -> Any:
        if not (packed := component / f"{name}.msgpack").exists():
            return read(component / f"{name}.pkl")
        from ray.rllib.utils.checkpoints import try_import_msgpack

        return try_import_msgpack(error=True).unpackb(packed.read_bytes(), strict_map_key=False)

    connectors = [path for path in connector_folder(checkpoint, CONNECTORS[0]).glob("*") if path.is_dir()]
    return state_in(folder, "module_state"), _statistics([state_in(path, "state") for path in connectors])


def _statistics(connector_states: list[Any]) -> dict[Any, Statistics]:
    return {
        agent: state["running_stats"]
        for states in connector_states
        for agent, state in states.items()
        if _is_filter(state)
    }


def _is_filter(state: Any) -> bool:
    return isinstance(state, dict) and "running_stats" in state


def default_callbacks() -> Any:
    from ray.rllib.algorithms.callbacks import DefaultCallbacks

    return DefaultCallbacks


def _learners(algorithm: Any) -> Any:
    return getattr(algorithm, "learner_group", None)


def _acting_state(algorithm: Any) -> Any:
    return _learners(algorithm).get_state(components="learner/rl_module", inference_only=True)["learner"]


def training_only(algorithm: Any, weights: Mapping[str, Any]) -> dict[str, set[str]]:
    """The names that modules leave out on env runners, such as those of the value function."""
    if not is_new_stack(algorithm.config):
        return {}
    acting = _acting_state(algorithm)["rl_module"]
    return {name: set(weights[name]) - set(state) for name, state in acting.items()}


def get_weights(algorithm: Any) -> dict[str, Any]:
    """On Ray 2.8, `Algorithm.get_weights` asks the env runner even when there is a learner."""
    learners = _learners(algorithm)
    return dict((algorithm if learners is None else learners).get_weights())


def set_weights(algorithm: Any, weights: Mapping[str, Any]) -> None:
    """`Algorithm.set_weights` reaches only the local env runner, and fails on the new stack."""
    if _learners(algorithm) is not None:
        _learners(algorithm).set_weights(weights)
    if is_new_stack(algorithm.config):
        state = {"rl_module": _acting_state(algorithm)["rl_module"]}
        on_every_runner(algorithm, lambda runner: runner.set_state(state))
    else:
        on_every_runner(algorithm, lambda runner: runner.set_weights(weights))


def set_statistics(algorithm: Any, policy_id: str, statistics: Statistics) -> bool:
    """Give them to the policy's observation filter everywhere. False if it has none of that shape."""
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


def _set_connector_statistics(algorithm: Any, policy_id: str, statistics: Statistics) -> bool:
    if algorithm.env_runner_group is None:
        return False
    name, own = CONNECTORS[0], getattr(algorithm, "env_to_module_connector", None)
    state = own.get_state() if own is not None else algorithm.env_runner.get_state(components=name)[name]
    filters = [
        by_agent[agent]
        for by_agent in state.values()
        for agent in by_agent
        if _is_filter(by_agent[agent])
        and (agent is None or agents_of(policy_id, [agent], algorithm.config))
        and _same_shapes(statistics, by_agent[agent]["running_stats"])
    ]
    for each in filters:
        each["running_stats"] = statistics
    if own is not None:
        own.set_state(state)
    on_every_runner(algorithm, lambda runner: runner.set_state({name: state}))
    return bool(filters)


def _same_shapes(stored: Statistics, current: Statistics) -> bool:
    from ray.rllib.utils.filter import RunningStat

    def shapes(statistics: Statistics) -> list[Any]:
        return [RunningStat.from_state(state).shape for state in statistics]

    # The fields differ between releases.
    return [set(s) for s in stored] == [set(s) for s in current] and shapes(stored) == shapes(current)


def keras_importer(policy: Any) -> Callable[[str], None] | None:
    """What loads an .h5 file into the policy: its model's `import_from_h5`, or else its only Keras model."""
    from ray.rllib.models.modelv2 import ModelV2

    model = policy.model
    if getattr(type(model), "import_from_h5", ModelV2.import_from_h5) is not ModelV2.import_from_h5:
        load = model.import_from_h5
    else:
        loaders = [
            part.load_weights for part in (model, *vars(model).values()) if hasattr(part, "load_weights")
        ]
        if len(loaders) != 1:
            return None
        [load] = loaders

    def load_in_session(file: str) -> None:
        with contextlib.ExitStack() as stack:
            if (session := policy.get_session()) is not None:  # framework="tf"
                stack.enter_context(session.graph.as_default())
                stack.enter_context(session.as_default())
            load(file)

    return load_in_session
