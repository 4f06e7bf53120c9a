"""An experiment's arguments and registrations, each pickled apart so that one cannot spoil the rest."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ray import cloudpickle

from tune_resume._pickles import portable as pickling
from tune_resume._pickles.culprits import unpicklable
from tune_resume._record.blobs import Blobs
from tune_resume._run import space
from tune_resume._worker.registrations import Registrations
from tune_resume.errors import MissingRegistration, ResumeError

# The others are settings that a resume can do without, or that have no argument in `safe_restore`.
PASSABLE = ("trainable", "param_space", "stop", "callbacks", "config", "resources")


@dataclass
class PickleStore:
    blobs: Blobs
    digests: dict[str, str] = field(default_factory=dict)
    unrecorded: dict[str, str] = field(default_factory=dict)  # name -> why
    warnings: list[str] = field(default_factory=list)

    def put(self, name: str, value: Any) -> None:
        """Record `value`, or warn now that a resume will need it again."""
        self.digests.pop(name, None)
        self.unrecorded.pop(name, None)
        try:
            self.digests[name] = self.blobs.add(pickling.dumps(value, self.blobs))
        except Exception as error:
            self.unrecorded[name] = self._why(name, value, error)
            self.warnings.append(f"{name} cannot be recorded: {self.unrecorded[name]}. {remedy(name)}")

    def get(self, name: str, default: Any = None, *, dry: bool = False) -> Any:
        if name not in self.digests:
            return default
        data = self.blobs.get(self.digests[name], name)
        try:
            return pickling.loads(data, self.blobs, dry=dry)
        except ResumeError:
            raise
        except Exception as error:
            raise cannot_load(f"The recorded {name}", error) from error

    def put_registrations(self, registrations: Registrations) -> None:
        plain, with_data = {}, {}
        for (category, name), data in registrations.entries.items():
            if not pickling.may_hold_references(data):
                plain[category, name] = data
                continue
            value = None
            try:
                value = pickle.loads(data)
                with_data[category, name] = pickling.dumps(value, self.blobs)
            except Exception as error:
                why = self._why(name, value, error)
                self.warnings.append(
                    f"The {category} {name!r} cannot be recorded: {why}. Register it again before a resume."
                )
        self.put("registry", (plain, with_data))

    def registrations(self, *, dry: bool = False) -> Registrations:
        plain, with_data = self.get("registry", ({}, {}))
        for (category, name), data in with_data.items():
            try:
                plain[category, name] = cloudpickle.dumps(pickling.loads(data, self.blobs, dry=dry))
            except (ImportError, AttributeError) as error:
                raise cannot_load(f"The {category} {name!r}", error) from error
        return Registrations(plain)

    def _why(self, name: str, value: Any, error: Exception) -> str:
        try:
            return self._culprits(name, value, error)
        except Exception:  # looking into the user's objects must not cost more than the detail
            return f"it does not pickle ({error!r})"

    def _culprits(self, name: str, value: Any, error: Exception) -> str:
        if not isinstance(error, pickling.Unrecordable):
            culprits = ", ".join(unpicklable(value, name)) or repr(error)
            return f"{culprits} does not pickle; tune_resume.lazy() can stand in for such an object"
        places = []
        for path, leaf in space.leaves(value) if isinstance(value, Mapping) else ():
            try:
                pickling.dumps(leaf, Blobs(self.blobs.folder))
            except Exception as fault:
                places.append(name + "".join(f'["{key}"]' for key in path) + f" holds {fault}")
        return "; ".join(places) or f"it holds {error}"


def refuse_unsendable(param_space: Any) -> None:
    """Tune copies the whole space, but pickles only what a trial gets: never a `sample_from` function."""
    if unpicklable(param_space, ""):
        try:
            param_space = space.unsearched(copy.deepcopy(param_space))
        finally:
            refuse_unpicklable(param_space, "param_space")


def refuse_unpicklable(value: object, name: str) -> None:
    if culprits := unpicklable(value, name):
        raise ResumeError(*(f"{c} does not pickle. Use tune_resume.lazy() in its place." for c in culprits))


def remedy(name: str) -> str:
    if name in PASSABLE:
        return f"Pass it again to resume: safe_restore(path, {name}=...)."
    if name == "scheduler":
        return "A resume runs without it, unless resume_or_start() supplies a new one."
    return "A resume needs resume_or_start() to supply it again."


def cannot_load(what: str, error: BaseException) -> ResumeError:
    if isinstance(error, ImportError | AttributeError):
        return MissingRegistration(
            f"{what} cannot be loaded: {error}. Install the package, "
            "or run from a folder where it can be imported."
        )
    return ResumeError(
        f"{what} cannot be loaded: {error!r}. Check that the packages are those of the launch."
    )
