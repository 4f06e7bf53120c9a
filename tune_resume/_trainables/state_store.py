"""Write a trainable's state into its checkpoint or beside it, and fill the trainable from there."""

import functools
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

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
from tune_resume._common.containment import contained
from tune_resume._common.wording import in_short
from tune_resume._record.folder import Folder
from tune_resume._state import in_files, tensors
from tune_resume._state.chunks import LostPiece
from tune_resume._state.pieces import Index, PieceReader, PieceWriter, write_piece
from tune_resume._state.snapshot import Snapshot
from tune_resume._trainables import randomness
from tune_resume._trainables.saving import IsLoaded, PieceLocation, SavedState
from tune_resume._trainables.state import display_name
from tune_resume._trainables.training import Captured, Training
from tune_resume._worker import piece_marks, uploads


class StateStore:
    """The saves and the fills of one `Training`. Each save reuses the pieces of the save or fill before."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._folder: Folder | None = None  # that has the pieces of `_index`
        self._index: Index = {}
        self._cuts: dict[bytes, bytes] = {}
        self._places: list[in_files.Place] = []

    def capture(
        self,
        home: PieceLocation,
        position: object,
        files: Path | None = None,
        known: Mapping[bytes, in_files.Place] | None = None,
    ) -> Captured:
        """Capture the state, without the arrays that the checkpoint's `files` or the `known` places have."""
        training = self._training
        now = randomness.now()
        saved = SavedState(
            training.name, training.settings, training.start, now, position, Snapshot(), in_files.InFiles()
        )
        saved.seed = training.seed
        if not training.state:
            return Captured(saved, Manifest(), home)

        earlier = self._index if home.folder == self._folder else {}
        has_room = functools.partial(self._make_room, home.folder, files)
        pieces = PieceWriter(home.folder, home.number, earlier, has_room, self._cuts)
        try:
            with in_files.sampled(files, self._places) as sampled:
                writer = in_files.DeduplicatingWriter(pieces.chunks, sampled, known or {})
                saved.snapshot = training.state.capture(writer)
        except BaseException:
            pieces.abandon()
            raise
        finally:
            randomness.put_back(now)
        saved.in_files = writer.in_files
        saved.imported = list(training.state.imported)
        saved.index = pieces.finish()

        self._folder = home.folder
        self._index = pieces.index
        self._cuts = pieces.chunks.cuts
        self._places = list(saved.in_files.places.values())
        return Captured(saved, self._manifest_of(saved, pieces), home)

    def write_beside(self, captured: Captured, piece: str = "") -> None:
        """Store a state beside the user's checkpoint, whose loading may count on finding only its files.

        Args:
            piece: The name for a further state, without which the checkpoint is still whole.
        """
        state, manifest, (folder, number) = captured
        data = state.dumps()
        if not piece:
            piece = variables_piece(number)
            # This comes first, so that the checkpoint is not taken as whole if the write fails.
            uploads.add_file(BESIDE + piece, zlib.crc32(data))
        if manifest.pieces or manifest.not_carried:
            joined = Manifest.joined([manifest_beside(folder, number), manifest])
            write_manifest_beside(folder, number, joined)
        write_piece(folder, piece, data)

    def write_checkpoint(
        self, folder: Path, home: PieceLocation, position: object, variables: Iterable[tuple[str, object]]
    ) -> None:
        """Write a checkpoint of our own into a local folder, with a file for each model and optimizer."""
        for name, value in _with_state_dicts(variables).items():
            with contained(f"Checkpoints lack the file {name}.pt, though they have its values"):
                tensors.save_state_dict(value, folder / f"{name}.pt")
        state, manifest, _ = self.capture(home, position, folder)
        (folder / VARIABLES).write_bytes(state.dumps())
        write_manifest(folder, manifest)

    def fill(self, saved: SavedState, is_loaded: IsLoaded | None = None) -> None:
        """Restore the objects from a state of the given checkpoint, and warn of what did not come back."""
        training = self._training
        assert training.given and training.state
        folder = training.given.home.folder
        try:
            pieces = PieceReader(folder, saved.index)
        except LostPiece:  # each value that needs a piece is then named
            pieces = PieceReader(folder, "")
        chunks = in_files.ChunksWithFiles(pieces, saved.in_files, training.given.checkpoint)
        report = training.state.fill(saved.snapshot, chunks, saved.imported, training.is_changed, is_loaded)
        training.loaded = report.objects

        if saved.trial == training.name:
            self._index = pieces.intact_index()
            self._folder = folder
            if report.anew:
                training.warn(
                    "keeps what it has learned. As its config or code has changed, these begin anew: "
                    f"{in_short(report.anew)}."
                )
        if report.lost:
            training.warn(f"resumes without {in_short(report.lost)}.")
        if report.differing:
            training.warn(
                f"has other values than before in {in_short(report.differing)}, "
                "as its set-up made them otherwise this time."
            )

    def _make_room(self, trial: Folder, files: Path | None, size: int, in_use: Iterable[str]) -> bool:
        """Leave room for the checkpoint too, which Tune has yet to copy."""
        own = sum(Folder.at(files).sizes().values()) if files else 0
        protected = functools.partial(piece_marks.protected_of, self._training.options.kv)
        return make_room(trial, size + 2 * own + SPARE_BYTES, protected, list(in_use))

    def _manifest_of(self, saved: SavedState, pieces: PieceWriter) -> Manifest:
        """Describe a state for the driver, and warn of what it lacks."""
        paths = in_files.in_pieces(saved.snapshot, saved.in_files)
        large = list(dict.fromkeys(display_name(path[:2]) for path in paths))
        not_carried = _losses_in(saved.snapshot)
        if pieces.failure:
            cause = str(pieces.failure) or "The memory is full."
            not_carried.append(f"The checkpoint lacks {in_short(large)}. {cause}")
        for line in not_carried:
            contained.warn_once(line, line)
        if saved.index:
            piece_marks.note_pieces(self._training.options.kv)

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
    lines: dict[object, str] = {}
    for path, why in snapshot.losses.items():
        if "DataLoaderIter" in why and path[-1].endswith("iterator"):
            path = path[:-1]
            why = "with persistent_workers=True, its workers keep random generators of their own"
        line = f"{display_name(path)} cannot be saved ({why}), so a resume builds it anew."
        lines.setdefault(path[:2], line)
    return list(lines.values())


def _with_state_dicts(variables: Iterable[tuple[str, object]]) -> dict[str, object]:
    """Return each of torch's modules and optimizers once, under its first name."""
    found: dict[str, object] = {}
    for name, value in variables:
        if tensors.has_state_dict(value) and id(value) not in map(id, found.values()):
            while name in found:
                name += "_"
            found[name] = value
    return found
