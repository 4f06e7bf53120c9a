"""In a worker: the session of a function trainable, its storage, and a Ray Train run that it starts."""

import copy
import queue
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

_SESSION = "ray.train._internal.session"
RESET = f"{_SESSION}:_TrainSession.reset"
REPORT = f"{_SESSION}:_TrainSession.report"
LOADED_CHECKPOINT = f"{_SESSION}:_TrainSession.loaded_checkpoint"
NEXT_RESULT = f"{_SESSION}:_TrainSession.get_next"
_FUNCTION = "ray.tune.trainable.function_trainable:FunctionTrainable"
STEP = f"{_FUNCTION}.step"
LOAD_CHECKPOINT = f"{_FUNCTION}.load_checkpoint"
RETURNED = "__duplicate__"  # the key of a result that is no row, and that Tune's actor does not count
PERSIST_CHECKPOINT = "ray.train._internal.storage:StorageContext.persist_current_checkpoint"

# Ray Train v2. `fit` runs in the trial's actor, the manager in Train's controller, the context in a worker.
FIT = "ray.train.v2.api.data_parallel_trainer:DataParallelTrainer.fit"
_MANAGER = "ray.train.v2._internal.execution.checkpoint.checkpoint_manager:CheckpointManager"
TAKE_REPORT = f"{_MANAGER}.after_report"
WRITE_SNAPSHOT = f"{_MANAGER}._write_state_to_storage"
DUMP_SNAPSHOT = f"{_MANAGER}._save_state"
LOAD_SNAPSHOT = f"{_MANAGER}._load_state"
_CONTEXT = "ray.train.v2._internal.execution.context"
CHECKPOINT_GETTERS = (
    f"{_CONTEXT}:TrainContext.get_checkpoint",
    f"{_CONTEXT}:TrainContext.get_all_reported_checkpoints",
)
REPORT_IN_WORKER = f"{_CONTEXT}:TrainContext.report"
AGREE_ON_NAME = f"{_CONTEXT}:TrainContext._sync_checkpoint_dir_name_across_ranks"
RUN_IN_WORKER = "ray.train.v2._internal.execution.worker_group.thread_runner:ThreadRunner.run"
SNAPSHOT = "checkpoint_manager_snapshot.json"  # in the run's folder; Train goes on from what it lists
CHECKPOINT_KEY = "checkpoint_path"  # which `TuneReportCallback` adds to a result
DEFAULT_RUN_NAME = "ray_train_run-"  # and the time of day


def current_session() -> Any:
    """Return the session of the function trainable that runs in this process, or None."""
    return getattr(sys.modules.get(_SESSION), "_session", None)


def is_in_function_trial() -> bool:
    return current_session() is not None and not is_in_train_worker()


def given_checkpoint() -> Any:
    """Return the checkpoint that Tune has given the function, or None. It does not count as asked for."""
    return vars(current_session()).get("loaded_checkpoint")


def result_of(metrics: dict[str, object], checkpoint: object = None) -> Any:
    return sys.modules[_SESSION]._TrainingResult(checkpoint, metrics)


def halt(session: Any, values: dict[str, object]) -> None:
    """In the function's thread: give the driver a result that is no row, and wait for the next step."""
    session._report_training_result(result_of({**values, RETURNED: True}))


def next_result_within(session: Any, seconds: float) -> Any:
    """Let the function go on, and return its next result. With None, it is still running or has failed."""
    if not session._first_report:
        session.continue_lock.release()
    session._first_report = True  # so that nobody releases it again before it has halted
    try:
        result = session.result_queue.get(timeout=seconds)
    except queue.Empty:
        return None
    session._first_report = False
    return result


def has_default_storage(run_config: Any) -> bool:
    from ray.train.constants import DEFAULT_STORAGE_PATH

    return bool(run_config.storage_path == DEFAULT_STORAGE_PATH)


def current_context() -> Any:
    """Return the context of the Train v2 worker that this process is, or None."""
    return getattr(sys.modules.get(_CONTEXT), "_train_context", None)


def is_in_train_worker() -> bool:
    """Tell whether this is one of the workers of Ray Train v1, whose sessions have a rank."""
    return getattr(current_session(), "world_rank", None) is not None


def storage_of(manager: Any) -> Any:
    return manager._storage_context


def snapshot_of(manager: Any) -> str:
    """Return the JSON in which Train's checkpoint manager lists its checkpoints."""
    return str(manager._save_state())


def move_run(run_config: Any, storage_path: str, filesystem: object) -> None:
    """Have a Train run that has not begun store its files elsewhere."""
    run_config.storage_path = storage_path
    run_config.storage_filesystem = filesystem
    vars(run_config).pop("storage_context", None)  # a cached property


def sending_to(report: Callable[[dict[str, object]], None], forwarder: object) -> object:
    """Return a copy of a `TuneReportCallback` that calls `report`, and leaves its queue alone."""
    direct: Any = copy.copy(forwarder)
    direct._training_actor_item_queue = SimpleNamespace(put=report)
    return direct


def wait_until_forwarded(forwarder: Any) -> None:
    """Wait for Tune to empty a `TuneReportCallback`'s queue. A function that ends before that can hang."""
    is_empty = False
    while not is_empty:
        is_empty = forwarder._training_actor_item_queue.empty()
        time.sleep(0.1)  # also after the last one has left the queue, for it to reach the session
