"""Handles stand in for objects and files that must not go through pickle.

`Lazy` and `Artifact` are pickled into experiments: their names and fields are part of the record format.
"""

from __future__ import annotations

import os
import sys
import threading
import traceback
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar, cast

from tune_resume._code import artifacts
from tune_resume._code.cache import cached
from tune_resume._record.artifacts import files_of, index_of
from tune_resume._record.blobs import digest_of
from tune_resume.errors import ResumeError

T = TypeVar("T")

# These belong to the process, since a lazy object is built once in each.
_built: dict[str, object] = {}  # by the handle's key
_handles: dict[int, Lazy[object]] = {}  # by the id of the built object
_building = threading.RLock()


@dataclass(frozen=True, eq=False, repr=False)
class Lazy(Generic[T]):
    """Stands in for an object that each process builds for itself. Make one with `lazy`."""

    function: Callable[..., T]
    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    key: str = field(default_factory=lambda: uuid.uuid4().hex)  # copies share it, and so the built object

    def get(self) -> T:
        """Return the object, which is built at the first call in each process."""
        with _building:
            if self.key not in _built:
                kwargs = {name: _with_paths(value) for name, value in self.kwargs.items()}
                built = self.function(*map(_with_paths, self.args), **kwargs)
                _built[self.key] = built
                if not isinstance(built, int | float | type | None):  # unrelated values share their ids
                    _handles[id(built)] = Lazy(self.function, self.args, self.kwargs, self.key)
            return cast(T, _built[self.key])

    def __deepcopy__(self, memo: object) -> Lazy[T]:
        return self

    def __repr__(self) -> str:
        return f"lazy({getattr(self.function, '__name__', type(self.function).__name__)})"


def lazy(fn: Callable[..., T], /, *args: object, **kwargs: object) -> Lazy[T]:
    """Stand in for an object that does not pickle, or is too large to, by building it in each process.

    Example:
        ```python
        env_config = {"encoder": lazy(keras.models.load_model, artifact("encoder.h5"))}
        encoder = env_config["encoder"].get()  # in the env
        ```

    Args:
        fn: The function that builds the object. The function and its arguments are pickled, and its result
            never is.
        *args: Its positional arguments. An `artifact` among them arrives as a path.
        **kwargs: Its keyword arguments, with artifacts as paths too.

    Returns:
        A handle whose `get()` returns `fn(*args, **kwargs)`, which it calls once in each process.

    Raises:
        ResumeError: If `fn` cannot be called.
    """
    if not callable(fn):
        raise ResumeError(
            f"lazy() got a {type(fn).__name__}, which cannot be called. "
            "Pass the function that builds the object, then its arguments: lazy(load_model, path)."
        )
    return Lazy(fn, args, kwargs)


def lazy_values() -> dict[int, Lazy[object]]:
    """Return the handles of all objects that this process has built, by those objects' ids."""
    return _handles


def _with_paths(argument: object) -> object:
    """Replace each artifact in an argument with its path."""
    if type(argument) is list or type(argument) is tuple:
        return type(argument)(map(_with_paths, argument))
    if type(argument) is dict:
        return {key: _with_paths(value) for key, value in argument.items()}
    return os.fspath(argument) if isinstance(argument, Artifact) else argument


@dataclass(frozen=True, repr=False)
class Artifact(os.PathLike[str]):
    """A path to the original file while that is unchanged, and else to a stored copy. See `artifact`."""

    digest: str
    name: str
    origin: str = field(compare=False)
    stamp: str = field(compare=False)  # tells, without reading it, that the original is unchanged

    def __post_init__(self) -> None:
        artifacts.handles.setdefault(self.digest, self)

    def __reduce__(self) -> tuple[object, ...]:
        return Artifact, (self.digest, self.name, self.origin, self.stamp)

    def __fspath__(self) -> str:
        if _stamp(Path(self.origin)) == self.stamp:
            return self.origin
        if stored := artifacts.local_copy(self.digest):
            return str(stored / self.name)
        if os.path.exists(self.origin):
            return self.origin
        raise ResumeError(
            f"The artifact {self.origin} is gone, and no experiment in this process has stored it. "
            "Put it back, or load the experiment that holds it."
        )

    def __truediv__(self, name: str) -> Path:
        return Path(self, name)

    def __repr__(self) -> str:
        return f"artifact({self.name!r})"


def artifact(path: str | os.PathLike[str]) -> Artifact:
    """Have a file or a folder of any size stored with the experiment that uses it.

    The file is stored once, if the handle is part of what the experiment records or a module makes it as it
    is imported. The handle leads to the original while that is unchanged, and otherwise to a copy of the
    stored version. Under `code="current"`, a module that now names another existing file gets that file.

    Args:
        path: The file or folder, which is read now to compute its hash.

    Returns:
        A handle to use as `Path(handle)` or `os.fspath(handle)`. `str(handle)` is not a path.

    Raises:
        ResumeError: If nothing is at `path`, and the experiment being resumed has not stored it.
    """
    if isinstance(path, Artifact):
        return path
    origin = Path(os.path.abspath(os.path.expanduser(path)))
    module = _importing_module()
    if module and (digest := artifacts.stored_for(module, origin)):
        return Artifact(digest, origin.name, str(origin), "")
    if not origin.exists():
        raise ResumeError(
            f"artifact() found nothing at {origin}. Pass the path of an existing file or folder."
        )

    stamp = _stamp(origin)
    index = index_of(origin)
    handle = Artifact(digest_of(index), origin.name, str(origin), stamp or "")
    artifacts.handles[handle.digest] = handle
    artifacts.indexes[handle.digest] = index
    if module:
        artifacts.places[f"{module}:{origin}"] = handle.digest
    return handle


def _importing_module() -> str | None:
    """Return the module whose import makes this call, even through a function. The script does not count."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>":
            name = frame.f_globals.get("__name__")
            return None if name in ("__main__", "__mp_main__") else name
    return None


def artifact_of(data: bytes, name: str) -> Artifact:
    """Return an artifact with these contents, for which a file is written to the cache."""
    folder = cached("data", digest_of(name.encode() + data), lambda new: (new / name).write_bytes(data))
    return artifact(folder / name)


def _stamp(path: Path) -> str | None:
    """Return a digest of the names, sizes and times of the files at `path`, or None if one is unreadable."""
    try:
        stats = {name: file.stat() for name, file in files_of(path).items()}
    except OSError:
        return None
    listing = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    return digest_of(repr(listing).encode())


def in_essence(value: object) -> object:
    """Return what a handle stands for, which is the same in each run of a script. Other values stay."""
    if isinstance(value, Lazy):
        return {"lazy": value.function, "args": value.args, "kwargs": value.kwargs}
    if isinstance(value, Artifact):
        return f"artifact {value.name} {value.digest[:12]}"
    return value
