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
    """Restore a trained algorithm with all that it has learned, its replay buffer included.

    Whatever machine the run had, the algorithm samples and learns in this process, on the CPU. It begins new
    episodes. This starts Ray, runs the recorded code, and leaves the recorded modules and names in force.

    The best trial is the one with the best last result, or with `checkpoint="best"` the one with the best
    checkpoint. An experiment without a record does not know its `mode`, so pass it.

    Args:
        path: An experiment, a trial's folder or a checkpoint's folder, as a local path or a URI.
        launch: Which launch, counted from 1, if the folder has several. The default is the last to run.
        trial: A trial's id, or "best". Among several trials, the default is the best if `metric` and
            `mode` are known.
        checkpoint: "latest", "best" or an iteration.
        metric: The result that decides what is best. The default is the experiment's.
        mode: "min" or "max". The default is the experiment's.
        config: Nested overrides, such as `{"num_env_runners": 2}`. Unknown keys are refused, and so are
            keys that the checkpoint decides, such as `optimizer`. An offline algorithm whose data has
            moved needs `{"input": [...]}`. An `evaluation_duration` of "auto" becomes ten episodes.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.

    Returns:
        The `Algorithm`, of the class that was trained.

    Raises:
        ExperimentNotFound: If `path` is no experiment, trial or checkpoint.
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
    """Load one trained policy onto the CPU, without starting Ray or building the env.

    This runs the recorded code. The process keeps its own modules and names, and gets only those that it
    lacks, so an env of another experiment can call this.

    Args:
        path: An experiment, a trial's folder or a checkpoint's folder, as a local path or a URI.
        policy_id: Which policy. It may be left out if there is only one.
        launch: Which launch, counted from 1, if the folder has several. The default is the last to run.
        trial: A trial's id, or "best". Among several trials, the default is the best if `metric` and
            `mode` are known.
        checkpoint: "latest", "best" or an iteration.
        metric: The result that decides what is best. The default is the experiment's.
        mode: "min" or "max". The default is the experiment's.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.

    Returns:
        An `RLModule`, or a `Policy` on the old API stack. It expects observations that are already
            flattened and filtered, so use `load_agent` to act in an env.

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

    The filters keep their trained statistics, and do not adapt. Connectors that read the data of other agents
    need `load_algorithm`, and so does a policy that was trained with `enable_connectors=False`.

    Args:
        path: An experiment, a trial's folder or a checkpoint's folder, as a local path or a URI.
        policy_id: Which policy. It may be left out if there is only one.
        agent_id: Whose filters to use, since the new API stack keeps them for each agent. The default is
            the first agent that is mapped to the policy. Pass it if your mapping function reads what an
            episode holds.
        launch: Which launch, counted from 1, if the folder has several. The default is the last to run.
        trial: A trial's id, or "best". Among several trials, the default is the best if `metric` and
            `mode` are known.
        checkpoint: "latest", "best" or an iteration.
        metric: The result that decides what is best. The default is the experiment's.
        mode: "min" or "max". The default is the experiment's.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.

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
    """List the policies of a checkpoint, without building or unpickling anything.

    Args:
        path: An experiment, a trial's folder or a checkpoint's folder, as a local path or a URI.
        launch: Which launch, counted from 1, if the folder has several. The default is the last to run.
        trial: A trial's id, or "best". Among several trials, the default is the best if `metric` and
            `mode` are known.
        checkpoint: "latest", "best" or an iteration.
        metric: The result that decides what is best. The default is the experiment's.
        mode: "min" or "max". The default is the experiment's.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.

    Returns:
        The policies' ids, sorted.

    Raises:
        ResumeError: If the arguments do not choose one RLlib checkpoint.
    """
    selected = select(path, trial, checkpoint, metric, mode, storage_filesystem, launch)
    return building.list_policies(selected)
