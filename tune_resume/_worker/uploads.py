"""What a worker tells the driver about a checkpoint that it has stored: its files' sizes and checksums.

On remote storage the journal costs one request for each checkpoint. In return the driver need not list the
files, and the worker writes small ones to S3 in one request each.
"""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tune_resume._common.containment import contained, ignored
from tune_resume._ray.patches import Function, patch_on_import, patched
from tune_resume._ray.train import PERSIST_CHECKPOINT, is_in_train_worker

_METADATA = ".metadata.json"  # which `Checkpoint.set_metadata` may rewrite at any time
_NOTE = "_tune_resume_files"
_LOSS = "Checkpoints get no checksums, so a resume may not notice damage to them"

_AddFiles = Callable[[Path | None], None]

# These belong to the process, as does the patch of Ray that reads them.
first_steps: list[Callable[[], None]] = []  # these run before each checkpoint is stored
_more_checksums: dict[str, int] = {}  # of the save that is under way
_adding: list[_AddFiles] = []  # to that save


class Upload(NamedTuple):
    """The files of a stored checkpoint."""

    sizes: dict[str, int]
    checksums: dict[str, int]


@functools.cache
def describe_uploads() -> None:
    """Have this worker attach an `Upload` to each checkpoint that it stores."""
    patch_on_import(PERSIST_CHECKPOINT, lambda persist: functools.partialmethod(_upload, persist))


@contextlib.contextmanager
def with_more_files(add: _AddFiles | None = None) -> Iterator[None]:
    """Surround a save that may call `add_file`. `add` gets the checkpoint's folder, if that is local."""
    _adding[:] = [add] if add else []
    try:
        yield
    finally:
        _adding.clear()
        _more_checksums.clear()


def new_checkpoint(storage: Any, write: Callable[[Path], None]) -> object:
    """Store a trial's next checkpoint, which `write` puts into a folder. On a disk nothing is copied."""
    from tune_resume._ray.trials import Checkpoint

    storage.current_checkpoint_index += 1
    with contextlib.ExitStack() as exits:
        try:
            if storage.storage_filesystem.type_name == "local":
                folder = storage.checkpoint_fs_path
            else:
                folder = exits.enter_context(tempfile.TemporaryDirectory())
            os.makedirs(folder, exist_ok=True)
            write(Path(folder))
        except Exception:
            _take_back(storage)
            raise
        checkpoint = storage.persist_current_checkpoint(Checkpoint.from_directory(folder))
    storage.persist_artifacts(force=storage.sync_config.sync_artifacts_on_checkpoint)
    return checkpoint


def add_file(name: str, checksum: int) -> None:
    """Have the checkpoint's checksums include a file that it needs, and that lies outside its folder."""
    _more_checksums[name] = checksum


def take_description(checkpoint: object) -> Upload:
    """Detach a checkpoint's `Upload`. It is empty under Ray Train, whose workers each upload a part."""
    return Upload(*vars(checkpoint).pop(_NOTE, ({}, {})))


def _upload(storage: Any, persist: Function, *args: Any, **options: object) -> object:
    """Store a checkpoint through Ray's `persist`, and attach its `Upload`."""
    from tune_resume._record.folder import Folder, for_writing

    for step in first_steps:
        step()
    while _adding:
        add = _adding.pop()
        add(Path(args[0].path) if args[0].filesystem.type_name == "local" else None)

    filesystem = writer = storage.storage_filesystem
    with contained("Checkpoints are written to S3 in as many requests as under plain Ray"):
        writer = for_writing(filesystem)
    try:
        if filesystem.type_name == "local" and args[0].path == storage.checkpoint_fs_path:
            uploaded = type(args[0])(args[0].path, filesystem)  # we have written it in its place
        elif writer is filesystem:
            uploaded = persist(storage, *args, **options)
        else:
            with patched(storage, "storage_filesystem", lambda _: writer):
                uploaded = persist(storage, *args, **options)
            uploaded.filesystem = filesystem
    except Exception:
        if not is_in_train_worker():  # whose checkpoint has the parts of other workers too
            _take_back(storage)
        raise

    with contained(_LOSS):
        at_hand = uploaded if filesystem.type_name == "local" else args[0]
        folder = Folder.at(at_hand.path, at_hand.filesystem)
        if folder.is_local and not is_in_train_worker():
            sizes = folder.sizes()
            checksums = {name: folder.checksum(name) for name in sizes if name != _METADATA}
            setattr(uploaded, _NOTE, (sizes, checksums | _more_checksums))
    return uploaded


def _take_back(storage: Any) -> None:
    """Free the room and the number of a checkpoint that was not stored. The driver never counts it."""
    from tune_resume._record.folder import Folder

    partial = Folder(storage.storage_filesystem, storage.checkpoint_fs_path)
    storage.current_checkpoint_index -= 1
    with ignored():  # the next save writes over it
        partial.delete_tree()
