"""List and look at files on any filesystem, with what those from fsspec need beyond pyarrow's own."""

from collections.abc import Iterator
from typing import Any

from pyarrow.fs import FileInfo, FileSelector, FileSystem, PyFileSystem, SubTreeFileSystem


def fsspec_of(filesystem: FileSystem) -> Any:
    """Return the fsspec filesystem that this one hands its paths to, or None."""
    return getattr(filesystem.handler, "fs", None) if isinstance(filesystem, PyFileSystem) else None


def uncached(filesystem: FileSystem) -> FileSystem:
    """Return the filesystem with its cached listings dropped, since other processes write there too.

    A copy without a cache would not do: Ray reads through the user's, which must know what we have moved.
    """
    for layer in _fsspec_layers(filesystem):
        layer.invalidate_cache()
    return filesystem


def lists_folders(filesystem: FileSystem) -> bool:
    """Tell whether a listing is known to show a folder that no object marks. That of GCS does not."""
    while isinstance(filesystem, SubTreeFileSystem):
        filesystem = filesystem.base_fs
    return filesystem.type_name in ("local", "s3", "abfs", "hdfs") or fsspec_of(filesystem) is not None


def listing(filesystem: FileSystem, root: str, recursive: bool) -> dict[str, FileInfo]:
    """Return what is in a folder, by its name within that. A missing folder is empty."""
    try:
        infos = uncached(filesystem).get_file_info(
            FileSelector(root, allow_not_found=True, recursive=recursive)
        )
    except (NotADirectoryError, FileNotFoundError):
        return {}
    # fsspec answers with its own spelling of the root, which is absolute and has no protocol.
    respell = getattr(fsspec_of(filesystem), "_strip_protocol", str)
    prefixes = [f"{spelling.strip('/')}/".lstrip("/") for spelling in (respell(root), root)]
    found = {}
    for info in infos:
        path = info.path.lstrip("/")
        name = path[
            len(next((prefix for prefix in prefixes if f"{path}/".startswith(prefix)), prefixes[-1])) :
        ]
        if name and not (info.is_file and name.endswith("/")):  # the empty object that stands for a folder
            found[name.strip("/")] = info
    return found


def _fsspec_layers(filesystem: FileSystem) -> Iterator[Any]:
    while isinstance(filesystem, SubTreeFileSystem):
        filesystem = filesystem.base_fs
    layer, seen = fsspec_of(filesystem), set()
    while hasattr(layer, "invalidate_cache") and id(layer) not in seen:
        yield layer
        seen.add(id(layer))
        layer = getattr(layer, "fs", None)  # such as the one inside a DirFileSystem
