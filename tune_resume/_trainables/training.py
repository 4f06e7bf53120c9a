"""One start of a function, a class or a worker of Ray Train: its generators, its baseline and its checkpoint.

Every function trial imports this, so the state engine is imported only where it is first needed.
"""

import functools
import importlib
import logging
import random
import secrets
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from tune_resume._checkpoints.state_files import Manifest
from tune_resume._common import generators
from tune_resume._common.containment import contained
from tune_resume._record.folder import Folder
from tune_resume._state.fingerprints import fingerprint
from tune_resume._trainables import randomness
from tune_resume._trainables.options import Options
from tune_resume._trainables.saving import GivenCheckpoint, PieceLocation, SavedState, read_start, write_start
from tune_resume._worker.reseeding import failure_topic, seed_topic

if TYPE_CHECKING:
    from tune_resume._trainables.state import TrainingState
    from tune_resume._trainables.state_store import StateStore

logger = logging.getLogger(__name__)


class Captured(NamedTuple):
    """A state whose large parts are stored, and that has yet to be written."""

    state: SavedState
    manifest: Manifest
    home: PieceLocation


class Randoms(NamedTuple):
    """The states of the global generators and of those that the set-up has made. It is stored by name."""

    of_process: randomness.States
    held: dict[tuple[str, ...], object]


def import_engine() -> None:
    """Import all that a baseline, a save and a fill need, ahead of a trace function that would need it."""
    importlib.import_module("tune_resume._trainables.state_store")


class Training:
    """What one start of a trainable keeps.

    Args:
        name: The name of the trial's folder, which marks in the `ClusterKV` go by.
        label: Tells the trial from the others, and is the same in another launch of the same search.
    """

    def __init__(self, options: Options, name: str, label: str) -> None:
        self.options = options
        self.name = name
        self.given: GivenCheckpoint | None = None
        self.start: randomness.States = {}  # the generators from which the set-up draws
        self.state: TrainingState | None = None
        self.settings = 0  # a digest of the config and the code
        self.seed = ""  # of the reseeding that the user has asked for, once the generators have had it
        self.loaded: list[object] = []  # by the last fill, until the generators among them are resumed
        self._label = label
        self._warned: set[str] = set()

    @functools.cached_property
    def store(self) -> "StateStore":
        """Saves and fills the state."""
        from tune_resume._trainables.state_store import StateStore

        return StateStore(self)

    @property
    def is_changed(self) -> bool:
        """Whether the checkpoint is another trial's, or is from another config or other code."""
        if not self.given:
            return False
        return self.given.state.trial != self.name or self.given.state.settings != self.settings

    def begin(self, starts: Folder, thread: threading.Thread) -> None:
        """Have the set-up draw what it drew before the checkpoint, or else at the trial's first start."""
        self.start = self.given.state.start if self.given else self._own_start(starts)
        randomness.start_from(self.start, thread)

    def set_config(self, config: object) -> None:
        self.settings = fingerprint((config, self.options.code))

    def take_baseline(self, roots: Mapping[str, object], owns_checkpoint: bool, stores_drawn: bool) -> None:
        """Make the `TrainingState`, which takes these arguments, and leave the generators as they were."""
        self.close()
        before = randomness.now()
        try:
            from tune_resume._trainables.state import TrainingState

            self.state = TrainingState(roots, owns_checkpoint, stores_drawn)
        finally:
            randomness.put_back(before)  # an object's own `__getstate__` may have drawn numbers

    def close(self) -> None:
        """Let go of the trainable's objects."""
        if self.state:
            self.state.close()
        self.state = None
        self.loaded = []

    def randoms(self) -> Randoms:
        return Randoms(randomness.now(), self.state.generator_states() if self.state else {})

    def put_back(self, randoms: Randoms) -> None:
        randomness.put_back(randoms.of_process)
        if self.state:
            self.state.put_generators_back(randoms.held)

    def resume_generators(self, saved: SavedState) -> None:
        """Set the generators for the steps after a checkpoint.

        They go on from the checkpoint, unless the user has asked for a new seed. A clone, which must not be
        its donor's twin, and a trial that has failed, which must not fail in the same way, are reseeded too.
        """
        kv = self.options.kv
        asked = kv.get(seed_topic(self.name))
        saved_digest = _digest_of(saved.generators)
        is_loaded_by_user = _digest_of(randomness.now()) == saved_digest
        randomness.put_back(saved.generators)

        has_failed = kv.get(failure_topic(self.name))
        must_differ = has_failed or saved.trial != self.name
        self.seed = asked
        if asked not in ("", saved.seed) or (must_differ and not is_loaded_by_user):
            # The seed is derived, so that the same restore after a kill gives the same steps.
            seed = f"{saved_digest}/{self._label}/{asked}"
            seeds = random.Random(secrets.randbits(128) if has_failed else seed)
            generators.reseed({id(value): value for value in self.loaded}.values(), seeds)
            randomness.reseed(seeds)
        self.loaded = []

    def warn(self, text: str) -> None:
        """Log the rest of a sentence that begins with the trial, once."""
        if text not in self._warned:
            self._warned.add(text)
            logger.warning("Trial %s %s", self.name, text)

    def _own_start(self, starts: Folder) -> randomness.States:
        """With no checkpoint to agree with, a trial that has failed or is reseeded draws anew."""
        kv = self.options.kv
        has_started = not kv.is_first(f"started/{self.name}") or self.options.is_resume
        draws_anew = not has_started or kv.get(failure_topic(self.name)) or kv.get(seed_topic(self.name))
        if not draws_anew and (earlier := read_start(starts, self.name)):
            return earlier

        start = randomness.fresh_start()
        with contained("A trial that is stopped before its first checkpoint draws other numbers at a resume"):
            write_start(starts, self.name, start)
        return start


def _digest_of(states: randomness.States) -> int:
    """Return a digest of torch's generator, or without torch of the others. Users often load only torch's."""
    return fingerprint(states.get("torch", (states["python"], states["numpy"])))
