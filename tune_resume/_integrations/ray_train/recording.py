"""What Ray Train's controller and workers leave for a resume.

Every worker imports this module, and only Train's controller needs `reports`, so that is imported late.
"""

import os
from pathlib import Path
from typing import Any

from tune_resume._common.containment import contained, ignored
from tune_resume._ray import train
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import Function, around, patch_on_import

LOSS = "The history of a trial that runs Ray Train may lack the last results before an interruption"

# Attributes that we give Train's objects.
_LOG = "_tune_resume_log"  # the checkpoint manager: all its reports
_SAVED_LOG = "_tune_resume_saved_log"  # the same: those up to its last checkpoint
_ASKED_AT = "_tune_resume_asked_at"  # a worker's context: its count of reports when it first asked


def keep_reports(kv: ClusterKV) -> None:
    """Have the controller store its last reports with its list of checkpoints, and never half of that."""

    def after_report(original: Function, manager: object, *args: object, **options: Any) -> object:
        with contained(LOSS):
            _log_report(kv, manager, *args, **options)
        return original(manager, *args, **options)

    patch_on_import(train.TAKE_REPORT, around(after_report))
    patch_on_import(train.DUMP_SNAPSHOT, around(_dump_snapshot))
    patch_on_import(train.LOAD_SNAPSHOT, around(_load_snapshot))
    patch_on_import(train.WRITE_SNAPSHOT, around(_write_snapshot))


def watch_workers(kv: ClusterKV) -> None:
    """Leave a mark for each run in which a worker asks for its checkpoint."""

    def get(original: Function, context: Any, *args: object, **options: object) -> object:
        with contained(LOSS):
            if _ASKED_AT not in vars(context):
                kv.put(f"asked/{context.get_experiment_name()}", "1")
                vars(context)[_ASKED_AT] = context.report_call_index
        return original(context, *args, **options)

    for getter in train.CHECKPOINT_GETTERS:
        patch_on_import(getter, around(get))


def has_asked(kv: ClusterKV, run_name: str) -> bool:
    """Tell whether a worker of a run has asked for its checkpoint in this attempt."""
    return bool(kv.get(f"asked/{run_name}"))


def reports_just_restored() -> int:
    """Return how many reports lead up to the checkpoint that this worker was given, until it reports."""
    context = train.current_context()
    asked_at: int = vars(context).get(_ASKED_AT, 0) if context else 0
    return asked_at if asked_at and asked_at == context.report_call_index else 0


def _log_report(kv: ClusterKV, manager: object, training_report: Any, metrics: Any) -> None:
    from tune_resume._integrations.ray_train.reports import Report, ReportLog

    state = vars(manager)
    storage = train.storage_of(manager)
    checkpoint = training_report.checkpoint
    name = storage.extract_checkpoint_dir_name_from_path(checkpoint.path) if checkpoint else ""
    state[_LOG] = state.get(_LOG, ReportLog()).followed_by(Report.of(name, metrics))
    if not checkpoint:
        return
    if _SAVED_LOG in state and not has_asked(kv, storage.experiment_dir_name):  # one may be a final model
        contained.warn_once(
            "Train's get_checkpoint",
            "Ray Train's workers report checkpoints and have never called ray.train.get_checkpoint(), "
            "so a resume cannot go on from them. Call it before the training loop, and load what it returns.",
        )
    state[_SAVED_LOG] = state[_LOG]


def _dump_snapshot(original: Function, manager: object) -> str:
    snapshot: str = original(manager)
    with contained(LOSS):
        from tune_resume._integrations.ray_train.reports import ReportLog

        log: ReportLog = vars(manager).get(_SAVED_LOG, ReportLog())
        return log.added_to(snapshot)
    return snapshot


def _load_snapshot(original: Function, manager: object, snapshot: str) -> None:
    original(manager, snapshot)
    with contained(LOSS):
        from tune_resume._integrations.ray_train.reports import ReportLog

        vars(manager)[_LOG] = vars(manager)[_SAVED_LOG] = ReportLog.in_snapshot(snapshot)


def _write_snapshot(original: Function, manager: object) -> None:
    """Write the snapshot to a disk in one step, if that works.

    Train empties the file and then fills it, and after a kill in between it refuses the whole run.
    """
    with ignored():  # Train's own way then works, or raises what it would have
        storage = train.storage_of(manager)
        if storage.storage_filesystem.type_name == "local":
            new = Path(f"{storage.checkpoint_manager_snapshot_path}.new")
            new.write_bytes(train.snapshot_of(manager).encode())
            os.replace(new, storage.checkpoint_manager_snapshot_path)
            return
    original(manager)
