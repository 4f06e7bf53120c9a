"""Our contract with Ray: reads `contract.ini`, and checks the installed release against it."""

import configparser
import dis
import functools
import inspect
import pkgutil
from collections.abc import Iterator
from importlib import resources
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

from tune_resume.errors import ResumeError, UnsupportedRay


class Name(NamedTuple):
    """One name of Ray's that a feature uses."""

    feature: str
    loss: str  # what it costs the user if the name is missing, as a sentence without its full stop
    owner: str  # "module", "module:Class" or "module:function"
    member: str
    releases: str  # "" for all, or a range such as "2.8-2.20" or "2.44-"

    def __str__(self) -> str:
        return f"{self.owner.replace(':', '.')}.{self.member}"

    def is_expected(self) -> bool:
        """Tell whether the table says that the installed release has this name."""
        first, _, last = self.releases.partition("-")
        return _minor(first or "0") <= _minor(_version()) <= _minor(last or "999")

    def is_present(self) -> bool:
        """Tell whether the installed release has this name. This imports its module."""
        try:
            return has_member(pkgutil.resolve_name(self.owner), self.member)
        except (ImportError, AttributeError):
            return False


@functools.cache
def table() -> list[Name]:
    """Return every name in the table."""
    parser = configparser.ConfigParser(delimiters="=", interpolation=None)
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser.read_string(resources.files(__package__).joinpath("contract.ini").read_text())
    rows = ((f, *key.partition(" "), parser[f][key]) for f in parser for key in parser[f] if key != "loss")
    return [
        Name(feature, parser[feature]["loss"], owner, member, releases)
        for feature, owner, _, releases, members in rows
        for member in members.split()
    ]


def require(feature: str) -> None:
    """Raise `UnsupportedRay` if Ray lacks a name that the feature needs of every release."""
    needed = (name for name in table() if name.feature == feature and not name.releases)
    if missing := [str(name) for name in needed if not name.is_present()]:
        raise unsupported(missing)


def loss_without(target: str) -> str | None:
    """Return what a missing "module:path" costs, or None if this release is not expected to have it."""
    return _named(target).loss if is_expected(target) else None


def is_expected(target: str) -> bool:
    """Tell whether the table lists "module:path" for this release."""
    return _named(target).is_expected()


def _named(target: str) -> Name:
    return next(name for name in table() if str(name) == target.replace(":", "."))


def has_member(owner: object, member: str) -> bool:
    """Look for an attribute, for one that a class gives its instances, or for a function's local variable."""
    if isinstance(owner, FunctionType):
        code = inspect.unwrap(owner).__code__
        return member in (*code.co_varnames, *code.co_cellvars)
    # Statically first, because one of Ray's properties starts a cluster when it is read.
    if inspect.getattr_static(owner, member, owner) is not owner or hasattr(owner, member):
        return True
    return isinstance(owner, type) and any(
        member in code.co_names and member in _attributes_set_by(code) for code in _methods_of(owner)
    )


def unsupported(missing: list[str]) -> UnsupportedRay:
    """Return the error for a release that lacks these things."""
    return UnsupportedRay(
        f"Ray {_version()} lacks {', '.join(missing)}, which tune_resume needs. "
        "Upgrade tune_resume, or use a Ray release that its README lists."
    )


def explained(error: Exception) -> ResumeError:
    """Turn a failure inside tune_resume into one of our errors: `UnsupportedRay`, if Ray lacks a name."""
    if isinstance(error, ResumeError):
        return error
    owner = getattr(error, "obj", None)  # of the attribute that is missing
    module = getattr(error, "name", None) if isinstance(error, ImportError) else _module_of(owner)
    is_rays = (module or "").partition(".")[0] == "ray"
    result = ResumeError(f"Recording failed with {error!r}.")
    result = unsupported([f"something ({error})"]) if is_rays else result
    result.__cause__ = error
    return result


def _module_of(owner: object) -> str:
    if isinstance(owner, ModuleType):
        return owner.__name__
    return (owner if isinstance(owner, type) else type(owner)).__module__


def _methods_of(cls: type) -> Iterator[CodeType]:
    members = (member for base in cls.__mro__ for member in vars(base).values())
    return (inspect.unwrap(member).__code__ for member in members if isinstance(member, FunctionType))


@functools.cache
def _attributes_set_by(code: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}


def _version() -> str:
    return str(pkgutil.resolve_name("ray:__version__"))


def _minor(release: str) -> list[int]:
    return [int(part) for part in release.split(".")[:2]]
