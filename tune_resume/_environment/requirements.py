"""An attempt's packages as a requirements file. It gets installed, so nothing is copied into it unchecked."""

import fnmatch
import re
from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

from tune_resume._environment import origins
from tune_resume._environment.packages import canonical
from tune_resume._record.attempt import Attempt, Software

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
# An index may have a stranger's package under the name of any of these.
_NOT_FROM_AN_INDEX = {
    origins.EDITABLE: "was an editable install, and its source is in the record",
    origins.LOCAL: "was installed from a local file or folder: install it from yours",
    origins.SYSTEM: "came with the operating system",
}
_CONDAS_OWN = ("conda", "conda-*", "anaconda-*", "*mamba", "libmambapy", "menuinst", "mkl-*", "navigator-*")


def requirements_of(attempt: Attempt) -> Iterator[str]:
    """Yield the file's lines. A package that cannot be installed as it was gets only a comment."""
    software = attempt.software
    yield f"# Python {_version(software.python) or 'of an unknown version'}"
    if not software.package_modules:
        yield "# This record has only the packages that were imported, and not where they came from."
    lines = [_line(name, software) for name in sorted(software.packages) if name != "pip"]
    yield from filter(None, lines)
    if malformed := lines.count(None):
        yield f"# Left out, because the name or the version is not valid: {malformed}"


def pin_of(name: str, attempt: Attempt) -> str | None:
    """Return what pip takes to install a recorded package from an index, if it came from one."""
    requirement = (_line(name, attempt.software) or "").partition("#")[0].strip()
    return requirement if "==" in requirement else None


def _line(recorded_name: str, software: Software) -> str | None:
    """Return a package's line, or None if its recorded name or version is malformed."""
    version = _version(software.packages[recorded_name])
    origin = software.package_origins.get(recorded_name)
    if not (version and _NAME.fullmatch(recorded_name)):
        return None
    name = canonical(recorded_name)
    if origins.is_url(origin):
        return f"{name} @ {origin}"
    if reason := _why_not_from_an_index(name, version, str(origin or "")):
        return f"# {name} {version} {reason}."

    if name == "ray" and not software.package_modules:  # such a record lacks what the extras install
        name = "ray[tune,rllib]"
    notes = []
    if version.local:  # which only its maker's own index has
        notes.append(f"the build was {version}")
    if origin == origins.CONDA:
        notes.append("conda installed it")
    pin = f"{name}=={version.public}"
    return f"{pin}  # {', and '.join(notes)}" if notes else pin


def _why_not_from_an_index(name: str, version: Version, origin: str) -> str | None:
    if name == "tune-resume":
        return "is on no index: install it from its repository"
    if origin == origins.CONDA and any(fnmatch.fnmatch(name, pattern) for pattern in _CONDAS_OWN):
        return "belongs to conda"
    if origin not in ("", origins.CONDA):
        return _NOT_FROM_AN_INDEX.get(origin, "came from a private address: install it from there")
    return None if any(version.release) else "is not a released version"


def _version(text: object) -> Version | None:
    try:
        return Version(text) if isinstance(text, str) else None
    except InvalidVersion:
        return None
