"""What the driver and the trials tell each other about the pieces of their checkpoints."""

from collections.abc import Iterable

from tune_resume._ray.hook import ClusterKV

_HAS_PIECES = "pieces"


def note_pieces(kv: ClusterKV) -> None:
    """Tell the driver that there are pieces. To look for them would cost it a request at each checkpoint."""
    kv.put(_HAS_PIECES, "1")


def has_pieces(kv: ClusterKV) -> bool:
    """Tell whether any trial has written a piece."""
    return bool(kv.get(_HAS_PIECES))


def protect(kv: ClusterKV, folder: str, numbers: Iterable[int]) -> None:
    """Name the checkpoints of a trial that are the last of its older ones to give up their large parts."""
    kv.put(f"protected/{folder}", " ".join(map(str, numbers)))


def protected_of(kv: ClusterKV, folder: str) -> list[int]:
    """Return the numbers of the checkpoints that `protect` has named for a trial's folder."""
    return list(map(int, kv.get(f"protected/{folder}").split()))
