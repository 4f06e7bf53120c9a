"""Read and change the strings of a pickle by its opcodes. Loading it would run code and redefine classes."""

import contextlib
import itertools
import pickle
from collections.abc import Callable, Iterator

_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
# For each opcode of a string: the size of its header, and the opcode that takes one of any length.
_STRINGS = {
    "SHORT_BINUNICODE": (2, pickle.BINUNICODE8),
    "BINUNICODE": (5, pickle.BINUNICODE8),
    "BINUNICODE8": (9, pickle.BINUNICODE8),
    "SHORT_BINBYTES": (2, pickle.BINBYTES8),
    "BINBYTES": (5, pickle.BINBYTES8),
    "BINBYTES8": (9, pickle.BINBYTES8),
    "BYTEARRAY8": (9, pickle.BYTEARRAY8),
}


def is_pickle(data: bytes) -> bool:
    """Tell whether bytes begin and end as a pickle does."""
    return data.startswith(_STARTS) and data.endswith(pickle.STOP)


def rewritten(data: bytes, change: Callable[[bytes], bytes], is_affected: Callable[[bytes], bool]) -> bytes:
    """Return a pickle with its affected strings changed, also in the pickles inside it.

    Bytes that are no pickle are changed as one string.
    """
    if not is_affected(data):
        return data
    opcodes = _opcodes(data)
    if not opcodes:
        return change(data)

    parts = []
    is_changed = False
    for (name, start), (_, end) in itertools.pairwise([*opcodes, ("", len(data))]):
        if name == "FRAME":  # frames are optional, and their lengths would be wrong
            continue
        part = data[start:end]
        if name in _STRINGS:
            header, opcode = _STRINGS[name]
            string = rewritten(part[header:], change, is_affected)
            if string != part[header:]:
                part = opcode + len(string).to_bytes(8, "little") + string
                is_changed = True
        parts.append(part)
    return b"".join(parts) if is_changed else data


def texts_in(data: bytes) -> Iterator[str | None]:
    """Yield the values that a pickle and those inside it push: a text as it is, and None for any other."""
    import pickletools  # only now, as most workers have no secret to hide

    memo: list[str | None] = []
    last = None
    with contextlib.suppress(ValueError, IndexError):
        for opcode, value, _ in pickletools.genops(data):
            if opcode.name == "MEMOIZE":
                memo.append(last)
            elif opcode.name != "FRAME":
                if opcode.name in ("BINGET", "LONG_BINGET"):
                    value = memo[value or 0]
                elif isinstance(value, bytes) and is_pickle(value):
                    yield from texts_in(value)
                last = value if isinstance(value, str) else None
                yield last


def _opcodes(data: bytes) -> list[tuple[str, int]]:
    """Return the name and the position of each opcode, or nothing unless the bytes are exactly one pickle."""
    import pickletools

    if not is_pickle(data):
        return []
    try:
        opcodes = [(opcode.name, position or 0) for opcode, _, position in pickletools.genops(data)]
    except ValueError:
        return []
    return opcodes if opcodes[-1][1] == len(data) - 1 else []
