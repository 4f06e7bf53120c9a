"""Sets aside the checkpoints that a trial does not go on from, since Ray would merge new ones into them.

On a disk they move into the record. An object store can move only by copying, so there each stays where it
is with a mark in its folder, and the trial numbers its next checkpoints after them.
"""

from collections.abc import Collection, Iterable

from tune_resume._checkpoints.names import PIECES, folder_name, index_of, writer_of
from tune_resume._record.record import Record

MARK = "tune_resume_set_aside.txt"
_EXPLANATION = (
    b"tune_resume has set this checkpoint aside. Its trial does not use it, and it may be incomplete.\n"
)


def marked_in(files: Iterable[str]) -> set[int]:
    """Return the numbers of the checkpoints that have the mark, among the `files` of a trial's folder."""
    parts = (name.partition("/") for name in files if name.endswith(MARK))
    return {index_of(folder) for folder, _, name in parts if name == MARK} - {-1}


def folders_after(index: int, files: Iterable[str]) -> list[str]:
    """Return the checkpoint folders with a higher number."""
    folders = {name.partition("/")[0] for name in files if "/" in name}
    return sorted(folder for folder in folders if index_of(folder) > index)


def stale_after(index: int, files: Collection[str], in_place: bool) -> list[str]:
    """Return the checkpoints with a higher number, and their pieces, that are yet to be set aside.

    `in_place` is for an object store, where a checkpoint's mark sets its pieces aside too.
    """
    folders = folders_after(index, files)
    pieces = [name for name in files if name.startswith(f"{PIECES}/") and writer_of(name) > index]
    if not in_place:
        return [*folders, *pieces]
    # A piece is written before its checkpoint, whose folder may be missing.
    numbers = {*map(index_of, folders), *map(writer_of, pieces)} - marked_in(files)
    return [folder_name(number) for number in sorted(numbers)]


def last_kept_in_place(files: Collection[str], stale: Iterable[str] = ()) -> int:
    """Return the highest number that has the mark once the `stale` ones have it too, or -1."""
    return max((*marked_in(files), *map(index_of, stale)), default=-1)


def set_aside(record: Record, name: str) -> None:
    """Set a file or a checkpoint of the experiment aside, in the way that suits its storage."""
    if record.folder.is_local or index_of(name) < 0:
        record.set_aside(name)
    else:
        (record.folder / name).write(MARK, _EXPLANATION)
