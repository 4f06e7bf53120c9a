"""Build an algorithm, a policy or an agent from a checkpoint, and say what is missing when that fails."""

import contextlib
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path

from tune_resume._checkpoints.state_files import STATE
from tune_resume._common.nested import merged
from tune_resume._common.wording import option
from tune_resume._rllib import warm
from tune_resume._rllib.hints import Algorithm, Policy, RLModule
from tune_resume._rllib.internals import spellings
from tune_resume._rllib.loading import acting, internals
from tune_resume._rllib.loading.selection import SelectedCheckpoint
from tune_resume._rllib.overrides import translate
from tune_resume.errors import DamagedRecord, MissingRegistration, ResumeError, did_you_mean


def list_policies(selected: SelectedCheckpoint) -> list[str]:
    """Return the sorted ids of a checkpoint's policies, without importing Ray."""
    with selected.as_directory() as checkpoint:
        return list(_policy_folders(selected, checkpoint))


def build_policy(selected: SelectedCheckpoint, policy_id: str | None) -> Policy | RLModule:
    """Build the named policy, or the only one, with the recorded code."""
    with opened_policy(selected, policy_id) as (_, folder), selected.recorded_code():
        return internals.build_policy(folder)


def build_agent(selected: SelectedCheckpoint, policy_id: str | None, agent_id: object) -> acting.Agent:
    """Build an agent around the named policy, or the only one, with the recorded code."""
    with opened_policy(selected, policy_id) as (checkpoint, folder), selected.recorded_code():
        return acting.agent_for(checkpoint, folder, agent_id)


def build_algorithm(selected: SelectedCheckpoint, overrides: Mapping[str, object]) -> Algorithm:
    """Build the algorithm in this process, with `overrides` in its config, and restore it."""
    from tune_resume._rllib.state.loading import restoring_learned_state  # which imports Ray

    with opened_checkpoint(selected) as checkpoint, selected.with_secrets(checkpoint / STATE):
        trainable = selected.apply_record()
        cls, config = internals.read_algorithm(checkpoint)
        internals.fit_this_process(config)

        changed = set[str]()
        if overrides:
            settings = config.to_dict()
            spelled = translate(cls, settings, overrides, is_whole=(checkpoint / STATE).exists())
            before = {key: settings.get(key) for key in spelled}
            config.update_from_dict(merged(before, spelled, Mapping))
            changed = {name for key in spelled for name in spellings(key)}

        # The recorded class still has its with_parameters data; the checkpoint's has dead references to it.
        if trainable is not None and hasattr(trainable, "get_default_config"):
            cls = trainable
        with warm.suspended():
            algorithm = cls(config=config)
        try:
            with restoring_learned_state(algorithm, checkpoint, selected.folder, changed):
                internals.restore_algorithm(algorithm, checkpoint)
        except BaseException:
            algorithm.stop()
            raise
        return algorithm


@contextlib.contextmanager
def opened_checkpoint(selected: SelectedCheckpoint) -> Iterator[Path]:
    """Yield the local folder of an RLlib checkpoint, and refuse that of another kind of trainable."""
    with selected.as_directory() as checkpoint, _explaining_errors(selected, checkpoint):
        _policy_folders(selected, checkpoint)
        yield checkpoint


@contextlib.contextmanager
def opened_policy(selected: SelectedCheckpoint, policy_id: str | None) -> Iterator[tuple[Path, Path]]:
    """Yield the local folders of the checkpoint and of one policy. The second is named by the policy's id."""
    with opened_checkpoint(selected) as checkpoint:
        folders = _policy_folders(selected, checkpoint)
        ids = ", ".join(map(repr, folders))
        if policy_id is None and len(folders) > 1:
            raise ResumeError(f"{selected.folder} holds several policies: {ids}. Name one with policy_id.")
        if policy_id is not None and policy_id not in folders:
            hint = did_you_mean(str(policy_id), folders)
            raise ResumeError(f"{selected.folder} has no policy {policy_id!r}; it has {ids}.{hint}")
        yield checkpoint, folders[policy_id or next(iter(folders))]


def _policy_folders(selected: SelectedCheckpoint, checkpoint: Path) -> dict[str, Path]:
    if folders := internals.policy_folders(checkpoint):
        return folders
    advice = "Read the checkpoint of any other trainable with ray.tune.Checkpoint."
    raise ResumeError(f"{selected.folder} holds no RLlib policy. {advice}")


@contextlib.contextmanager
def _explaining_errors(selected: SelectedCheckpoint, checkpoint: Path) -> Iterator[None]:
    """Turn the ways in which RLlib fails on a missing class, name or file into our errors."""
    try:
        yield
    except Exception as error:
        if isinstance(error, ImportError) or internals.is_missing_name(error):
            raise MissingRegistration(
                f"{selected.folder} needs something that is neither recorded nor available in this process: "
                f"{str(error).strip().splitlines()[0]}\n"
                "Install it, or import and register it as the training script did, before loading."
            ) from error
        # A missing file outside the checkpoint is the env's, and no damage.
        lacks_file = isinstance(error, FileNotFoundError) and str(checkpoint) in str(error)
        if lacks_file or isinstance(error, EOFError | pickle.UnpicklingError):
            raise DamagedRecord(
                f"{selected.folder} is incomplete or damaged: {error}\nChoose another one with "
                f"{option('checkpoint')}."
            ) from error
        raise
