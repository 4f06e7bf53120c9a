"""The session of a function trainable, and the storage that its checkpoints go through, in a worker."""

import sys

_SESSION = "ray.train._internal.session"
RESET, REPORT = f"{_SESSION}:_TrainSession.reset", f"{_SESSION}:_TrainSession.report"
LOADED_CHECKPOINT = f"{_SESSION}:_TrainSession.loaded_checkpoint"
PERSIST_CHECKPOINT = "ray.train._internal.storage:StorageContext.persist_current_checkpoint"


def is_in_train_worker() -> bool:
    """Tell whether this is one of Ray Train's workers, whose sessions have a rank."""
    return getattr(getattr(sys.modules.get(_SESSION), "_session", None), "world_rank", None) is not None
