"""A class trainable in its actor: where Tune stores its checkpoints, and which of its calls are Tune's."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # it imports numpy, which must wait until Ray has limited the worker's threads
    from pyarrow.fs import FileSystem

TRAINABLE = "ray.tune.trainable.trainable:Trainable"

Location = tuple[str, "FileSystem"]


def is_class_trial(trainable: object) -> bool:
    """Tell whether this is the actor itself, and not a function's wrapper or what a trial builds."""
    from ray.tune.trainable import FunctionTrainable

    return hasattr(type(trainable), "__ray_terminate__") and not isinstance(trainable, FunctionTrainable)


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
