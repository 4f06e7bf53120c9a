"""A class trainable in its actor: where Tune stores its checkpoints, and which of its calls are Tune's."""

import functools
import inspect
from typing import TYPE_CHECKING, Any

from tune_resume._ray.contract import attributes_set_by

if TYPE_CHECKING:  # it imports numpy, which must wait until Ray has limited the worker's threads
    from pyarrow.fs import FileSystem

TRAINABLE = "ray.tune.trainable.trainable:Trainable"

Location = tuple[str, "FileSystem"]


def is_class_trial(trainable: object) -> bool:
    """Tell whether this is the actor itself, and not a function's wrapper or what a trial builds."""
    return hasattr(type(trainable), "__ray_terminate__") and not is_function(trainable)


def is_function(trainable: object) -> bool:
    from ray.tune.trainable import FunctionTrainable

    return isinstance(trainable, FunctionTrainable)


def has_own(cls: type, method: str) -> bool:
    """Tell whether a class overrides one of `Trainable`'s methods. An actor's class wraps them all."""
    from ray.tune import Trainable

    return inspect.unwrap(getattr(cls, method)) is not inspect.unwrap(getattr(Trainable, method))


def saves_when_asked(cls: type, carries_state: bool) -> bool:
    """Tell whether a class can save and load, by its own methods or by ours. A function's wrapper cannot."""
    from ray.tune.trainable import FunctionTrainable

    if issubclass(cls, FunctionTrainable):
        return False
    return has_own(cls, "load_checkpoint") if has_own(cls, "save_checkpoint") else carries_state


@functools.cache
def tunes_attributes() -> frozenset[str]:
    """Return the attributes that `Trainable`'s own methods set, and the methods that we replace."""
    from ray.tune import Trainable

    names = {"save_checkpoint", "load_checkpoint"}
    for method in filter(inspect.isfunction, vars(Trainable).values()):
        names |= attributes_set_by(inspect.unwrap(method).__code__)
    return frozenset(names)


def trial_id_in(config: Any) -> str:
    """Return the id that Tune has put into the config that it builds a trainable with."""
    from ray.tune.result import TRIAL_INFO

    return str(config[TRIAL_INFO].trial_id)


def last_result(trainable: Any) -> dict[str, object] | None:
    return trainable._last_result  # type: ignore[no-any-return]


def reported_checkpoint(function: Any) -> Any:
    """Return the checkpoint that a function has handed over with its last result, or None."""
    return getattr(function._last_training_result, "checkpoint", None)


def experiment_of(storage: Any) -> Location:
    return storage.experiment_fs_path, storage.storage_filesystem


def storage_of(trainable: Any) -> Any:
    return trainable._storage


def name_of(storage: Any) -> str:
    """Return the name of the trial's folder. An RLlib algorithm has "default" for its trial's id and name."""
    return str(storage.trial_dir_name)


def next_checkpoint(storage: Any) -> tuple[Location, int]:
    """Return the trial's folder, and the number that its next checkpoint will get."""
    return (storage.trial_fs_path, storage.storage_filesystem), storage.current_checkpoint_index + 1


def restored_by_tune(source: object = None, *_: object) -> Location | None:
    """Return where the checkpoint is, if Tune has called `restore`. A user passes it without a result."""
    checkpoint = getattr(source, "checkpoint", None)
    return (checkpoint.path, checkpoint.filesystem) if checkpoint else None
