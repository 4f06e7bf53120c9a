"""`ResumeRegistry`: the registrations as a value."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import platform
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ray import cloudpickle

from tune_resume._code.edits import sources_for_loading
from tune_resume._code.importer import keep_as_last_resort
from tune_resume._code.packages import check_compatible
from tune_resume._code.project import capture_project
from tune_resume._code.source import Source
from tune_resume._pickles.store import PickleStore, refuse_unpicklable
from tune_resume._plan.locate import find_experiment
from tune_resume._ray import hook
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs, digest_of
from tune_resume._record.folder import Folder
from tune_resume._record.record import FORMAT, Record
from tune_resume._worker.registrations import SETUP, Registrations
from tune_resume._worker.setup import Setup
from tune_resume.errors import DamagedRecord, IncompatibleRecord, ResumeError

logger = logging.getLogger(__name__)


class ResumeRegistry:
    """What this process has registered with Tune, RLlib and gymnasium so far, and what you add by hand.

    With `capture=False` it starts empty.
    """

    def __init__(self, *, capture: bool = True) -> None:
        self._registrations = Registrations.capture() if capture else Registrations()
        self._origin: Setup | None = None  # the source that a loaded registry came with

    def register_env(self, name: str, creator: Callable[[Any], Any]) -> None:
        """Add what `tune.register_env` would."""
        self._add("env", name, _callable(creator, f"The creator of the env {name!r}"))

    def register_model(self, name: str, cls: type) -> None:
        """Add what `ModelCatalog.register_custom_model` would."""
        self._add("model", name, _callable(cls, f"The model {name!r}"))

    def add_setup(self, fn: Callable[..., object], *args: Any) -> None:
        """Have `fn(*args)` run once in each process, for any other kind of registration."""
        name = getattr(_callable(fn, "A setup function"), "__name__", "setup")
        call = _pickled((fn, args), name)
        self._registrations |= Registrations({(SETUP, f"{name}-{digest_of(call)[:8]}"): call})

    def names(self) -> dict[str, list[str]]:
        """The names in each category."""
        return self._registrations.names()

    def apply(self) -> None:
        """Register everything in this process, and in the Ray actors that it starts from now on."""
        self._apply_here()
        setup = self._origin or Setup(b"")
        if self._origin or self._registrations.local.entries:
            hook.equip_future_actors(setup.with_registrations(self._registrations).for_workers())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that holds the registrations and the project's source."""
        file = Path(path).expanduser()
        parts = PickleStore(Blobs(Folder.at(file)))
        parts.put_registrations(self._registrations)
        for warning in parts.warnings:
            logger.warning("%s", warning)
        sources = self._copy_sources(parts.blobs)
        if not sources and (source := capture_project(parts.blobs, skip=[file.absolute()])):
            sources = [parts.blobs.add(source.to_json())]
        manifest = {
            "format": FORMAT,
            "python": platform.python_version(),
            "parts": parts.digests,
            "sources": sources,
        }
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with zipfile.ZipFile(file, "w") as archive:
                for name, data in {
                    **parts.blobs.unsaved,
                    "manifest.json": json.dumps(manifest).encode(),
                }.items():
                    archive.writestr(name, data)
        except OSError as error:
            raise ResumeError(
                f"Cannot save the registry to {file}: {error.strerror}. "
                "Pass the name of a file that you can write."
            ) from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> ResumeRegistry:
        """Read a file from `save`, or the registrations of a recorded experiment."""
        file = Path(path).expanduser()
        return cls._of(*(_read_file(file) if file.is_file() else _read_experiment(path)))

    @classmethod
    def _of(cls, attempt: Attempt, blobs: Blobs) -> ResumeRegistry:
        check_compatible(attempt)
        registry = cls(capture=False)
        registry._origin = Setup.of(attempt, blobs, sources_for_loading(attempt, blobs))
        with registry._origin.code.active():
            registry._registrations = PickleStore(blobs, attempt.parts).registrations()
        return registry

    def __repr__(self) -> str:
        return f"ResumeRegistry({self.names()})"

    def _apply_here(self) -> None:
        if self._origin:
            self._origin.keep_code()
        self._registrations.apply()

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[None]:
        """In force meanwhile. Afterwards it supplies only the modules and names that this process lacks."""
        assert self._origin
        with self._origin.code.active(), self._registrations.borrowed():
            yield
        keep_as_last_resort(self._origin.code.trees)
        taken = Registrations.capture().entries
        Registrations({k: data for k, data in self._registrations.entries.items() if k not in taken}).apply()

    def _add(self, category: str, name: str, value: object) -> None:
        if not isinstance(name, str) or not name or not name.isascii():
            raise ResumeError(
                f"{name!r} cannot name the {category}: Ray takes only ASCII text. Choose another name."
            )
        self._registrations |= Registrations({(category, name): _pickled(value, name)})

    def _copy_sources(self, destination: Blobs) -> list[str]:
        if self._origin is None:
            return []
        for digest in self._origin.sources:
            source = Source.read(digest, self._origin.code.blobs)
            destination.add(source.to_json())
            destination.add(self._origin.code.blobs.get(source.archive, "the source"))
        return list(self._origin.sources)


def _callable(value: Any, what: str) -> Any:
    if not callable(value):
        raise ResumeError(
            f"{what} must be a function or a class, not {type(value).__name__}. Pass it without calling it."
        )
    return value


def _pickled(value: object, name: str) -> bytes:
    refuse_unpicklable(value, name)
    return bytes(cloudpickle.dumps(value))


def _read_experiment(path: str | os.PathLike[str]) -> tuple[Attempt, Blobs]:
    experiment = find_experiment(path)
    if record := Record.read(experiment):
        return record.latest, record.blobs
    raise ResumeError(
        f"{experiment} has no recorded registrations. Register the names yourself, as its launch did."
    )


def _read_file(file: Path) -> tuple[Attempt, Blobs]:
    blobs = Blobs(Folder.at(file))
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format"] > FORMAT:
                raise IncompatibleRecord(f"{file} was saved by a newer tune_resume. Upgrade tune_resume.")
            for name in archive.namelist():
                blobs.add(archive.read(name))
        return Attempt(python=manifest["python"], parts=manifest["parts"], sources=manifest["sources"]), blobs
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise DamagedRecord(
            f"{file} is not a whole saved registry ({error}). Save it again with ResumeRegistry.save()."
        ) from None
