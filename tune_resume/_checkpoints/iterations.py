"""Works out which iteration a checkpoint's folder holds, where neither the journal nor Tune says so."""

from collections.abc import Iterable, Mapping
from typing import Any

from tune_resume._checkpoints.names import index_of


def named_in(rows: Iterable[Mapping[str, Any]]) -> dict[int, Mapping[str, Any]]:
    """Return the row of each checkpoint that a function has reported, by the number of its folder."""
    return {index_of(str(row["checkpoint_dir_name"])): row for row in rows if row.get("checkpoint_dir_name")}


def iteration_of(index: int, known: Mapping[int, int], frequency: int, last_kept: int = -1) -> int | None:
    """Return the iteration of the folder with this number, by counting on from the newest `known` one.

    Args:
        known: Iterations by the numbers of their folders.
        frequency: How many iterations apart the later checkpoints are, or 0 if that is not certain.
        last_kept: The highest number of a folder that is set aside in place, which leaves a gap.
    """
    if index in known:
        return known[index]
    newest = max(known, default=-1)
    if not frequency or max(newest, 0) <= last_kept:
        return None
    return (known.get(newest, 0) // frequency + index - newest) * frequency
