"""The wording that messages share."""

import re
from collections.abc import Iterable, Sequence

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def without_addresses(text: str) -> str:
    """Return the text of objects without their places in memory, which differ between processes."""
    return _ADDRESS.sub("", text)


def listed(text: str, items: Sequence[object], most: int = 20) -> str:
    """Return `text` with the first `most` items on indented lines below it, and a count of the others."""
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return "\n  ".join([text, *map(str, items[:most]), *more])


def in_short(phrases: Iterable[str], most: int = 8) -> str:
    """Return the first `most` of some phrases on one line, and a count of the others."""
    distinct = list(dict.fromkeys(phrases))
    return ", ".join(distinct[:most]) + f" and {len(distinct) - most} more" * (len(distinct) > most)
