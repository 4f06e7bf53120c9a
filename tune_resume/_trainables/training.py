"""One start of a function, a class or a worker of Ray Train: its set-up, its saves and its restore."""

import functools
import logging
import random
import secrets
import threading
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from tune_resume._checkpoints.names import BESIDE, variables_piece
from tune_resume._checkpoints.retention import SPARE_BYTES, make_room
from tune_resume._checkpoints.state_files import (
    VARIABLES,
    Manifest,
    manifest_beside,
    write_manifest,
    write_manifest_beside,
)
from tune_resume._common import generators
from tune_resume._common.containment import contained
from tune_resume._common.wording import in_short
from tune_resume._record.folder import Folder
from tune_resume._state import in_files, tensors
from tune_resume._state.fingerprints import fingerprint
from tune_resume._state.pieces import Index, PieceWriter, write_piece
from tune_resume._state.snapshot import Leaf, Snapshot
from tune_resume._trainables import randomness
from tune_resume._trainables.options import Options
from tune_resume._trainables.saving import Given, Home, SavedState, read_start, write_start
from tune_resume._trainables.state import Key, TrainingState, spelled
from tune_resume._worker import piece_marks, uploads
from tune_resume._worker.reseeding import failure_topic, seed_topic

logger = logging.getLogger(__name__)

NOT_SAVED = "Checkpoints hold only what the trainable saves, so a resume is not exact"
NOT_RESTORED = "A trainable has only what it loads itself, so the resume is not exact"


class Captured(NamedTuple):
    """A state whose large parts are stored, and that has yet to be written."""

    state: SavedState
    manifest: Manifest
    home: Home


class Randoms(NamedTuple):
    """The states of the global generators and of those that the set-up has made. It is stored by name."""

    of_process: randomness.States
    held: dict[tuple[str, ...], object]


class Training:
    """What one start keeps.

    Args:
        name: That of the trial's folder, which marks in the `ClusterKV` go by.
        label: Tells the trial from the others, and is the same in another launch of the same search.
    """

    def __init__(self, options: Options, name: str, label: str) -> None:
        self.options = options
        self.name = name
        self.given: Given | None = None
        self.start: randomness.States = {}
        self.state: TrainingState | None = None
        self._label = label
        self._settings = 0
        self._seed = ""
        self._index: Index = {}  # of the last save
        self._last_home: Folder | None = None
        self._cuts: dict[bytes, bytes] = {}
        self._places: list[in_files.Place] = []
        self._loaded: list[object] = []
        self._said: set[str] = set()

    def begin(self, starts: Folder, thread: threading.Thread) -> None:
        """Have the set-up draw what it drew before the checkpoint, or else at the trial's first start."""
        self.start = self.given.state.start if self.given else self._own_start(starts)
        randomness.start_from(self.start, thread)

    def set_config(self, config: object) -> None:
        self._settings = fingerprint((config, self.options.code))

    @property
    def is_changed(self) -> bool:
        """Whether the checkpoint is another trial's, or is from another config or other code."""
        return bool(
            self.given and (self.given.state.trial, self.given.state.settings) != (self.name, self._settings)
        )

    @property
    def is_reseeded(self) -> bool:
        """Whether it has the new randomness that the user has asked for."""
        return bool(self._seed)

    def follow(self, roots: Mapping[str, object], is_ours: bool, keeps_drawn: bool) -> None:
        """Take the baseline. The objects' own `__getstate__` may draw numbers meanwhile."""
        self.close()
        before = randomness.now()
        try:
            self.state = TrainingState(roots, is_ours, keeps_drawn)
        finally:
            randomness.put_back(before)

    def close(self) -> None:
        """Let go of the trainable's objects."""
        if self.state:
            self.state.close()
        self.state = None
        self._loaded = []

    def randoms(self) -> Randoms:
        return Randoms(randomness.now(), self.state.generator_states() if self.state else {})

    def put_back(self, randoms: Randoms) -> None:
        randomness.put_back(randoms.of_process)
        if self.state:
            self.state.put_generators_back(randoms.held)

    def capture(
        self,
        home: Home,
        position: object,
        files: Path | None = None,
        known: Mapping[bytes, in_files.Place] | None = None,
    ) -> Captured:
        """Capture the state, without the arrays that the checkpoint's `files` or `known` places have."""
        saved = SavedState(self.name, self._settings, self.start, randomness.now(), position, seed=self._seed)
        if not self.state:
            return Captured(saved, Manifest(), home)
        earlier = self._index if home.folder == self._last_home else {}
        has_room = functools.partial(self._make_room, home.folder, files)
        pieces = PieceWriter(home.folder, home.number, earlier, has_room, self._cuts)
        try:
            with in_files.sampled(files, self._places) as sampled:
                writer = in_files.SparingWriter(pieces.chunks, sampled, known or {})
                saved.snapshot = self.state.capture(writer)
        except BaseException:
            pieces.abandon()
            raise
        finally:
            randomness.put_back(saved.generators)
        saved.in_files = writer.in_files
        saved.imported = list(self.state.imported)
        saved.index = pieces.finish()
        self._index = pieces.index
        self._last_home = home.folder
        self._cuts = pieces.chunks.cuts
        self._places = list(saved.in_files.places.values())
        return Captured(saved, self._manifest_of(saved, pieces), home)

    def write_beside(self, captured: Captured, piece: str = "") -> None:
        """Store a state beside the user's checkpoint, whose loading may count on finding only its files."""
        state, manifest, (folder, number) = captured
        data = state.dumps()
        if not piece:
            piece = variables_piece(number)
            # This comes first, so that the checkpoint is not taken as whole if the write fails.
            uploads.add_file(BESIDE + piece, zlib.crc32(data))
        if manifest.pieces or manifest.not_carried:
            write_manifest_beside(
                folder, number, Manifest.joined([manifest_beside(folder, number), manifest])
            )
        write_piece(folder, piece, data)

    def write_checkpoint(
        self, folder: Path, home: Home, position: object, named: Iterable[tuple[str, object]]
    ) -> None:
        """Write a checkpoint of our own into a local folder. `named` has the trainable's variables."""
        for name, value in _with_state_dicts(named).items():
            with contained(f"Checkpoints lack the file {name}.pt, though they have its values"):
                tensors.save_state_dict(value, folder / f"{name}.pt")
        state, manifest, _ = self.capture(home, position, folder)
        (folder / VARIABLES).write_bytes(state.dumps())
        write_manifest(folder, manifest)

    def fill(
        self, saved: SavedState, is_users: Callable[[Key, Leaf, int | None], bool] | None = None
    ) -> None:
        """Bring the objects of a state back, and say what did not come back."""
        assert self.given and self.state
        pieces = self.given.pieces_of(saved)
        chunks = in_files.ChunksWithFiles(pieces, saved.in_files, self.given.checkpoint)
        filled = self.state.fill(saved.snapshot, chunks, saved.imported, self.is_changed, is_users)
        self._loaded = filled.objects
        if saved.trial == self.name:
            self._index = pieces.intact_index()
            self._last_home = self.given.home.folder
            self._say(
                "keeps what it has learned. As its config or code has changed, these begin anew: {}.",
                filled.anew,
            )
        self._say("resumes without {}.", filled.lost)
        self._say(
            "has other values than before in {}, as its set-up made them otherwise this time.",
            filled.otherwise,
        )

    def go_on_drawing(self, saved: SavedState) -> None:
        """Set the generators for the steps after a checkpoint.

        A clone must not be its donor's twin, and a trial that has failed must not fail in the same way.
        """
        kv = self.options.kv
        asked = kv.get(seed_topic(self.name))
        is_loaded = _drawn_from(randomness.now()) == _drawn_from(saved.generators)  # by the user's own code
        randomness.put_back(saved.generators)
        has_failed = bool(kv.get(failure_topic(self.name)))
        self._seed = asked
        if asked not in ("", saved.seed) or ((has_failed or saved.trial != self.name) and not is_loaded):
            # It is derived, so that the same restore after a kill gives the same steps.
            seed = f"{_drawn_from(saved.generators)}/{self._label}/{asked}"
            seeds = random.Random(secrets.randbits(128) if has_failed else seed)
            generators.reseed({id(value): value for value in self._loaded}.values(), seeds)
            randomness.reseed(seeds)
        self._loaded = []

    def say(self, text: str) -> None:
        """Log the rest of a sentence that begins with the trial, once."""
        if text not in self._said:
            self._said.add(text)
            logger.warning("Trial %s %s", self.name, text)

    def _say(self, text: str, names: list[str]) -> None:
        if names:
            self.say(text.format(in_short(names)))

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

    def _make_room(self, trial: Folder, files: Path | None, size: int, in_use: Iterable[str]) -> bool:
        """Leave room for the checkpoint too, which Tune has yet to copy."""
        own = sum(Folder.at(files).sizes().values()) if files else 0
        protected = functools.partial(piece_marks.protected_of, self.options.kv)
        return make_room(trial, size + 2 * own + SPARE_BYTES, protected, list(in_use))

    def _manifest_of(self, saved: SavedState, pieces: PieceWriter) -> Manifest:
        large = list(
            dict.fromkeys(spelled(path[:2]) for path in in_files.in_pieces(saved.snapshot, saved.in_files))
        )
        not_carried = _losses_in(saved.snapshot)
        if pieces.failure:
            not_carried.append(
                f"The checkpoint lacks {in_short(large)}. {str(pieces.failure) or 'The memory is full.'}"
            )
        for line in not_carried:
            contained.warn_once(line, line)
        if saved.index:
            piece_marks.note_pieces(self.options.kv)
        weights = [tensor.leaf.digest for tensor in saved.snapshot.tensors.values() if tensor.learns]
        return Manifest(
            not_carried=not_carried,
            weights=xxhash.xxh3_128_hexdigest(repr(weights).encode()) if weights else "",
            pieces=sorted([*pieces.index, saved.index]) if saved.index else [],
            is_partial=bool(pieces.failure),
            large=large,
        )


def _losses_in(snapshot: Snapshot) -> list[str]:
    """Return a sentence for each variable of which something cannot be saved."""
    lines: dict[tuple[str, ...], str] = {}
    for path, why in snapshot.losses.items():
        if "DataLoaderIter" in why and path[-1].endswith("iterator"):
            path = path[:-1]
            why = "with persistent_workers=True, its workers keep random generators of their own"
        lines.setdefault(path[:2], f"{spelled(path)} cannot be saved ({why}), so a resume builds it anew.")
    return list(lines.values())


def _with_state_dicts(named: Iterable[tuple[str, object]]) -> dict[str, Any]:
    """Return each of torch's modules and optimizers once, under its first name."""
    found: dict[str, Any] = {}
    for name, value in named:
        if tensors.has_state_dict(value) and not any(value is other for other in found.values()):
            while name in found:
                name += "_"
            found[name] = value
    return found


def _drawn_from(states: randomness.States) -> int:
    """Return a digest of torch's generator, or without torch of the others. Users often load only one."""
    return fingerprint(states.get("torch", (states["python"], states["numpy"])))
