"""This module pickles searchers and schedulers, with their trials and checkpoints replaced by names."""

from collections.abc import Mapping
from typing import Any

import ray
from ray import tune

from tune_resume._common.containment import ignored
from tune_resume._pickles import portable
from tune_resume._ray import schedulers
from tune_resume._ray.protocols import Trial
from tune_resume._ray.trials import Checkpoint, checkpoint_at, relative_path
from tune_resume._record.record import Record


def dumps(value: object, record: Record) -> bytes:
    return portable.dumps(value, record.blobs, _identify)


def loads(data: bytes, record: Record, trials: Mapping[str, Trial]) -> Any:
    """Load what `dumps` gave, with a resume's trials. A checkpoint that is gone becomes None."""

    def look_up(key: portable.Id) -> object:
        if key[0] == "checkpoint" and key[1] and record.folder.exists(key[1]):
            return checkpoint_at(record.folder, key[1])
        return trials[str(key[1])] if key[0] == "trial" else None

    return portable.loads(data, record.blobs, look_up)


def _identify(item: object) -> portable.Id | None:
    if isinstance(item, tune.experiment.Trial):
        return "trial", item.trial_id
    if isinstance(item, schedulers.PendingSave):
        with ignored():
            return "checkpoint", relative_path(ray.get(item.future, timeout=5).checkpoint)
        return "checkpoint", None
    if isinstance(item, Checkpoint):
        return "checkpoint", relative_path(item)
    if isinstance(item, ray.ObjectRef | ray.actor.ActorHandle):  # in the configs inside results
        return "dropped", None
    return None
