"""Frees a trial's pieces when no checkpoint needs them, and when they take too much room.

A checkpoint that gives up its large parts is not changed. A mark beside it says that its pieces may be gone.
"""

import contextlib
import functools
import itertools
import math
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator

from tune_resume._checkpoints.names import (
    PIECES,
    folder_name,
    given_up_mark,
    index_of,
    is_shared,
    writer_of,
)
from tune_resume._checkpoints.set_aside import MARK
from tune_resume._checkpoints.state_files import MANIFEST, Manifest, read_manifest
from tune_resume._record.folder import Folder

NEWEST_KEPT = 2
LIMIT = 3.0  # times the pieces of the newest checkpoint
SMALLEST_LIMIT = 32_000_000  # bytes, below which giving anything up would save too little
SPARE_BYTES = 16_000_000  # that our pieces leave on a disk, for the logs and the journal
_AFTER_FREEING = 0.8  # of the limit, so that not every save has to read all manifests


class TrialPieces:
    """A trial's checkpoints, by their numbers, and the pieces beside them, as they are listed once."""

    def __init__(self, trial: Folder) -> None:
        self.trial = trial
        self._folder = trial / PIECES
        self.sizes = self._folder.sizes()
        self.manifest = functools.cache(lambda number: read_manifest(trial / folder_name(number)))

    @functools.cached_property
    def checkpoints(self) -> list[int]:
        """The numbers of the checkpoints, oldest first."""
        return sorted(number for number in map(index_of, self.trial.names()) if number >= 0)

    @property
    def shared_bytes(self) -> int:
        return self._bytes_of(filter(is_shared, self.sizes))

    def has_given_up(self, number: int) -> bool:
        return given_up_mark(number) in self.sizes

    def is_last_before_partial(self, number: int) -> bool:
        """Tell whether a checkpoint was saved whole, and each of the later ones only in part."""
        later = [other for other in self.checkpoints if other > number]
        if not later or self.has_given_up(number):
            return False
        return all(map(self._is_partial, later)) and not self._is_partial(number)

    def forget(self, number: int) -> None:
        """Note that a checkpoint has been deleted."""
        self.checkpoints = [other for other in self.checkpoints if other != number]

    def unneeded(self, is_running: bool = True) -> list[str]:
        """Return the pieces that no checkpoint needs. In doubt, a piece is needed."""
        names = [name for name in self.sizes if writer_of(name) >= 0]
        if not names:
            return []
        kept = set(self.checkpoints)
        newest = max(kept, default=0)
        if is_running:  # a later piece belongs to a save that is under way
            kept.add(newest)
            names = [name for name in names if writer_of(name) <= newest]
        unshared = [name for name in names if not is_shared(name) and writer_of(name) not in kept]

        with_parts = sorted(number for number in kept if not self.has_given_up(number))
        shared = {name for name in names if is_shared(name) and writer_of(name) not in with_parts}
        for number in reversed(with_parts):
            if not shared:
                break
            if manifest := self.manifest(number):
                shared -= set(manifest.pieces)
            elif number == newest or (self.trial / folder_name(number)).exists(MANIFEST):
                shared.clear()  # it is on its way, or the read was wrong
        return sorted((*unshared, *shared))

    def free(self, in_use: Collection[str] = ()) -> None:
        """Delete the pieces that no checkpoint needs, apart from those `in_use` by a save."""
        for name in self.unneeded():
            if name not in in_use:
                self._folder.delete(name)
                del self.sizes[name]

    def give_up(self, numbers: Iterable[int], in_use: Collection[str] = ()) -> None:
        """Have checkpoints give up their large parts. The mark comes first, in case of a kill."""
        for number in numbers:
            self._folder.write(given_up_mark(number), b"")
            self.sizes[given_up_mark(number)] = 0
        self.free(in_use)

    def over_limit(self, protected: Callable[[], Collection[int]]) -> list[int]:
        """Return the older checkpoints whose large parts take the trial over its limit."""
        if self.shared_bytes <= SMALLEST_LIMIT:
            return []
        newest = next(self.with_large_parts(), None)
        if newest is None:
            return []
        limit = max(LIMIT * self._bytes_of(self._pieces_of(newest)), SMALLEST_LIMIT)
        if self.shared_bytes <= limit:
            return []

        # Those of format 2, which name no parts, were saved with the promise that they stay whole.
        numbers = list(itertools.takewhile(self._names_its_parts, self.with_large_parts()))
        kept = {*numbers[:NEWEST_KEPT], *protected()}.intersection(numbers)
        pieces = {name for number in kept for name in self._pieces_of(number)}
        others = [number for number in numbers if number not in kept]
        for position, number in enumerate(others):
            pieces.update(self._pieces_of(number))
            if self._bytes_of(pieces) > _AFTER_FREEING * limit:
                return others[position:]
        return []

    def with_large_parts(self) -> Iterator[int]:
        """Yield the checkpoints that have pieces and are not set aside, the newest first."""
        for number in reversed(self.checkpoints):
            if self.has_given_up(number) or not self._pieces_of(number):
                continue
            if self.trial.is_local or not (self.trial / folder_name(number)).exists(MARK):
                yield number

    def _is_partial(self, number: int) -> bool:
        return (self.manifest(number) or Manifest()).is_partial

    def _names_its_parts(self, number: int) -> bool:
        return bool((self.manifest(number) or Manifest()).large)

    def _pieces_of(self, number: int) -> list[str]:
        return (self.manifest(number) or Manifest()).pieces

    def _bytes_of(self, names: Iterable[str]) -> int:
        return sum(self.sizes.get(name, 0) for name in names)


# What the parts are worth, minus their checkpoint's age, the trial's pieces, and the checkpoints to give up.
_Step = tuple[int, int, TrialPieces, list[int]]


def make_room(
    trial: Folder,
    needed: int,
    protected: Callable[[str], Collection[int]],
    in_use: Collection[str] = (),
    is_for_user: bool = False,
) -> bool:
    """Free large parts throughout a trial's experiment until its disk has `needed` bytes. Returns if it has.

    Args:
        protected: Gives the best checkpoints of a trial, by its folder's name.
        in_use: The pieces of the save that is under way.
        is_for_user: Whether it is for the user's checkpoint. Only that costs other trials their newest.
    """
    if free_bytes(trial) >= needed:
        return True
    trials = [TrialPieces(trial.parent / name) for name in trial.parent.names()]
    freeable = sum(pieces.shared_bytes for pieces in trials)
    if free_bytes(trial) + freeable < needed:  # something else has filled the disk
        return False

    steps: list[_Step] = []
    for pieces in trials:
        with contextlib.suppress(OSError, ValueError):  # one that cannot be read keeps its parts
            steps += _steps_to_free(pieces, protected, pieces.trial.name == trial.name, is_for_user)
    for _, _, pieces, numbers in sorted(steps, key=lambda step: step[:2]):
        with contextlib.suppress(OSError, ValueError):
            pieces.give_up(numbers, in_use)
        if free_bytes(trial) >= needed:
            return True
    return False


def _steps_to_free(
    pieces: TrialPieces, protected: Callable[[str], Collection[int]], is_own: bool, is_for_user: bool
) -> Iterator[_Step]:
    """Yield the ways to free room in one trial. The least worth goes first, and of equal worth the oldest."""
    numbers = list(pieces.with_large_parts()) if pieces.shared_bytes else []
    best = protected(pieces.trial.name) if numbers else ()
    yield 0, 0, pieces, []  # what no checkpoint needs
    for age, number in enumerate(numbers):
        if age == 0:
            if not (is_own or is_for_user):
                continue
            worth = 4 if is_own else 5
        elif number in best:
            worth = 3
        else:
            worth = 2 if age < NEWEST_KEPT else 1
        yield worth, -age, pieces, [number]


def free_bytes(trial: Folder) -> float:
    """Return the room on a trial's disk. A store has no end, nor has a mount that gives no size."""
    if trial.is_local:
        with contextlib.suppress(OSError):
            usage = shutil.disk_usage(trial.parent.root)
            if usage.total:
                return usage.free
    return math.inf
