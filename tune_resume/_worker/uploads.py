"""What a worker tells the driver about a checkpoint that it has stored: its files' sizes and checksums.

On remote storage the journal costs one request for each checkpoint. In return the driver need not list the
files, and the worker writes small ones to S3 in one request each.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import wrapt

from tune_resume._common.containment import contained
from tune_resume._ray.patches import on_import, replaced
from tune_resume._worker.checkpoint_use import is_in_train_worker

_METADATA = ".metadata.json"  # which `Checkpoint.set_metadata` may rewrite at any time
_NOTE = "_tune_resume_files"
_LOSS = "Checkpoints get no checksums, so a resume may not notice damage to them"


class Upload(NamedTuple):
    sizes: dict[str, int]
    checksums: dict[str, int]


@functools.cache
def describe_uploads() -> None:
    on_import("ray.train._internal.storage", _patch, _LOSS)


def take_description(checkpoint: Any) -> Upload:
    """Empty under Ray Train, whose workers each upload a part."""
    return Upload(*vars(checkpoint).pop(_NOTE, ({}, {})))


def _patch(module: Any) -> None:
    wrapt.wrap_function_wrapper(module.StorageContext, "persist_current_checkpoint", _upload)


def _upload(persist: Callable[..., Any], storage: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    from tune_resume._record.folder import Folder, for_writing

    filesystem = writer = storage.storage_filesystem
    with contained("Checkpoints are written to S3 in as many requests as under plain Ray"):
        writer = for_writing(filesystem)
    if writer is filesystem:
        uploaded = persist(*args, **options)
    else:
        with replaced(storage, "storage_filesystem", writer):
            uploaded = persist(*args, **options)
        uploaded.filesystem = filesystem
    with contained(_LOSS):
        at_hand = uploaded if filesystem.type_name == "local" else args[0]
        folder = Folder.at(at_hand.path, at_hand.filesystem)
        if folder.is_local and not is_in_train_worker():
            sizes = folder.sizes()
            checksums = {name: folder.checksum(name) for name in sizes if name != _METADATA}
            setattr(uploaded, _NOTE, (sizes, checksums))
    return uploaded
