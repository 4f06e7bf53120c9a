"""`ResumeRegistry`: the registrations as a value."""

from __future__ import annotations

import contextlib
import copy
import json
import logging
import os
import platform
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray import cloudpickle

from tune_resume._code.project import capture_project
from tune_resume._common.containment import Refusal, refusing_obstacles
from tune_resume._environment.packages import check_compatible
from tune_resume._environment.variables import SourceText, set_by_script
from tune_resume._environment.withholding import Hider, find_secrets, secrets_of
from tune_resume._experiment.locate import find_experiment
from tune_resume._pickles.store import PickleStore, refuse_unpicklable
from tune_resume._plan.lacking_secrets import problems_with
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs, digest_of
from tune_resume._record.folder import Folder
from tune_resume._record.permissions import create_restricted
from tune_resume._record.record import FORMAT, Record
from tune_resume._rllib.state import filters
from tune_resume._secrets import references
from tune_resume._worker.bundle import Bundle
from tune_resume._worker.registrations import SETUP, Registrations
from tune_resume._worker.setup import Setup
from tune_resume.errors import DamagedRecord, IncompatibleRecord, ResumeError

logger = logging.getLogger(__name__)


class ResumeRegistry:
    """The names that this process has registered with Tune, RLlib and gymnasium, and those that you add.

    `RegistryCallback` records the process's names by itself. You need a registry only to add a setup
    function, or to take the names to another script. It covers envs, trainables, models, preprocessors,
    action distributions, inputs, connectors and calls of `gymnasium.register`.

    Example:
        ```python
        ResumeRegistry().save("names.zip")  # after registering
        ResumeRegistry.load("names.zip").apply()  # in another script
        ```

    Args:
        capture: Whether to start with what has been registered so far. With False, the registry is empty.
    """

    _secrets: Mapping[str, references.Place] = {}  # set in the copy that `tuner.pkl` holds

    def __init__(self, *, capture: bool = True) -> None:
        self._registrations = Registrations.capture() if capture else Registrations()
        self._origin: Setup | None = None  # the source that a loaded registry came with

    def register_env(self, name: str, creator: Callable[[Any], object]) -> None:
        """Add what `tune.register_env(name, creator)` would.

        Args:
            name: The name that a config uses for the env.
            creator: A function that builds the env from its `env_config`.

        Raises:
            ResumeError: If the name is not ASCII text, or the creator cannot be called or pickled.
        """
        self._add("env", name, _callable(creator, f"The creator of the env {name!r}"))

    def register_model(self, name: str, cls: type) -> None:
        """Add what `ModelCatalog.register_custom_model(name, cls)` would.

        Args:
            name: The name that a config uses for the model.
            cls: The model's class.

        Raises:
            ResumeError: If the name is not ASCII text, or the class cannot be called or pickled.
        """
        self._add("model", name, _callable(cls, f"The model {name!r}"))

    def add_setup(self, fn: Callable[..., object], *args: object) -> None:
        """Have `fn(*args)` run once in each process, for any other kind of registration.

        Args:
            fn: The function. What it returns is kept, so a named actor stays alive if it returns the handle.
            *args: Its arguments.

        Raises:
            ResumeError: If `fn` cannot be called, or it or an argument cannot be pickled.
        """
        name = getattr(_callable(fn, "A setup function"), "__name__", "setup")
        call = _pickled((fn, args), name)
        self._registrations |= Registrations({(SETUP, f"{name}-{digest_of(call)[:8]}"): call})

    def names(self) -> dict[str, list[str]]:
        """Return the names in each category, such as `{"env": ["corridor"]}`."""
        return self._registrations.names()

    def apply(self) -> None:
        """Register everything in this process, and in the Ray actors that it starts from now on.

        Detached actors and those of Ray's other libraries are left out. You can call this again, also after
        a new `ray.init()`.
        """
        self._bundle.apply_everywhere(filters.keep_syncing)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that holds the registrations and the project's source.

        Args:
            path: The local file to write.

        Raises:
            ResumeError: If the file cannot be written.
        """
        file = Path(path).expanduser()
        store = PickleStore(Blobs(Folder.at(file)))
        with references.using(references.Secrets()) as secrets:
            store.put_registrations(self._bundle.registrations.entries)
        for warning in store.warnings:
            logger.warning("%s", warning)

        attempt = self._with_project(store.blobs, secrets, file.absolute())
        attempt = replace(attempt, parts=store.digests)
        manifest = {
            "format": FORMAT,
            "python": platform.python_version(),
            "parts": Hider(store.blobs, secrets).attempt(attempt).parts,
            "sources": attempt.sources,
            "secrets": secrets.places,
        }
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            create_restricted(Folder.at(file.parent), file.name, store.blobs.denied)
            with zipfile.ZipFile(file, "w") as archive:
                for name, data in store.blobs.unsaved.items():
                    archive.writestr(name, data)
                archive.writestr("manifest.json", json.dumps(manifest))
        except OSError as error:
            raise ResumeError(
                f"Cannot save the registry to {file}: {error.strerror}. "
                "Pass the name of a file that you can write."
            ) from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> ResumeRegistry:
        """Return a saved registry, or the registry of a recorded experiment.

        Args:
            path: A file that `save` wrote, or an experiment's folder or URI.

        Raises:
            ResumeError: If there is no registry, it is damaged or from another Python or Ray, or it needs a
                secret that this process does not have.
        """
        file = Path(path).expanduser()
        registry = cls(capture=False)
        attempt, blobs = _read_file(file) if file.is_file() else _read_experiment(path)
        check_compatible(attempt)
        bundle = Bundle.of(attempt, blobs, needed=["registry"])
        registry._registrations = bundle.registrations
        registry._origin = bundle.origin
        return registry

    def __repr__(self) -> str:
        return f"ResumeRegistry({self.names()})"

    @property
    def _bundle(self) -> Bundle:  # made anew, because stored pickles have the two attributes
        if not self._secrets:
            return Bundle(self._registrations, self._origin)
        secrets = secrets_of(Attempt(secrets=dict(self._secrets)))
        entries = {key: secrets.fill(data) for key, data in self._registrations.entries.items()}
        reasons = dict.fromkeys(secrets.used, "the registry holds it")
        problems = [problem.text for problem in problems_with(reasons, secrets)]
        if problems:
            raise Refusal(*problems)
        return Bundle(Registrations(entries), self._origin)

    def _without_secrets(self) -> ResumeRegistry:
        """Return a copy for `tuner.pkl`, with a reference in the place of each secret."""
        secrets = references.Secrets()
        with contextlib.suppress(Refusal), refusing_obstacles(True):  # the launch will speak of them
            self._with_project(Blobs(Folder.at(".")), secrets)
        entries = {key: secrets.hide(data) for key, data in self._registrations.entries.items()}
        hidden = copy.copy(self)
        hidden._registrations = Registrations(entries)
        hidden._secrets = dict(self._secrets)
        if secrets.used:
            hidden._secrets.update(secrets.places)
        return hidden

    def _with_project(self, blobs: Blobs, secrets: references.Secrets, *skip: Path) -> Attempt:
        """Add the project's source to `blobs` and its secrets to `secrets`. Return an attempt with both."""
        sources = Bundle(self._registrations, self._origin).copy_sources(blobs)
        if not sources:
            source = capture_project(blobs, skip=skip)
            if source:
                sources = [blobs.add(source.to_json())]
        variables = SourceText.of(sources, blobs).storable(set_by_script())
        attempt = Attempt.of(sources=sources, driver_variables=variables)
        find_secrets(attempt, blobs, secrets)
        return attempt

    def _add(self, category: str, name: str, value: object) -> None:
        if not isinstance(name, str) or not name or not name.isascii():
            raise ResumeError(
                f"{name!r} cannot name the {category}: Ray takes only ASCII text. Choose another name."
            )
        self._registrations |= Registrations({(category, name): _pickled(value, name)})


def _callable(value: object, what: str) -> object:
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
        stored = {name: manifest[name] for name in ("python", "parts", "sources")}
        return Attempt.of(**stored, secrets=manifest.get("secrets", {})), blobs
    except IncompatibleRecord:  # which is a ValueError too
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError) as error:
        raise DamagedRecord(
            f"{file} is not a whole saved registry ({error}). Save it again with ResumeRegistry.save()."
        ) from None
