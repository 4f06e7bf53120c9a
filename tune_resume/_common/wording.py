"""The wording that messages share."""

from collections.abc import Sequence


def listed(text: str, items: Sequence[object], most: int = 20) -> str:
    """Return `text` with the first `most` items on indented lines below it, and a count of the others."""
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return "\n  ".join([text, *map(str, items[:most]), *more])
