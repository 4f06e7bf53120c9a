"""Registrations together with the source that they need: what a `ResumeRegistry` holds."""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

from ray import cloudpickle

from tune_resume._code.edits import sources_for_loading
from tune_resume._code.importer import keep_as_last_resort
from tune_resume._common.containment import ignored
from tune_resume._environment.withholding import secrets_of
from tune_resume._pickles.store import PickleStore
from tune_resume._plan.lacking_secrets import holders_among, problems_with
from tune_resume._plan.problems import refuse_over
from tune_resume._ray import hook
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.source import Source
from tune_resume._secrets import references
from tune_resume._worker.registrations import Registrations
from tune_resume._worker.setup import Setup


@dataclass(frozen=True)
class Bundle:
    """Registrations, and the recorded source that came with them if they were loaded."""

    registrations: Registrations = field(default_factory=Registrations)
    origin: Setup | None = None

    @classmethod
    def of(cls, attempt: Attempt, blobs: Blobs, needed: Collection[str] = ()) -> Bundle:
        """Load the registrations and the source of an attempt.

        Refuses one whose `needed` parts lack a secret here. The caller has checked its Python and its Ray.
        """
        secrets = secrets_of(attempt, blobs.folder)
        holders = holders_among(attempt, blobs, secrets, attempt.parts.keys() & set(needed))
        refuse_over(problems_with(holders, secrets))
        origin = Setup.of(attempt, blobs, sources_for_loading(attempt, blobs))
        with origin.code.active(), references.using(secrets):
            return cls(Registrations(PickleStore(blobs, attempt.parts).registrations()), origin)

    def pickled_again(self) -> Bundle:
        """Return the bundle with pickles that this Python has written, and without those that do not load."""
        assert self.origin
        entries = {}
        with self.origin.code.active():
            for key, data in self.registrations.entries.items():
                with ignored():
                    entries[key] = cloudpickle.dumps(pickle.loads(data))
        return replace(self, registrations=Registrations(entries))

    def apply_here(self) -> None:
        """Use the source and the registrations in this process."""
        if self.origin:
            self.origin.keep_code()
        self.registrations.apply()

    def apply_everywhere(self, *steps: Callable[[], None]) -> None:
        """Use the bundle in this process and in the actors that it starts, which also run `steps`."""
        self.apply_here()
        if self.origin or self.registrations.local.entries:
            setup = replace(self.origin or Setup(b""), registrations=self.registrations, early_steps=steps)
            hook.equip_future_actors(setup.for_workers())

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Use the bundle for a block. Afterwards it supplies only what this process would otherwise lack."""
        assert self.origin
        with self.origin.code.active(), self.registrations.borrowed():
            yield
        keep_as_last_resort(self.origin.code.trees)
        taken = Registrations.capture().entries
        lacking = {key: data for key, data in self.registrations.entries.items() if key not in taken}
        Registrations(lacking).apply()

    def copy_sources(self, destination: Blobs) -> list[str]:
        """Add the source to other blobs, and return the hashes."""
        if self.origin is None:
            return []
        blobs = self.origin.code.blobs
        for digest in self.origin.sources:
            source = Source.read(digest, blobs)
            destination.add(source.to_json())
            destination.add(blobs.get(source.archive, "the source"))
        return list(self.origin.sources)
