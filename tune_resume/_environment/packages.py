"""List the installed packages, and compare their versions and Python's with the record.

Every launch reads the metadata of all packages, so this module reads the files itself. `importlib.metadata`
takes about four times as long, raises on a file that is not UTF-8, and under Python 3.10 finds a package's
modules only in `top_level.txt`, which many wheels lack.
"""

import contextlib
import importlib.metadata
import json
import os
import platform
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tune_resume._common.wording import quoted
from tune_resume._environment.origins import EDITABLE, origin_of
from tune_resume._record.attempt import Attempt
from tune_resume.errors import IncompatibleRecord, ResumeError

_METADATA_FILES = ("METADATA", "PKG-INFO", "entry_points.txt", "top_level.txt")
_METADATA_FOLDER = re.compile(r"\w.*-.+\.(dist|egg)-info")  # a project's own has no version in its name
_HEADER = re.compile(r"^(Name|Version): *(\S+)", re.MULTILINE)
_HEADERS_SIZE = 2000  # the name and the version come first, and a whole README may follow
_TOP_OF_FILE = re.compile(r"^(\w+)(?:/[^,\n]*|(?:\.[^,/\n]*)?)\.(?:py|so|pyd),", re.MULTILINE)


@dataclass(frozen=True)
class Package:
    """An installed package."""

    name: str
    version: str
    folder: Path  # of its metadata

    @property
    def modules(self) -> list[str]:
        """The top-level modules that it provides."""
        found = _text_of(self.folder / "top_level.txt").split()
        if not found and self.origin != EDITABLE:  # an editable's RECORD has only its loader
            found = _TOP_OF_FILE.findall(_text_of(self.folder / "RECORD"))
        return sorted(set(found)) or [self.name.replace("-", "_")]

    @property
    def origin(self) -> str:
        """Where the package was installed from, as `origin_of` names it."""
        direct_url = {}
        with contextlib.suppress(ValueError):
            direct_url = json.loads(_text_of(self.folder / "direct_url.json") or "{}")
        return origin_of(_text_of(self.folder / "INSTALLER").strip(), direct_url, self.folder.as_posix())


def installed() -> dict[str, Package]:
    """Return the packages on the import path, sorted by name. Of two with one name, the first counts."""
    found: dict[str, Package] = {}
    for entry in sys.path:
        if str(entry).endswith(("thirdparty_files", "_vendor")):  # bundled with Ray or setuptools
            continue
        with contextlib.suppress(OSError, TypeError):
            for name in sorted(filter(_METADATA_FOLDER.fullmatch, os.listdir(entry or "."))):
                package = _package_at(Path(entry, name))
                found.setdefault(package.name, package)
    return dict(sorted(found.items()))


def _package_at(folder: Path) -> Package:
    name, version, *_ = folder.stem.split("-")  # which may spell both otherwise than the metadata does
    file = folder / ("METADATA" if folder.suffix == ".dist-info" else "PKG-INFO")
    headers = dict(reversed(_HEADER.findall(_text_of(file, _HEADERS_SIZE))))
    return Package(canonical(headers.get("Name", name)), headers.get("Version", version), folder)


def _text_of(file: Path, size: int = -1) -> str:
    try:
        with file.open(encoding="utf-8", errors="replace") as stream:
            return stream.read(size)
    except OSError:
        return ""


def _editable() -> list[Package]:
    return [package for package in installed().values() if package.origin == EDITABLE]


def editable_modules() -> list[str]:
    """Return the top-level modules of all editable installs."""
    return [module for package in _editable() for module in package.modules]


def editable_metadata(roots: Iterable[Path]) -> dict[str, dict[str, str]]:
    """Return the metadata files of editable installs, and of the `.egg-info` folders in `roots`."""
    eggs = (egg for root in roots for egg in root.glob("*.egg-info"))
    folders = {canonical(egg.stem.partition("-")[0]): egg for egg in eggs}
    folders |= {package.name: package.folder for package in _editable()}
    return {
        name: {file: text for file in _METADATA_FILES if (text := _text_of(folder / file))}
        for name, folder in folders.items()
        if name not in ("tune-resume", "ray")
    }


def canonical(name: str) -> str:
    """Return a package's name as an index spells it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def changed_packages(attempt: Attempt) -> dict[str, tuple[str, str | None]]:
    """Return the recorded and the installed version of each package for which they differ."""
    recorded = attempt.software.packages
    now = {name: package.version for name, package in installed().items()}
    for name in recorded.keys() - now:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError, ValueError):
            now[name] = importlib.metadata.version(name)
    return {name: (old, now.get(name)) for name, old in recorded.items() if now.get(name) != old}


def other_python(attempt: Attempt) -> str | None:
    """Return the refusal of an attempt that ran under another minor release of Python."""
    old = attempt.software.python
    new = platform.python_version()
    if not is_other_release(old, new):
        return None
    return (
        f"The experiment was recorded under Python {old}, and this is Python {new}. "
        f"Pickled code does not carry over: resume under Python {_minor(old)}."
    )


def other_ray(attempt: Attempt) -> tuple[str, str] | None:
    """Return the recorded and the installed version of Ray, if they are different minor releases."""
    old = attempt.software.packages.get("ray")
    new = "none"
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        new = importlib.metadata.version("ray")
    return (old, new) if old and is_other_release(old, new) else None


def has_met_other_ray(attempts: Iterable[Attempt]) -> bool:
    """Tell whether any of the attempts ran under another minor release of Ray than this one."""
    by_version = {attempt.software.packages.get("ray"): attempt for attempt in attempts}
    return any(map(other_ray, by_version.values()))


def refusal_of_ray(old: str, new: str) -> str:
    """Return the refusal of an attempt that ran under Ray `old`, for a process that has Ray `new`."""
    return (
        f"The experiment was recorded under Ray {old}, and this is Ray {new}. Ray's checkpoints and "
        f"pickles may not carry over between releases: pip install 'ray[tune,rllib]=={old}'."
    )


def ways_left(experiment: object) -> str:
    """Say what can still be done with a policy that does not carry over."""
    return (
        "warm_start() takes the trained weights into a new config. Or build the old environment again from "
        f"`tune-resume requirements {quoted(str(experiment))}`, where `tune-resume export` writes an agent "
        "that needs no Ray."
    )


def is_other_release(first: str, second: str) -> bool:
    """Tell whether two versions belong to different minor releases."""
    return _minor(first) != _minor(second)


def check_opt_in(allow_other_ray: object) -> bool:
    """Return the user's `allow_other_ray`, unless it is something else than a bool, such as "no"."""
    if not isinstance(allow_other_ray, bool):
        raise ResumeError(f"allow_other_ray={allow_other_ray!r} is unknown. Use True or False.")
    return allow_other_ray


def check_compatible(attempt: Attempt) -> None:
    """Raise `IncompatibleRecord` if the attempt ran under another minor release of Python or Ray."""
    problems = []
    if refusal := other_python(attempt):
        problems.append(refusal)
    if versions := other_ray(attempt):
        problems.append(refusal_of_ray(*versions))
    if problems:
        raise IncompatibleRecord(*problems)


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])
