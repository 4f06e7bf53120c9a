"""What every process of an attempt is given."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ray import cloudpickle

from tune_resume._code.importer import Finder
from tune_resume._code.recorded import Code
from tune_resume._code.tree import Output
from tune_resume._common.containment import contained
from tune_resume._ray import hook
from tune_resume._record.blobs import Blobs
from tune_resume._secrets import references
from tune_resume._worker import uploads
from tune_resume._worker.checkpoint_use import watch_checkpoint_use
from tune_resume._worker.output import keep_output
from tune_resume._worker.registrations import Registrations
from tune_resume._worker.reseeding import reseed_functions
from tune_resume._worker.script_paths import redirect_script_paths

if TYPE_CHECKING:
    from tune_resume._record.attempt import Attempt

# Import hooks belong to the process, and these stay until other code takes their place.
_workers_code = contextlib.ExitStack()
_loaded_code = contextlib.ExitStack()


def _activate(slot: contextlib.ExitStack, code: Code) -> Finder:
    """Make this process use `code`, in place of the code that the slot held."""
    slot.close()
    finder = slot.enter_context(code.active())
    atexit.unregister(slot.close)
    atexit.register(slot.close)  # while `sys` is still whole
    return finder


@dataclass(frozen=True)
class Setup:
    """The code, the registrations and the further steps that a worker installs as it starts.

    A `ResumeRegistry` can hold one, so stored pickles may lack any field that has a plain default.
    """

    pickled_blobs: bytes
    sources: dict[str, bool] = field(default_factory=dict)
    artifacts: dict[str, str] = field(default_factory=dict)
    registrations: Registrations = field(default_factory=Registrations)
    registry_prefix: str = ""
    early_steps: tuple[Callable[[], None], ...] = ()  # these may import neither numpy nor the user's code
    late_steps: tuple[Callable[[], None], ...] = ()  # these run just before the first task
    places: tuple[tuple[str, str], ...] = ()
    indexes: tuple[bytes, ...] = ()
    launched: str = ""
    resumed_at: float = 0.0
    directory: str = ""  # where the launch's workers started
    unset: tuple[str, ...] = ()  # environment variables that the launch had removed
    secrets: references.Secrets | None = None  # only on the way to workers
    output: Output | None = None

    @classmethod
    def of(cls, attempt: Attempt, blobs: Blobs, sources: dict[str, bool], resumed_at: float = 0.0) -> Setup:
        """Return the setup for an attempt's code alone."""
        from tune_resume._code.edits import output_of  # only now, as workers do not need it

        return cls(
            cloudpickle.dumps(blobs),  # by value, as the filesystem's class may be defined in the script
            sources,
            attempt.artifacts,
            places=tuple(attempt.artifact_places.items()),
            resumed_at=resumed_at,
            output=output_of(attempt, blobs),
        )

    @functools.cached_property
    def code(self) -> Code:
        """The recorded source and artifacts."""
        # An older record has no `places`, and at most one place with each of its artifacts.
        places = self.places or tuple((place, digest) for digest, place in self.artifacts.items() if place)
        return Code(
            self.pickled_blobs,
            self.sources,
            self.artifacts,
            places,
            self.indexes,
            self.launched,
            self.resumed_at,
            output=self.output,
        )

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "code"}

    def keep_code(self) -> None:
        """Use the recorded code in this process, until other code takes its place."""
        _activate(_loaded_code, self.code)

    def for_workers(self) -> bytes:
        """Return the pickle that the hook installs. Tune's own registry reaches workers through Ray."""
        indexes = tuple(self.code.blobs.get(digest, "the index of the source") for digest in self.sources)
        secrets = references.current().for_workers()
        return pickle.dumps(
            replace(self, registrations=self.registrations.local, indexes=indexes, secrets=secrets)
        )

    def install(self) -> None:
        """Set this worker up. This is the worker setup hook.

        It imports neither numpy nor the user's code: Ray has not yet limited the threads and the GPUs.
        """
        kv = hook.ClusterKV(self.registry_prefix)
        contained.is_first = kv.is_first
        if self.secrets:
            references.use_in_worker(self.secrets)
        for name in self.unset:
            os.environ.pop(name, None)

        finder = _activate(_workers_code, self.code)
        finder.usual_path = None  # Ray has yet to add the driver's folders
        if self.registry_prefix:
            hook.use_registry_prefix(self.registry_prefix)
            watch_checkpoint_use(kv)
            reseed_functions(kv)
        for step in self.early_steps:
            step()
        uploads.describe_uploads()
        self.registrations.offer_envs()
        hook.before_first_task(functools.partial(self._finish, finder))

    def _finish(self, finder: Finder) -> None:
        """Take the steps that need the worker's final import path, just before its first task."""
        finder.usual_path = set(sys.path)
        if self.registry_prefix:
            keep_output(self.code)
        redirect_script_paths(self.code)
        if not self.code.is_plain():
            self.code.pass_to_children()
        if self.directory:
            with contained("Workers do not start in the folder that they started in at the launch"):
                self._change_directory()
        for step in self.late_steps:
            step()
        self.registrations.without_envs.apply()

    def _change_directory(self) -> None:
        for tree in self.code.trees:
            folder = tree.name_of(self.directory)
            if folder in tree.folders:
                os.chdir(tree.shown(folder))
                return
        if os.path.isdir(self.directory):
            os.chdir(self.directory)
