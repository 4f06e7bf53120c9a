"""This module reads `contract.ini`, and checks the installed release of Ray against it."""

import dis
import functools
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator
from importlib import resources
from inspect import Parameter
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

from tune_resume.errors import ResumeError, UnsupportedRay

_MEMBER = re.compile(r"(\w+)(\(.*?\))?")
_MORE = "..."  # ends a list of parameters after which Ray may have optional ones
_ANY = ("*",)  # the parameters of a function whose wrapper passes on whatever it gets
_TRACING = "_ray_trace_ctx"  # a parameter that Ray adds to the signatures of an actor's methods


class Name(NamedTuple):
    """One name of Ray's that a feature uses."""

    feature: str
    loss: str  # what it costs the user if the name is missing, as a sentence without its full stop
    owner: str  # "module", "module:Class" or "module:function"
    member: str
    releases: str  # "" for all, or a range such as "2.8-2.20" or "2.44-"
    parameters: tuple[str, ...] | None = None  # of a function that we wrap or call, without `self`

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

    def fault(self) -> str | None:
        """Say what the installed release lacks of this name, if anything. This imports its module."""
        if not self.is_present():
            return str(self)
        if self.parameters is None or self.parameters == _ANY:
            return None
        owner = pkgutil.resolve_name(self.owner)
        if _is_ours(getattr(owner, self.member)):
            return None
        found = _signature(owner, self.member)
        if _fits(found, self.parameters):
            return None
        return f"{self}({', '.join(self.parameters)}) (it has {self.member}{found})"

    def belongs_to(self, owner: object) -> bool:
        """Tell whether this is a name of that module, class or instance. This imports nothing."""
        module, _, path = self.owner.partition(":")
        listed: object = sys.modules.get(module)
        if path:
            listed = getattr(listed, path, None)
        return owner is listed or listed in type(owner).__mro__


@functools.cache
def table() -> list[Name]:
    """Return every name in the table.

    Every worker reads the table as it starts, and `configparser` would take several times as long.
    """
    text = resources.files(__package__).joinpath("contract.ini").read_text()
    names = []
    for line in text.replace("\n ", " ").splitlines():  # an indented line continues a row
        key, _, value = line.partition(" = ")
        if line.startswith("["):
            feature = line.strip("[]")
        elif key == "loss":
            loss = value
        elif not line.startswith("#"):
            owner, _, releases = key.partition(" ")
            for member, listed in _MEMBER.findall(value):
                parameters = tuple(listed[1:-1].replace(",", " ").split()) if listed else None
                names.append(Name(feature, loss, owner, member, releases, parameters))
    return names


def require(feature: str) -> None:
    """Raise `UnsupportedRay` if Ray lacks or has changed a name that the feature needs of every release."""
    _require([name for name in table() if name.feature == feature and not name.releases])


def require_member(owner: object, member: str) -> None:
    """Raise `UnsupportedRay` if an object lacks a member, or has it with other parameters than the table."""
    if not has_member(owner, member):
        raise unsupported([member])
    _require([name for name in table() if name.member == member and name.belongs_to(owner)])


def require_row(target: str) -> None:
    """Raise `UnsupportedRay` if "module:path" has changed, or another function in its row of the table."""
    named = _named(target)
    row = [name for name in table() if name.owner == named.owner and name.feature == named.feature]
    _require([name for name in row if name.parameters is not None and name.is_present()])


def _require(names: list[Name]) -> None:
    faults = list(filter(None, map(Name.fault, names)))
    if faults:
        raise unsupported(faults)


def loss_without(target: str) -> str | None:
    """Return what a missing "module:path" costs, or None if this release is not expected to have it."""
    return _named(target).loss if is_expected(target) else None


def is_expected(target: str) -> bool:
    """Tell whether the table lists "module:path" for this release."""
    return _named(target).is_expected()


def _named(target: str) -> Name:
    """Return the table's entry for "module:path"."""
    dotted = target.replace(":", ".")
    return next(name for name in table() if dotted.endswith(name.member) and str(name) == dotted)


def has_member(owner: object, member: str) -> bool:
    """Look for an attribute, for one that a class gives its instances, or for a function's local variable."""
    if isinstance(owner, FunctionType):
        code = inspect.unwrap(owner).__code__
        return member in (*code.co_varnames, *code.co_cellvars)
    # Statically first, because one of Ray's properties starts a cluster when it is read.
    if inspect.getattr_static(owner, member, owner) is not owner or hasattr(owner, member):
        return True
    return isinstance(owner, type) and any(
        member in code.co_names and member in attributes_set_by(code) for code in _methods_of(owner)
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
    module = error.name if isinstance(error, ImportError) else _module_of(owner)
    result = ResumeError(f"Recording failed with {error!r}.")
    if str(module).partition(".")[0] == "ray":
        result = unsupported([f"something ({error})"])
    result.__cause__ = error
    return result


def _is_ours(function: object) -> bool:
    """Tell whether this is a patch of ours. What it stands in for was checked when it was applied."""
    defined = getattr(function, "func", function)  # of a partial
    return str(getattr(defined, "__module__", "")).startswith("tune_resume.")


def _signature(owner: object, member: str) -> inspect.Signature:
    """Return a function's parameters as its callers see them, without annotations."""
    found = list(inspect.signature(getattr(owner, member)).parameters.values())
    is_method = isinstance(owner, type) and isinstance(inspect.getattr_static(owner, member), FunctionType)
    if is_method and found[0].kind != Parameter.VAR_POSITIONAL:
        del found[0]
    return inspect.Signature(
        [parameter.replace(annotation=parameter.empty) for parameter in found if parameter.name != _TRACING]
    )


def _fits(found: inspect.Signature, listed: tuple[str, ...]) -> bool:
    """Tell whether a function takes the listed parameters in their order, and no others unless allowed."""
    wanted = [name for name in listed if name != _MORE]
    given = list(found.parameters.values())
    # `*args` stands for the parameters that the function does not name.
    if any(parameter.kind == Parameter.VAR_POSITIONAL for parameter in given):
        variadic = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
        given = [parameter for parameter in given if parameter.kind not in variadic]
        wanted = wanted[: sum(parameter.kind != parameter.KEYWORD_ONLY for parameter in given)]
    if list(map(_as_listed, given[: len(wanted)])) != wanted:
        return False

    others = given[len(wanted) :]
    if _MORE not in listed:
        return not others
    return all(other.default is not other.empty or other.kind == other.VAR_KEYWORD for other in others)


def _as_listed(parameter: Parameter) -> str:
    return f"{parameter.name}=" if parameter.kind == parameter.KEYWORD_ONLY else parameter.name


def _module_of(owner: object) -> str:
    if isinstance(owner, ModuleType):
        return owner.__name__
    return (owner if isinstance(owner, type) else type(owner)).__module__


def _methods_of(cls: type) -> Iterator[CodeType]:
    for base in cls.__mro__:
        for member in vars(base).values():
            if isinstance(member, FunctionType):
                yield inspect.unwrap(member).__code__


@functools.cache
def attributes_set_by(code: CodeType) -> set[str]:
    """Return the names of the attributes that a function's code assigns to."""
    return {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}


def _version() -> str:
    return str(pkgutil.resolve_name("ray:__version__"))


def _minor(release: str) -> list[int]:
    return [int(part) for part in release.split(".")[:2]]
