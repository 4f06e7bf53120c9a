"""What the driver and the trials tell each other about the pieces of their checkpoints."""

from collections.abc import Iterable

from tune_resume._ray.hook import Board

_HAS_PIECES = "pieces"


def note_pieces(board: Board) -> None:
    """Tell the driver that there are pieces. To look for them would cost it a request at each checkpoint."""
    board.put(_HAS_PIECES, "1")


def has_pieces(board: Board) -> bool:
    return bool(board.get(_HAS_PIECES))


def protect(board: Board, folder: str, numbers: Iterable[int]) -> None:
    """Name the checkpoints of a trial that are the last of its older ones to give up their large parts."""
    board.put(f"protected/{folder}", " ".join(map(str, numbers)))


def protected_of(board: Board, folder: str) -> list[int]:
    return list(map(int, board.get(f"protected/{folder}").split()))
