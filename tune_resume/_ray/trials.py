"""The private side of Tune's `Trial`: building one, its config with placeholders, and its checkpoints."""

import bisect
import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any, cast

from pyarrow.fs import FileSystem
from ray import train, tune
from ray.train._internal import checkpoint_manager
from ray.train._internal.session import _TrainingResult
from ray.tune.experiment import Trial
from ray.tune.experiment.config_parser import _create_trial_from_spec, _make_parser

from tune_resume._ray import protocols
from tune_resume._ray.patches import Function, around, patched
from tune_resume._record.folder import Folder

Checkpoint = getattr(tune, "Checkpoint", None) or train.Checkpoint  # it moved to ray.tune after 2.8
TrainingResult = _TrainingResult
_parser = cache(_make_parser)


def build(spec: Mapping[str, object], name: str, unresolved: object, **identity: object) -> protocols.Trial:
    """Make a trial of an experiment without calling the user's functions that name it and its folder."""
    plain = {**spec, "config": {}, "trial_name_creator": None, "trial_dirname_creator": None}
    trial = _create_trial_from_spec(plain, _parser(), **identity)
    trial.custom_trial_name = name if spec["trial_name_creator"] else None
    trial._Trial__unresolved_config = unresolved
    return cast(protocols.Trial, trial)


def from_tunes_state(state: str, metadata: str) -> Trial:
    """Load a trial from the two texts that Tune saves of it."""
    trial = Trial.from_json_state(state, stub=True)
    trial.restore_run_metadata(metadata)
    return trial


def unresolved_config(trial: Trial) -> object:
    """Return a trial's config with placeholders in place of the objects of `param_space`."""
    return trial._Trial__unresolved_config


def folder_of(trial: Trial) -> str:
    """Return the name of a trial's folder, or the one that it would get."""
    return str(trial.relative_logdir or trial._generate_dirname())


def has_actor(trial: Trial) -> bool:
    return bool(trial.temporary_state.ray_actor)


def forget_location(trial: Trial) -> None:
    """Clear the host and the process that replayed results have given a trial."""
    trial.set_location(type(trial.temporary_state.location)())


def wait_for_upload(trial: Trial) -> None:
    if trial.storage.syncer:
        trial.storage.syncer.wait()


def tracked_checkpoints(trial: Trial) -> list[protocols.TrainingResult]:
    """Return the checkpoints that Tune keeps of a trial, with the latest one last."""
    manager = trial.run_metadata.checkpoint_manager
    return list(filter(None, [*manager._checkpoint_results, manager.latest_checkpoint_result]))


def save_after_each_result(trial: Trial) -> None:
    """Set a checkpoint frequency of 1, which `tune.run` itself refuses for a function."""
    trial.run_metadata.checkpoint_manager.checkpoint_config.checkpoint_frequency = 1


def checkpoint_score(trial: Trial) -> tuple[str, str]:
    """Return the metric and the mode by which Tune ranks a trial's checkpoints. The first may be empty."""
    config = trial.run_metadata.checkpoint_manager.checkpoint_config
    return config.checkpoint_score_attribute or "", config.checkpoint_score_order or "max"


def register_checkpoints(trial: Trial, results: Iterable[object]) -> None:
    """Register checkpoints in turn. Their scores are cached, since Tune would work all out again for each."""
    scores: list[Any] = []

    def insert(original: Function, ranked: list[object], item: object, key: Function, **more: object) -> None:
        if more or len(scores) != len(ranked):  # Tune has dropped one, so few are kept
            scores.clear()
            original(ranked, item, key=key, **more)
        else:
            score = key(item)
            index = bisect.bisect_right(scores, score)
            scores.insert(index, score)
            ranked.insert(index, item)

    with patched(checkpoint_manager, "_insert_into_sorted_list", around(insert)):
        for result in results:
            trial.run_metadata.checkpoint_manager.register_checkpoint(result)


def set_latest_checkpoint(trial: Trial, result: object) -> None:
    """Make this the checkpoint that a trial restores, without ranking it among the others."""
    trial.run_metadata.checkpoint_manager._latest_checkpoint_result = result


@contextlib.contextmanager
def registering(trial: Trial, is_ranked: bool, delete: Callable[[FileSystem, str], None]) -> Iterator[None]:
    """Change how Tune registers checkpoints for a block. Old ones go to `delete(fs, fs_path)`."""
    manager = trial.run_metadata.checkpoint_manager
    unranked = partial(set_latest_checkpoint, trial)
    with (
        patched(checkpoint_manager, "_delete_fs_path", lambda _: delete),
        patched(manager, "register_checkpoint", lambda ranked: ranked if is_ranked else unranked),
    ):
        yield


def relative_path(checkpoint: protocols.Checkpoint) -> str:
    """Return a checkpoint's path within its experiment."""
    return "/".join(str(checkpoint.path).replace("\\", "/").rstrip("/").split("/")[-2:])


def checkpoint_at(experiment: Folder, path: str) -> object:
    """Return Tune's `Checkpoint` for a path within an experiment."""
    return Checkpoint(experiment.path(path), filesystem=experiment.filesystem)
