"""The keys that trackers' callbacks are given. The record gets asterisks, and a resume the environment's."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

from ray.tune import Callback

from tune_resume._ray import trackers
from tune_resume.errors import ResumeError

_PASSWORD = re.compile(r"://[^/:@]*:[^@]+@|[?&]password=")  # SQLAlchemy takes more than `urlsplit` does
_WANDB = {"api_key": "WANDB_API_KEY"}
_MLFLOW = {
    "tracking_token": "MLFLOW_TRACKING_TOKEN",
    "tracking_uri": "MLFLOW_TRACKING_URI",
    "registry_uri": "MLFLOW_REGISTRY_URI",
}


def keys_of(callbacks: Iterable[Callback] | None) -> dict[str, str]:
    """Return the secrets that callbacks hold, each with the environment variable that can stand for it."""
    return {value: variable for _, name, variable, value in _settings(callbacks) if _is_secret(name, value)}


def give_keys_back(callbacks: Iterable[Callback], keys: Mapping[str, str]) -> None:
    """Fill in what the record has withheld, from `keys` as `keys_of` gives them or from the environment."""
    values = {**os.environ, **{variable: key for key, variable in keys.items()}}
    for callback, name, variable, value in _settings(callbacks):
        if value.strip("*"):
            continue
        # Without a key, a tracker looks for a login. Without its address, MLflow would log somewhere else.
        if name.endswith("uri") and not values.get(variable):
            raise ResumeError(
                f"The {name} of {type(callback).__name__} has a password in it, so it is not in the record. "
                f"Set the environment variable {variable} to it, and resume again."
            )
        setattr(callback, name, values.get(variable))


def _settings(callbacks: Iterable[Callback] | None) -> Iterator[tuple[Callback, str, str, str]]:
    for callback in callbacks or ():
        known = _WANDB if trackers.is_wandb(callback) else _MLFLOW if trackers.is_mlflow(callback) else {}
        for name, variable in known.items():
            if isinstance(value := getattr(callback, name, None), str) and value:
                yield callback, name, variable, value


def _is_secret(name: str, value: str) -> bool:
    return not name.endswith("uri") or bool(_PASSWORD.search(value))
