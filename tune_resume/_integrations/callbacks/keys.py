"""Find the keys in trackers' callbacks, which the record must not hold, and supply them at a resume."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ray.tune import Callback

from tune_resume._integrations.callbacks.tracker_internals import is_mlflow, is_wandb
from tune_resume._secrets.recognition import password_in
from tune_resume._secrets.references import is_reference
from tune_resume.errors import ResumeError

_MASKED = re.compile(rb"(\x8c.|X....)\*+\x94", re.DOTALL)  # a string of asterisks, as pickle writes it
_WANDB = {"api_key": "WANDB_API_KEY"}
_MLFLOW = {
    "tracking_token": "MLFLOW_TRACKING_TOKEN",
    "tracking_uri": "MLFLOW_TRACKING_URI",
    "registry_uri": "MLFLOW_REGISTRY_URI",
}


def keys_of(callbacks: Iterable[Callback] | None) -> dict[str, str]:
    """Return the secrets that callbacks hold, each with the environment variable that can stand for it."""
    keys = {}
    for callback in filter(is_wandb, callbacks or ()):
        with contextlib.suppress(OSError, TypeError, ValueError):  # it has no such file
            text = Path(callback.api_key_path).expanduser().read_text()
            keys[text.partition("\n")[0].strip()] = _WANDB["api_key"]
    for _, name, variable, value in _settings(callbacks):
        if not name.endswith("uri") or password_in(value):
            keys[value] = variable
    return keys


def is_masked(pickled: bytes) -> bool:
    """Tell whether a pickle has asterisks for keys, as in records of format 2."""
    return bool(_MASKED.search(pickled))


def give_keys_back(callbacks: Iterable[Callback], keys: Mapping[str, str]) -> None:
    """Set the keys that loading has not filled in, from `keys` or from the environment."""
    values = os.environ | {variable: key for key, variable in keys.items()}
    for callback, name, variable, value in _settings(callbacks):
        if value.strip("*") and not is_reference(value):
            continue
        # Without a key, a tracker looks for a login. Without its address, MLflow would log somewhere else.
        if name.endswith("uri") and not values.get(variable):
            raise ResumeError(
                f"The {name} of {type(callback).__name__} has a password in it, so it is not in the record. "
                f"Set the environment variable {variable} to it, and resume again."
            )
        setattr(callback, name, values.get(variable))


def _settings(callbacks: Iterable[Callback] | None) -> Iterator[tuple[Callback, str, str, str]]:
    """Yield each setting that may be a secret: its callback, its name, its variable and its value."""
    for callback in callbacks or ():
        if is_wandb(callback):
            variables = _WANDB
        elif is_mlflow(callback):
            variables = _MLFLOW
        else:
            continue
        for name, variable in variables.items():
            value = getattr(callback, name, None)
            if isinstance(value, str) and value:
                yield callback, name, variable, value
