"""An experiment's arguments and registrations, each pickled apart so that one cannot spoil the rest."""

import copy
import io
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pyarrow import fs
from ray import cloudpickle

from tune_resume._common.containment import ignored
from tune_resume._common.nested import leaves, subscripted
from tune_resume._common.wording import how_to_supply
from tune_resume._pickles import portable
from tune_resume._pickles.culprits import unpicklable
from tune_resume._ray import space
from tune_resume._ray.registry import Entries
from tune_resume._record.blobs import Blobs
from tune_resume.errors import MissingRegistration, ResumeError

_OLD_SPELLING = b"LocalFileSystem._reconstruct"  # how an old pyarrow pickles a local filesystem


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
        plain = {}
        with_data = {}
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
        """Return the recorded registrations as plain pickles, with their data in the object store again."""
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
        """Return the reason why a value cannot be recorded, with the places in it that are the cause."""
        with ignored():  # looking into the user's objects must not cost more than the detail
            if isinstance(error, portable.Unrecordable):
                return "; ".join(self._unrecordable_in(value, name)) or f"it holds {error}"
            culprits = ", ".join(unpicklable(value, name)) or repr(error)
            return f"{culprits} does not pickle; tune_resume.lazy() can stand in for such an object"
        return f"it does not pickle ({error!r})"

    def _unrecordable_in(self, value: object, name: str) -> Iterator[str]:
        for path, leaf in leaves(value):
            try:
                portable.dumps(leaf, Blobs(self.blobs.folder))
            except Exception as error:
                yield f"{subscripted(name, path)} holds {error}"


def refuse_unsendable(param_space: Any) -> None:
    """Refuse a space that Tune would fail on. It copies all of it, but pickles no `sample_from` function."""
    if unpicklable(param_space, ""):
        try:
            param_space = space.unsearched(copy.deepcopy(param_space))
        finally:
            refuse_unpicklable(param_space, "param_space")


def refuse_unpicklable(value: object, name: str) -> None:
    """Raise `ResumeError` with each object in `value` that does not pickle."""
    if culprits := unpicklable(value, name):
        advice = "Use tune_resume.lazy() in its place."
        raise ResumeError(*(f"{culprit} does not pickle. {advice}" for culprit in culprits))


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


def for_this_pyarrow(data: bytes) -> bytes:
    """Return Ray's `tuner.pkl`, written anew if it holds a filesystem that this pyarrow would not load."""
    if _OLD_SPELLING not in data or hasattr(fs.LocalFileSystem, "_reconstruct"):
        return data
    return bytes(cloudpickle.dumps(_Unpickler(io.BytesIO(data)).load()))


class _Unpickler(pickle.Unpickler):
    """Builds a local filesystem from the options that an old pyarrow has stored."""

    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("pyarrow._fs", _OLD_SPELLING.decode()):
            return lambda options: fs.LocalFileSystem(**options)
        return super().find_class(module, name)
