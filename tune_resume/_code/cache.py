"""Each machine keeps its copies of recorded source and artifacts in a cache that is private to the user."""

import contextlib
import filecmp
import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tune_resume.errors import ResumeError

logger = logging.getLogger(__name__)

_LOCK_TIMEOUT_S = 120.0


def cached(
    kind: str,
    digest: str,
    fill: Callable[[Path], object],
    is_fixed: Callable[[Path], bool] = lambda file: True,
) -> Path:
    """Return a folder with the files that `fill` writes.

    The folder is filled once, and again if a file that `is_fixed` has changed. Code that runs from the
    folder may write there, so nothing in it is ever deleted.
    """
    faults = []
    for cache in _cache_roots():
        try:
            return _filled(_checked_private(cache) / kind / digest, fill, is_fixed)
        except OSError as error:  # compute nodes often have a read-only or full home
            faults.append(f"{cache} ({error})")
    raise ResumeError(
        f"Cannot fill a cache in {' or '.join(faults)}. Set TUNE_RESUME_CACHE to a folder that you can write."
    )


def private_folder(kind: str) -> Path:
    """Return a folder in the cache for files of our own. Raises `OSError` if there is no usable cache."""
    *preferred, last = _cache_roots()
    for cache in preferred:
        with contextlib.suppress(OSError):
            return _checked_private(cache) / kind
    return _checked_private(last) / kind


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep this machine's other processes out of a block. If the lock cannot be had, the block still runs."""
    from tune_resume._record.locks import lock_at  # only now, so that a warm cache costs no import

    with contextlib.ExitStack() as exits:
        if lock := lock_at(folder.with_suffix(".lock")):
            with contextlib.suppress(OSError):  # which includes a timeout
                exits.enter_context(lock.acquire(timeout=_LOCK_TIMEOUT_S))
        yield


def _cache_roots() -> Iterator[Path]:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tune_resume"
    if chosen := os.environ.get("TUNE_RESUME_CACHE"):
        yield Path(chosen).absolute()
    elif usual.is_absolute():  # a container's user may have no home
        yield usual

    import getpass  # only now, as is the search for a temporary folder, which writes a file

    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    yield Path(tempfile.gettempdir(), f"tune_resume-{user}")


def _checked_private(cache: Path) -> Path:
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    if hasattr(os, "getuid") and cache.stat().st_uid != os.getuid():
        raise PermissionError("it belongs to another user")
    if not os.access(cache, os.W_OK):
        raise PermissionError("it is read-only")
    return cache


def _filled(folder: Path, fill: Callable[[Path], object], is_fixed: Callable[[Path], bool]) -> Path:
    """Fill the folder. Files arrive by renaming, so this is safe in parallel; the lock only saves work."""
    stamps = folder.with_suffix(".json")
    if _is_untouched(folder, stamps):
        return folder

    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder), tempfile.TemporaryDirectory(dir=folder.parent, prefix="filling-") as scratch:
        if _is_untouched(folder, stamps):
            return folder
        fresh = Path(scratch, "files")
        fresh.mkdir()
        fill(fresh)

        names = _names_in(fresh)
        fixed = {name for name in names if is_fixed(fresh / name)}
        for name in names:
            if name in fixed or not os.path.lexists(folder / name):
                _move_in(fresh / name, folder / name)

        fresh_stamps = Path(scratch, "stamps")
        fresh_stamps.write_text(json.dumps({name: _stamp(folder / name) for name in fixed}), "utf-8")
        fresh_stamps.replace(stamps)
    return folder


def _move_in(fresh: Path, target: Path) -> None:
    """Move a file to `target`. Another version that is there is kept under a new name."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_file() and filecmp.cmp(fresh, target, shallow=False):
        return
    if os.path.lexists(target):
        kept = target.with_name(f"{target.name}.changed-{os.urandom(3).hex()}")
        with contextlib.suppress(FileNotFoundError):
            target.rename(kept)
            logger.warning(
                "%s was written to. It is as recorded again, and the change is in %s.", target, kept
            )
    fresh.replace(target)


def _names_in(folder: Path) -> list[str]:
    return [str(Path(top, name).relative_to(folder)) for top, _, names in os.walk(folder) for name in names]


def _stamp(path: str | Path) -> list[int]:
    stat = os.stat(path)
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


def _is_untouched(folder: Path, stamps: Path) -> bool:
    try:
        expected = json.loads(stamps.read_bytes())
        return all(_stamp(f"{folder}{os.sep}{name}") == stamp for name, stamp in expected.items())
    except (OSError, ValueError):
        return False
