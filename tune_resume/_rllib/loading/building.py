"""Find a policy in a checkpoint, build the algorithm, and say what is missing when that fails."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tune_resume._rllib import overrides, warm
from tune_resume._rllib.loading import internals as rllib_loading
from tune_resume.errors import DamagedRecord, MissingRegistration, ResumeError, did_you_mean


def policies(checkpoint: Path, description: str) -> dict[str, Path]:
    folders = rllib_loading.policy_folders(checkpoint)
    if not folders:
        raise ResumeError(
            f"{description} holds no RLlib policy. "
            "Read the checkpoint of any other trainable with ray.tune.Checkpoint."
        )
    return folders


def choose_policy(checkpoint: Path, policy_id: str | None, description: str) -> Path:
    """The folder of the named policy, or of the only one. The folder's name is the policy's id."""
    folders = policies(checkpoint, description)
    listed = ", ".join(map(repr, folders))
    if policy_id is None:
        if len(folders) > 1:
            raise ResumeError(f"{description} holds several policies: {listed}. Name one with policy_id.")
        return next(iter(folders.values()))
    if policy_id not in folders:
        hint = did_you_mean(str(policy_id), folders)
        raise ResumeError(f"{description} has no policy {policy_id!r}; it has {listed}.{hint}")
    return folders[policy_id]


def build_algorithm(checkpoint: Path, trainable: type | None, changes: Mapping[str, Any]) -> Any:
    cls, config = rllib_loading.read_algorithm(checkpoint)
    rllib_loading.fit_this_process(config)
    if changes:
        settings = config.to_dict()
        spelled = overrides.translate(cls, settings, dict(changes))
        config.update_from_dict({key: _merged(settings.get(key), value) for key, value in spelled.items()})
    # The recorded class still has its with_parameters data; the checkpoint's has dead references to it.
    if trainable is not None and hasattr(trainable, "get_default_config"):
        cls = trainable
    with warm.suspended():
        algorithm = cls(config=config)
    try:
        rllib_loading.restore_algorithm(algorithm, checkpoint)
    except BaseException:
        algorithm.stop()
        raise
    return algorithm


def _merged(old: Any, new: Any) -> Any:
    both_nested = isinstance(old, Mapping) and isinstance(new, Mapping)
    return {**old, **{key: _merged(old.get(key), new[key]) for key in new}} if both_nested else new


@contextlib.contextmanager
def explained(checkpoint: Path, description: str) -> Iterator[None]:
    """Turn the ways in which RLlib fails on a missing class, name or file into our errors."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ImportError) or rllib_loading.is_missing_name(error):
            raise MissingRegistration(
                f"{description} needs something that is neither recorded nor available in this process: "
                f"{str(error).strip().splitlines()[0]}\n"
                "Install it, or import and register it as the training script did, before loading."
            ) from error
        if _is_damage(error, checkpoint):
            raise DamagedRecord(
                f"{description} is incomplete or damaged: {error}\nChoose another one with checkpoint=."
            ) from error
        raise


def _is_damage(error: Exception, checkpoint: Path) -> bool:
    if isinstance(error, FileNotFoundError):  # it may also be a file that the env wants
        return str(checkpoint) in str(error)
    return isinstance(error, EOFError | pickle.UnpicklingError)
