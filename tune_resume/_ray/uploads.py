"""A worker's upload of a checkpoint to remote storage, in fewer requests.

The journal costs one for each checkpoint. In return the worker tells the driver the files' sizes, which it
would have to list, and writes small files to S3 in one request each.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import wrapt

from tune_resume._ray.patches import replaced

_NOTE = "_tune_resume_sizes"


@functools.cache
def economise() -> None:
    wrapt.register_post_import_hook(_patch, "ray.train._internal.storage")


def take_sizes(checkpoint: Any) -> dict[str, int] | None:
    """None on a local disk, and under Ray Train, whose workers each upload a part."""
    sizes: dict[str, int] | None = vars(checkpoint).pop(_NOTE, None)
    return sizes


def _patch(module: Any) -> None:
    wrapt.wrap_function_wrapper(module.StorageContext, "persist_current_checkpoint", _upload)


def _upload(persist: Callable[..., Any], storage: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    filesystem = storage.storage_filesystem
    if not args or filesystem.type_name == "local":
        return persist(*args, **options)
    from tune_resume._record.folder import Folder, for_writing

    with replaced(storage, "storage_filesystem", for_writing(filesystem)):
        uploaded = persist(*args, **options)
    uploaded.filesystem = filesystem
    with contextlib.suppress(Exception):  # the driver then lists the files itself
        setattr(uploaded, _NOTE, Folder.at(args[0].path, args[0].filesystem).sizes())
    return uploaded
