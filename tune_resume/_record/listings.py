"""Lists files on any filesystem. One that wraps fsspec has a cache and its own spelling of paths."""

from typing import Any

from pyarrow.fs import FileInfo, FileSelector, FileSystem, PyFileSystem, SubTreeFileSystem


def fsspec_of(filesystem: FileSystem) -> Any:
    """Return the fsspec filesystem that this one hands its paths to, or None."""
    return getattr(filesystem.handler, "fs", None) if isinstance(filesystem, PyFileSystem) else None


def fsspec_spelling(filesystem: FileSystem, path: str) -> str:
    """Return a path as fsspec spells it, absolute and without a protocol. Without fsspec it is unchanged."""
    respell = getattr(fsspec_of(filesystem), "_strip_protocol", str)
    return str(respell(path))


def uncached(filesystem: FileSystem) -> FileSystem:
    """Return the filesystem with its cached listings dropped, since other processes write there too.

    A copy without a cache would not do: Ray reads through the user's, which must know what we have moved.
    """
    layer = fsspec_of(_base_of(filesystem))
    seen = set()
    while hasattr(layer, "invalidate_cache") and id(layer) not in seen:
        layer.invalidate_cache()
        seen.add(id(layer))
        layer = getattr(layer, "fs", None)  # such as the one inside a DirFileSystem
    return filesystem


def lists_folders(filesystem: FileSystem) -> bool:
    """Tell whether a listing is known to show a folder that no object marks. That of GCS does not."""
    base = _base_of(filesystem)
    return base.type_name in ("local", "s3", "abfs", "hdfs") or fsspec_of(base) is not None


def listing(filesystem: FileSystem, root: str, recursive: bool) -> dict[str, FileInfo]:
    """Return the files and folders under `root`, by their relative names. A missing folder is empty."""
    selector = FileSelector(root, allow_not_found=True, recursive=recursive)
    try:
        infos = uncached(filesystem).get_file_info(selector)
    except (NotADirectoryError, FileNotFoundError):
        return {}

    plain = _as_prefix(root)
    respelled = _as_prefix(fsspec_spelling(filesystem, root))  # fsspec answers in its own spelling
    found = {}
    for info in infos:
        path = info.path.lstrip("/")
        prefix = respelled if f"{path}/".startswith(respelled) else plain
        name = path[len(prefix) :]
        if name and not (info.is_file and name.endswith("/")):  # the empty object that stands for a folder
            found[name.strip("/")] = info
    return found


def _as_prefix(folder: str) -> str:
    return f"{folder.strip('/')}/".lstrip("/")


def _base_of(filesystem: FileSystem) -> FileSystem:
    while isinstance(filesystem, SubTreeFileSystem):
        filesystem = filesystem.base_fs
    return filesystem
