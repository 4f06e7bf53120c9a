"""The private side of Ray's callbacks for MLflow and W&B. Importing this imports neither package."""

import sys
from collections.abc import Callable
from typing import Any

from ray.tune import Callback

from tune_resume._ray.patches import patch
from tune_resume._ray.protocols import Trial


def is_mlflow(callback: Callback) -> bool:
    return _is_instance(callback, "ray.air.integrations.mlflow", "MLflowLoggerCallback")


def is_wandb(callback: Callback) -> bool:
    return _is_instance(callback, "ray.air.integrations.wandb", "WandbLoggerCallback")


def _is_instance(callback: Callback, module: str, name: str) -> bool:
    return isinstance(callback, getattr(sys.modules.get(module), name, ()))


def mlflow_client(callback: Callback) -> Any:
    return callback.mlflow_util._get_client()


def mlflow_runs(callback: Callback) -> dict[Trial, str]:
    """Return the callback's own map from trials to the ids of their runs."""
    runs: dict[Trial, str] = callback._trial_runs
    return runs


def wandb_uploading(callback: Callback) -> list[Trial]:
    """Return the trials whose actor is not known to have handed everything to W&B."""
    return list(callback._trial_logging_futures)


def tell_wandb_actor(callback: Callback, trial: Trial, kind: str, content: object) -> None:
    """Put an item of ours into the queue of a trial's actor, if it has one."""
    if trial in callback._trial_queues:
        callback._trial_queues[trial].put((kind, content))


def change_wandb_actor(callback: Callback, change: Callable[[type], type]) -> None:
    """Change the class of the actors that log. Call it before the first trial starts."""
    patch(callback, "_logger_actor_cls", change)
