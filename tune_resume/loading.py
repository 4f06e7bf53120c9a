"""Use what was trained, from the path alone.

`path` is an experiment, a trial folder or a checkpoint folder. `trial` is an id or "best". `checkpoint` is
"latest", "best" or an iteration. `metric` and `mode` say what is best, and default to the experiment's.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tune_resume._rllib.loading import acting
from tune_resume._rllib.loading import building as loading
from tune_resume._rllib.loading import internals as rllib_loading
from tune_resume._rllib.loading.selection import Selected, select


def load_algorithm(
    path: str | os.PathLike[str],
    *,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    config: Mapping[str, Any] | None = None,
    storage_filesystem: Any = None,
) -> Any:
    """The restored `Algorithm`, of the class that was trained.

    It samples and learns in this process and on the CPU, whatever the run used. `config` holds nested
    overrides, such as `{"num_env_runners": 2}` or `{"env_config": {"data": "/new/place"}}`.
    """
    selected = select(
        path,
        trial=trial,
        checkpoint=checkpoint,
        metric=metric,
        mode=mode,
        storage_filesystem=storage_filesystem,
    )
    with _opened(selected) as folder:
        loading.policies(folder, selected.description)
        return loading.build_algorithm(folder, selected.replay(), config or {})


def load_policy(
    path: str | os.PathLike[str],
    policy_id: str | None = None,
    *,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    storage_filesystem: Any = None,
) -> Any:
    """One `Policy` (old API stack) or `RLModule` (new stack), without Ray, env runners or the env.

    It expects observations as they are after filters. `load_agent` adds those.
    """
    selected = select(
        path,
        trial=trial,
        checkpoint=checkpoint,
        metric=metric,
        mode=mode,
        storage_filesystem=storage_filesystem,
    )
    with _opened(selected) as folder:
        policy = loading.choose_policy(folder, policy_id, selected.description)
        with selected.borrowed():
            return rllib_loading.build_policy(policy)


def load_agent(
    path: str | os.PathLike[str],
    policy_id: str | None = None,
    *,
    agent_id: Any = None,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    storage_filesystem: Any = None,
) -> acting.Agent:
    """`load_policy`, with the filters, recurrent state and action scaling that acting needs.

    The new stack keeps a multi-agent run's filters for each agent. `agent_id` says whose to use, and defaults
    to the first agent that is mapped to the policy.
    """
    selected = select(
        path,
        trial=trial,
        checkpoint=checkpoint,
        metric=metric,
        mode=mode,
        storage_filesystem=storage_filesystem,
    )
    with _opened(selected) as folder:
        policy = loading.choose_policy(folder, policy_id, selected.description)
        with selected.borrowed():
            return acting.build_agent(folder, policy, agent_id)


def policy_ids(
    path: str | os.PathLike[str],
    *,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    storage_filesystem: Any = None,
) -> list[str]:
    """The sorted ids of the policies in a checkpoint. Nothing is built or unpickled."""
    selected = select(
        path,
        trial=trial,
        checkpoint=checkpoint,
        metric=metric,
        mode=mode,
        storage_filesystem=storage_filesystem,
    )
    with selected.directory() as folder:
        return list(loading.policies(folder, selected.description))


@contextlib.contextmanager
def _opened(selected: Selected) -> Iterator[Path]:
    with selected.directory() as folder, loading.explained(folder, selected.description):
        yield folder
