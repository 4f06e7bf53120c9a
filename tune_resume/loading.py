"""Use what was trained, from the path alone."""

import os
from collections.abc import Mapping
from typing import Any

from pyarrow.fs import FileSystem

from tune_resume._rllib.hints import Algorithm, Policy, RLModule
from tune_resume._rllib.loading import building
from tune_resume._rllib.loading.acting import Agent
from tune_resume._rllib.loading.selection import select


def load_algorithm(
    path: str | os.PathLike[str],
    *,
    launch: int | None = None,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    config: Mapping[str, Any] | None = None,
    storage_filesystem: FileSystem | None = None,
) -> Algorithm:
    """Restore a trained algorithm. It samples and learns in this process on the CPU, whatever the run used.

    Args:
        path: An experiment, a trial's folder or a checkpoint's folder, as a local path or a URI.
        launch: Which launch, in a folder that was launched into again. It defaults to the one that ran last.
        trial: A trial's id, or "best", which is the default if a metric and a mode are known.
        checkpoint: "latest", "best" or an iteration.
        metric: The result that says what is best. It defaults to the experiment's.
        mode: "min" or "max". It defaults to the experiment's.
        config: Nested overrides, such as `{"num_env_runners": 2}` or `{"env_config": {"data": "/new"}}`.
        storage_filesystem: The filesystem that `path` is on, as for `Tuner.restore`.

    Returns:
        The `Algorithm`, of the class that was trained.

    Raises:
        ExperimentNotFound: If `path` is none of the above.
        MissingRegistration: If a class, an env or a model is neither recorded nor available here.
        DamagedRecord: If the checkpoint is incomplete.
        ResumeError: If the arguments do not choose one RLlib checkpoint, or an override cannot take effect.
    """
    selected = select(path, trial, checkpoint, metric, mode, storage_filesystem, launch)
    return building.build_algorithm(selected, config or {})


def load_policy(
    path: str | os.PathLike[str],
    policy_id: str | None = None,
    *,
    launch: int | None = None,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    storage_filesystem: FileSystem | None = None,
) -> Policy | RLModule:
    """Load one trained policy, without starting Ray or building the env.

    Args:
        policy_id: Which policy, if there are several. For the other arguments, see `load_algorithm`.

    Returns:
        A `Policy` (old API stack) or an `RLModule`. It expects filtered observations: see `load_agent`.

    Raises:
        ResumeError: As `load_algorithm` does, and if `policy_id` is unknown, or is needed and missing.
    """
    selected = select(path, trial, checkpoint, metric, mode, storage_filesystem, launch)
    return building.build_policy(selected, policy_id)


def load_agent(
    path: str | os.PathLike[str],
    policy_id: str | None = None,
    *,
    agent_id: object = None,
    launch: int | None = None,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    storage_filesystem: FileSystem | None = None,
) -> Agent:
    """Load one trained policy with the filters, recurrent state and action scaling that acting needs.

    Args:
        agent_id: Whose filters to use, where the new stack keeps them for each agent. It defaults to the
            first agent that is ever mapped to the policy. For the other arguments, see `load_policy`.

    Returns:
        An `Agent`, whose `act` turns the env's observations into actions.

    Raises:
        ResumeError: As `load_policy` does, and if the agent is unknown or the filters were not stored.
    """
    selected = select(path, trial, checkpoint, metric, mode, storage_filesystem, launch)
    return building.build_agent(selected, policy_id, agent_id)


def policy_ids(
    path: str | os.PathLike[str],
    *,
    launch: int | None = None,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    storage_filesystem: FileSystem | None = None,
) -> list[str]:
    """List a checkpoint's policies, without building or unpickling. The arguments are `load_algorithm`'s.

    Returns:
        The policies' ids, sorted.

    Raises:
        ResumeError: If the arguments do not choose one RLlib checkpoint.
    """
    return building.list_policies(select(path, trial, checkpoint, metric, mode, storage_filesystem, launch))
