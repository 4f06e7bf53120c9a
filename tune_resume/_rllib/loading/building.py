"""Build an algorithm, a policy or an agent from a checkpoint, and say what is missing when that fails."""

import contextlib
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tune_resume._checkpoints.state_files import STATE
from tune_resume._common.nested import merged
from tune_resume._common.wording import option
from tune_resume._rllib import defaults, warm
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig, Policy, RLModule
from tune_resume._rllib.internals import spellings
from tune_resume._rllib.loading import acting, internals
from tune_resume._rllib.loading.selection import SelectedCheckpoint
from tune_resume._rllib.overrides import translate
from tune_resume.errors import DamagedRecord, MissingRegistration, ResumeError, did_you_mean

if TYPE_CHECKING:
    from tune_resume._rllib.loading.releases import Releases
    from tune_resume._rllib.loading.wrappers import Observations


def list_policies(selected: SelectedCheckpoint) -> list[str]:
    """Return the sorted ids of a checkpoint's policies, without importing Ray."""
    with selected.as_directory() as checkpoint:
        return list(_policy_folders(selected, checkpoint))


def build_policy(
    selected: SelectedCheckpoint, policy_id: str | None, allow_other_ray: bool
) -> Policy | RLModule:
    """Build the named policy, or the only one, with the recorded code."""
    with _built_policy(selected, policy_id, allow_other_ray) as (policy, _, _):
        return policy


@contextlib.contextmanager
def built_agent(
    selected: SelectedCheckpoint,
    policy_id: str | None,
    agent_id: object,
    observations: "Observations",
    allow_other_ray: bool,
) -> Iterator[tuple[acting.Agent, str]]:
    """Yield an agent around the named policy, or the only one, and its id, under the recorded code."""
    from tune_resume._rllib.loading import wrappers  # which imports Ray

    wrappers.check_choice(observations)
    with _built_policy(selected, policy_id, allow_other_ray) as (policy, policy_id, releases):
        releases.check_agent(policy, policy_id)
        agent = acting.agent_for(policy, releases.checkpoint, policy_id, agent_id)
        trial = selected.folder.parent
        yield wrappers.behind_wrappers(agent, releases.checkpoint, trial, observations), policy_id


@contextlib.contextmanager
def _built_policy(
    selected: SelectedCheckpoint, policy_id: str | None, allow_other_ray: bool
) -> Iterator[tuple[Policy | RLModule, str, "Releases"]]:
    from tune_resume._rllib.loading.releases import Releases  # which imports Ray

    with opened_policy(selected, policy_id) as (checkpoint, folder):
        releases = Releases.of(selected, checkpoint, allow_other_ray)
        with releases.loading(folder.name), selected.recorded_code(bool(releases.other_python)):
            policy = internals.build_policy(folder)
            releases.check_policy(policy, folder)
            yield policy, folder.name, releases


def build_algorithm(
    selected: SelectedCheckpoint, overrides: Mapping[str, object], allow_other_ray: bool
) -> Algorithm:
    """Build the algorithm in this process, with `overrides` in its config, and restore it."""
    from tune_resume._rllib.loading.releases import Releases  # which imports Ray

    with opened_checkpoint(selected) as checkpoint, selected.with_secrets(checkpoint / STATE):
        releases = Releases.of(selected, checkpoint, allow_other_ray)
        if releases.other_python:
            raise releases.refusal(
                "only load_policy(), load_agent() and export_agent() work under another Python"
            )
        with releases.loading(*internals.policy_folders(checkpoint)):
            trainable = selected.apply_record()
            cls, config = internals.read_algorithm(checkpoint)
            # The recorded class still has its with_parameters data; the checkpoint's has dead references.
            if trainable is not None and hasattr(trainable, "get_default_config"):
                cls = trainable
            internals.fit_this_process(config)
            changed = _override(cls, config, overrides, is_whole=(checkpoint / STATE).exists())
            if releases.other_ray:
                unchosen = defaults.recorded_defaults(selected.attempts) - changed
                config = defaults.without_rejected(cls, config, unchosen)
            return restored_algorithm(cls, config, releases, changed)


def _override(
    cls: type[Algorithm], config: AlgorithmConfig, overrides: Mapping[str, object], is_whole: bool
) -> set[str]:
    """Put the overrides into a config, and return all names of the settings that they change."""
    if not overrides:
        return set()
    settings = config.to_dict()
    spelled = translate(cls, settings, overrides, is_whole)
    before = {key: settings.get(key) for key in spelled}
    config.update_from_dict(merged(before, spelled, Mapping))
    return {name for key in spelled for name in spellings(key)}


def restored_algorithm(
    cls: type[Algorithm], config: AlgorithmConfig, releases: "Releases", changed: set[str]
) -> Algorithm:
    """Build an algorithm, and give it what the checkpoint of `releases` has learned."""
    from tune_resume._rllib.state.loading import restoring_learned_state  # which imports Ray

    with warm.suspended():
        algorithm = cls(config=config)
    try:
        with restoring_learned_state(algorithm, releases.checkpoint, releases.selected.folder, changed):
            internals.restore_algorithm(algorithm, releases.checkpoint)
        releases.check_algorithm(algorithm)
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
    except ResumeError:
        raise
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
