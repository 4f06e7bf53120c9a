"""An experiment's arguments and registrations, each pickled apart so that one cannot spoil the rest."""

import copy
import pickle
from dataclasses import dataclass, field
from typing import Any

from ray import cloudpickle

from tune_resume._common.nested import leaves, subscripted
from tune_resume._common.wording import how_to_supply
from tune_resume._pickles import portable
from tune_resume._pickles.culprits import unpicklable
from tune_resume._pickles.filesystems import for_this_pyarrow
from tune_resume._ray import space
from tune_resume._ray.registry import Entries
from tune_resume._record.blobs import Blobs
from tune_resume.errors import MissingRegistration, ResumeError


@dataclass
class PickleStore:
    """Named pickles among a record's blobs: an attempt's `parts`, and why the others have none."""

    blobs: Blobs
    digests: dict[str, str] = field(default_factory=dict)
    unrecorded: dict[str, str] = field(default_factory=dict)  # name -> why
    warnings: list[str] = field(default_factory=list)

    def put(self, name: str, value: object) -> None:
        """Record `value`, or warn now that a resume will need it again."""
        self.digests.pop(name, None)
        self.unrecorded.pop(name, None)
        try:
            self.digests[name] = self.blobs.add(portable.dumps(value, self.blobs))
        except Exception as error:
            self.unrecorded[name] = self._why(name, value, error)
            self.warnings.append(f"{name} cannot be recorded: {self.unrecorded[name]}. {how_to_supply(name)}")

    def get(self, name: str, *, dry: bool = False) -> Any:
        """Load a value. Raises `ResumeError` if it is damaged or cannot be loaded here."""
        data = self.blobs.get(self.digests[name], name)
        try:
            value = portable.loads(data, self.blobs, dry=dry)
            return for_this_pyarrow(value) if name == "tuner" else value
        except ResumeError:
            raise
        except Exception as error:
            raise cannot_load(f"The recorded {name}", error) from error

    def put_registrations(self, entries: Entries) -> None:
        """Record registrations, with the data in Ray's object store that they refer to."""
        plain, with_data = {}, {}
        for (category, name), data in entries.items():
            if not portable.may_hold_references(data):
                plain[category, name] = data
                continue
            value = None
            try:
                value = pickle.loads(data)
                with_data[category, name] = portable.dumps(value, self.blobs)
            except Exception as error:
                why = self._why(name, value, error)
                self.warnings.append(
                    f"The {category} {name!r} cannot be recorded: {why}. Register it again before a resume."
                )
        self.put("registry", (plain, with_data))

    def registrations(self, *, dry: bool = False) -> Entries:
        if "registry" not in self.digests:
            return {}
        plain, with_data = self.get("registry")
        for (category, name), data in with_data.items():
            try:
                plain[category, name] = cloudpickle.dumps(portable.loads(data, self.blobs, dry=dry))
            except (ImportError, AttributeError) as error:
                raise cannot_load(f"The {category} {name!r}", error) from error
        return dict(plain)

    def _why(self, name: str, value: object, error: Exception) -> str:
        try:
            return self._culprits(name, value, error)
        except Exception:  # looking into the user's objects must not cost more than the detail
            return f"it does not pickle ({error!r})"

    def _culprits(self, name: str, value: object, error: Exception) -> str:
        if not isinstance(error, portable.Unrecordable):
            culprits = ", ".join(unpicklable(value, name)) or repr(error)
            return f"{culprits} does not pickle; tune_resume.lazy() can stand in for such an object"
        places = []
        for path, leaf in leaves(value):
            try:
                portable.dumps(leaf, Blobs(self.blobs.folder))
            except Exception as fault:
                places.append(f"{subscripted(name, path)} holds {fault}")
        return "; ".join(places) or f"it holds {error}"


def refuse_unsendable(param_space: Any) -> None:
    """Refuse a space that Tune would fail on. It copies all of it, but pickles no `sample_from` function."""
    if unpicklable(param_space, ""):
        try:
            param_space = space.unsearched(copy.deepcopy(param_space))
        finally:
            refuse_unpicklable(param_space, "param_space")


def refuse_unpicklable(value: object, name: str) -> None:
    if culprits := unpicklable(value, name):
        raise ResumeError(*(f"{c} does not pickle. Use tune_resume.lazy() in its place." for c in culprits))


def cannot_load(what: str, error: BaseException) -> ResumeError:
    """Return the error for a pickle that does not load in this process."""
    if isinstance(error, ImportError | AttributeError):
        return MissingRegistration(
            f"{what} cannot be loaded: {error}. Install the package, "
            "or run from a folder where it can be imported. "
            "`tune-resume requirements PATH` lists the packages that it ran with."
        )
    return ResumeError(
        f"{what} cannot be loaded: {error!r}. Check that the packages are those of the launch."
    )
