"""What every process of an attempt is given."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, cast

from tune_resume._ray import hook, uploads
from tune_resume._record.blobs import Blobs
from tune_resume._worker import artifacts
from tune_resume._worker.importer import Tree, importing_from
from tune_resume._worker.registrations import Registrations

Metrics = Literal["sanitize", "raise", "off"]

_installed, _kept = contextlib.ExitStack(), contextlib.ExitStack()  # a worker's own code, and loaded code


def _keep(place: contextlib.ExitStack, code: contextlib.AbstractContextManager[None]) -> None:
    place.close()
    place.enter_context(code)
    atexit.unregister(place.close)
    atexit.register(place.close)  # while `sys` is still whole


@dataclass(frozen=True)
class Setup:
    pickled_blobs: bytes  # unpickled only on a cold cache, as it imports pyarrow
    sources: dict[str, bool] = field(default_factory=dict)  # hash -> `Tree.at_origin`
    artifacts: dict[str, str] = field(default_factory=dict)
    registrations: Registrations = field(default_factory=Registrations)
    registry_prefix: str = ""
    metrics: Metrics = "off"
    pickled_overrides: bytes = b""

    @functools.cached_property
    def blobs(self) -> Blobs:
        return cast(Blobs, pickle.loads(self.pickled_blobs))

    def trees(self) -> list[Tree]:
        return [
            Tree.unpack(digest, lambda: self.blobs, at_origin) for digest, at_origin in self.sources.items()
        ]

    @contextlib.contextmanager
    def code(self) -> Iterator[None]:
        """The recorded source and artifacts, in this process."""
        with artifacts.supplied(self.artifacts, lambda: self.blobs), importing_from(self.trees()):
            yield

    def keep_code(self) -> None:
        """The same, until other code takes its place."""
        _keep(_kept, self.code())

    def with_registrations(self, registrations: Registrations) -> Setup:
        return dataclasses.replace(self, registrations=registrations)

    def for_workers(self) -> bytes:
        """Tune's own registry reaches workers through Ray."""
        return pickle.dumps(self.with_registrations(self.registrations.local))

    def install(self, users_hook: str | None) -> None:
        """The worker setup hook."""
        from tune_resume._rllib import filters, metrics

        _keep(_installed, self.code())
        if self.registry_prefix:
            hook.use_registry_prefix(self.registry_prefix)
        metrics.guard(self.metrics)
        filters.keep_syncing()
        uploads.economise()
        if self.pickled_overrides:
            from tune_resume._rllib import overrides

            overrides.pin(pickle.loads(self.pickled_overrides))
        self.registrations.apply()
        if users_hook:
            hook.run_users_hook(users_hook)
