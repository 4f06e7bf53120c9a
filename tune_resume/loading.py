"""Use what was trained, from the path alone."""

import os
from collections.abc import Mapping
from typing import Any, Literal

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
    allow_other_ray: bool = False,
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
        allow_other_ray: Load a checkpoint without samples under another minor release of Ray, if its
            weights come back. One with samples needs no opt-in, and is checked against them.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.

    Returns:
        The `Algorithm`, of the class that was trained.

    Raises:
        ExperimentNotFound: If `path` is no experiment, trial or checkpoint.
        MissingRegistration: If a class, an env or a model is neither recorded nor available here.
        DamagedRecord: If the checkpoint is incomplete.
        IncompatibleRecord: If it is from another release, and does not give the same policy under this one.
        ResumeError: If the arguments do not choose one RLlib checkpoint, or an override cannot take effect.
    """
    selected = select(path, trial, checkpoint, metric, mode, storage_filesystem, launch)
    return building.build_algorithm(selected, config or {}, allow_other_ray)


def load_policy(
    path: str | os.PathLike[str],
    policy_id: str | None = None,
    *,
    launch: int | None = None,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    allow_other_ray: bool = False,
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
        allow_other_ray: Load a checkpoint without samples under another minor release of Ray or Python, if
            its weights come back. One with samples needs no opt-in, and is checked against them.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.

    Returns:
        An `RLModule`, or a `Policy` on the old API stack. It expects observations that are already
            flattened and filtered, so use `load_agent` to act in an env.

    Raises:
        ResumeError: As `load_algorithm` does, and if `policy_id` is unknown, or is needed and missing.
    """
    selected = select(path, trial, checkpoint, metric, mode, storage_filesystem, launch)
    return building.build_policy(selected, policy_id, allow_other_ray)


def load_agent(
    path: str | os.PathLike[str],
    policy_id: str | None = None,
    *,
    agent_id: object = None,
    observations: Literal["bare", "wrapped"] | None = None,
    launch: int | None = None,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    allow_other_ray: bool = False,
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
        observations: What `act` gets, if the env was inside gymnasium's `NormalizeObservation`. With
            "bare", it gets the observations of the env without its observation wrappers, and applies those
            with their trained statistics. With "wrapped", the observations have passed them already. The
            default is "bare", but `act` then refuses while this process has such a wrapper.
        launch: Which launch, counted from 1, if the folder has several. The default is the last to run.
        trial: A trial's id, or "best". Among several trials, the default is the best if `metric` and
            `mode` are known.
        checkpoint: "latest", "best" or an iteration.
        metric: The result that decides what is best. The default is the experiment's.
        mode: "min" or "max". The default is the experiment's.
        allow_other_ray: Load a checkpoint without samples under another minor release of Ray or Python, if
            its weights come back. One with samples needs no opt-in, and is checked against them.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.

    Returns:
        An `Agent`, whose `act` turns the env's observations into actions.

    Raises:
        ResumeError: As `load_policy` does, and if the agent is unknown, the filters were not stored or
            the wrappers cannot work without the env.
    """
    from tune_resume._rllib.loading.wrappers import guard  # which imports Ray

    selected = select(path, trial, checkpoint, metric, mode, storage_filesystem, launch)
    with building.built_agent(selected, policy_id, agent_id, observations, allow_other_ray) as (agent, _):
        if observations is None:
            guard(agent)
        return agent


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
