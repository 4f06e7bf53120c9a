"""What the actor of an RLlib trial adds to Tune's saves and restores.

It makes a trial fail only where going on would give up a state that is still in storage.
"""

import contextlib
import functools
import logging
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

from tune_resume._checkpoints.retention import SPARE_BYTES, make_room
from tune_resume._checkpoints.state_files import Manifest, write_manifest
from tune_resume._common import generators
from tune_resume._common.containment import contained
from tune_resume._common.wording import in_short
from tune_resume._ray import trainables
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import Function, around, patched
from tune_resume._record.folder import Folder
from tune_resume._record.outages import PASSING, contained_unless_passing
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig
from tune_resume._rllib.loading.samples import Sampler
from tune_resume._rllib.state import format_2, internals
from tune_resume._rllib.state.carrier import Carrier, SavedState, read_state
from tune_resume._rllib.state.loading import NOT_RESTORED, restoring_whole
from tune_resume._rllib.state.restoring import CODE, Outcome, RestoreOptions
from tune_resume._state.baseline import describe
from tune_resume._state.pieces import PieceWriter
from tune_resume._trainables.class_trial import ClassTrial
from tune_resume._worker import piece_marks

logger = logging.getLogger(__name__)

_PARTIAL = "A checkpoint holds only what RLlib saves, so the resume from it is not exact."
_NOT_SAVED = "Checkpoints hold only what RLlib saves, so a resume is not exact"


def digests_of(config: AlgorithmConfig, code: str, is_script: bool) -> dict[str, int]:
    """Return a digest of each setting, and one of the code. A script's variables are compared one by one."""
    settings = internals.settings_of(config) | {CODE: code}
    return {
        name: format_2.fingerprint(value, with_variables=not is_script) for name, value in settings.items()
    }


class AlgorithmTrial(ClassTrial):
    """Carries the whole state of an RLlib algorithm.

    Args:
        settings: What `digests_of` returns for the algorithm's config.
        keeps_buffers: Whether the replay buffers are carried too.
        has_new_code: Whether the code has changed since the checkpoint, if `settings` cannot tell.
        is_script: Whether the user's code builds the config again at each start.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        kv: ClusterKV,
        settings: dict[str, int],
        keeps_buffers: bool,
        has_new_code: bool = False,
        is_script: bool = False,
    ) -> None:
        super().__init__(algorithm, kv)
        self._has_new_code = has_new_code
        self._settings = settings
        self._keeps_buffers = keeps_buffers
        self._is_script = is_script
        self._carrier: Carrier | None = None
        self._sampler = Sampler()
        self._is_prepared = False
        self._checkpoint_bytes = 0  # of RLlib's part of the last one
        self._generators: dict[str, object] = {}  # as a restore has left them

    def prepare(self) -> None:
        with contained(_NOT_SAVED):
            if self._carrier:
                self._carrier.process.adopt()
            elif not self._is_prepared:
                self._is_prepared = True
                self._carrier = Carrier(self._trainable, self._settings, self._keeps_buffers)

    def digest_of(self, value: object) -> int | None:
        """Return a digest of a value as it would be saved, or None if it cannot be saved."""
        if not self._carrier:
            return None
        return describe(value, self._carrier.process.baseline.pickler()).digest

    def add_to(self, checkpoint: Path) -> None:
        """Add the state to the checkpoint that RLlib has just written, before Tune stores it."""
        with contained(_NOT_SAVED):
            if self._carrier:
                with self._sampler.adding_to(checkpoint, self._trainable.config):
                    self._save(checkpoint, self._carrier)

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        def save_and_add(save_checkpoint: Function, folder: str) -> object:
            wrapper = vars(self._trainable).pop("save_checkpoint")  # the trainable may pickle itself
            try:
                result = save_checkpoint(folder)
            finally:
                vars(self._trainable)["save_checkpoint"] = wrapper
            self.add_to(Path(folder))
            return result

        self.before_save()
        with patched(self._trainable, "save_checkpoint", around(save_and_add)):
            yield

    def before_save(self) -> None:
        """Update the baseline, and make room on the disk for RLlib's part of a checkpoint."""
        self.prepare()
        with contained("A save may fail on a disk where our older parts take the room"):
            self._make_room(2 * self._checkpoint_bytes, is_for_user=True)  # Tune writes it, then copies it

    def _make_room(self, size: int, in_use: Collection[str] = (), is_for_user: bool = False) -> bool:
        folder, _ = trainables.next_checkpoint(self._storage)
        protected = functools.partial(piece_marks.protected_of, self._kv)
        return make_room(Folder.at(*folder), size + SPARE_BYTES, protected, in_use, is_for_user)

    def _save(self, checkpoint: Path, carrier: Carrier) -> None:
        folder, number = trainables.next_checkpoint(self._storage)
        self._checkpoint_bytes = sum(Folder.at(checkpoint).sizes().values())

        def has_room(size: int, in_use: Collection[str]) -> bool:
            return self._make_room(size + self._checkpoint_bytes, in_use)

        pieces = PieceWriter(Folder.at(*folder), number, carrier.index, has_room, carrier.process.cuts)
        token = uuid.uuid4().hex
        try:
            manifest = carrier.save(checkpoint, pieces, self._name, token)
        except PASSING as error:
            manifest = Manifest([f"{_NOT_SAVED}, because of {error!r}."], is_partial=True)

        self._write_manifest(checkpoint, manifest, token)
        if manifest.pieces:
            piece_marks.note_pieces(self._kv)
        self._make_room(self._checkpoint_bytes, manifest.pieces, is_for_user=True)
        for line in manifest.not_carried:
            contained.warn_once(line, line)

    def _write_manifest(self, checkpoint: Path, manifest: Manifest, token: str) -> None:
        write_manifest(checkpoint, manifest)

    @contextlib.contextmanager
    def restoring(self, place: trainables.Location) -> Iterator[None]:
        def load_and_restore(load_checkpoint: Function, folder: object) -> None:
            with contextlib.ExitStack() as stack:
                with contained_unless_passing(NOT_RESTORED):
                    state = read_state(Path(folder)) if isinstance(folder, str) else None
                    if state:
                        stack.enter_context(self.loading(state, Folder.at(*place).parent))
                    else:
                        contained.warn_once("partial", _PARTIAL)
                load_checkpoint(folder)
            if not self._generators:
                self._reseed_if_asked()

        with patched(self._trainable, "load_checkpoint", around(load_and_restore)):
            yield
        self.put_generators_back()

    @contextlib.contextmanager
    def loading(self, state: SavedState, trial: Folder) -> Iterator[None]:
        """Surround RLlib's loading of a checkpoint, which `trial` has saved with this state."""
        if not self._carrier:
            yield
            return
        options, reasons = self._restore_options(state, self._carrier)
        with restoring_whole(self._trainable, self._carrier, state, trial, options) as outcome:
            yield
        self._generators = outcome.generators
        with contained("The log does not say what a resume begins anew"):
            self._log_outcome(reasons, outcome)

    def put_generators_back(self) -> None:
        """Undo the draws that the user's own loading has made after ours."""
        if self._generators:
            generators.put_back(self._generators)
        self._generators = {}

    def _restore_options(self, state: SavedState, carrier: Carrier) -> tuple[RestoreOptions, list[str]]:
        """Return the options of a restore, and the reasons why the episodes and the generators begin anew."""
        changed = carrier.changed_settings(state)
        if self._has_new_code:
            changed.add(CODE)
        is_own = state.trial == self._name
        has_failed = self._has_failed()
        asked_seed = self._new_seed()
        causes = {
            f"{in_short(sorted(name.lstrip('_') for name in changed))} changed": changed,
            "it is a clone": not is_own,
            "it failed": has_failed,
            "it is reseeded": asked_seed,
        }
        reasons = [reason for reason, holds in causes.items() if holds]

        seed = None
        if has_failed:
            seed = uuid.uuid4().hex
        elif reasons:  # the seed is derived, so that the same restore after a kill gives the same steps
            seed = f"{state.token}/{self._name}/{sorted(self._settings.items())}{asked_seed}"
        return RestoreOptions(changed, seed, is_own, self._is_script), reasons

    def _log_outcome(self, reasons: list[str], outcome: Outcome) -> None:
        if reasons:
            anew = in_short(["the episodes", "the random generators", *outcome.anew])
            text = "Trial %s keeps what it has learned. As %s, these begin anew: %s."
            logger.warning(text, self._name, " and ".join(reasons), anew)
        if outcome.given:
            text = "Trial %s takes these variables from the script, which gave them other values before: %s."
            logger.warning(text, self._name, in_short(outcome.given))
        if outcome.lost:
            logger.warning("Trial %s resumes without %s.", self._name, in_short(outcome.lost))
