"""What pickles refer to, read from their opcodes. Nothing is unpickled."""

import contextlib
import itertools
import pickletools
from dataclasses import dataclass, field

from tune_resume._record.blobs import Blobs, is_digest
from tune_resume.errors import DamagedRecord

_MOST_OPCODES = 200_000  # of one pickle: what has more is data
_LONGEST_NAME = 300
_PICKLE_STARTS = (b"\x80\x04", b"\x80\x05")


@dataclass
class References:
    """The names in some pickles."""

    modules: set[str] = field(default_factory=set)  # that loading imports, or that by-value code is from
    functions: set[str] = field(default_factory=set)  # that are stored by value
    texts: set[str] = field(default_factory=set)  # every short string, such as the names that code uses


def references_in(digest: str, blobs: Blobs) -> References:
    """Read a recorded pickle, the pickles inside it and those of its data from Ray's object store."""
    found = References()
    read: set[str] = set()
    while digests := {digest, *filter(is_digest, found.texts)} - read:
        read |= digests
        for name in digests:
            with contextlib.suppress(DamagedRecord):  # another hash, or damage, which is reported as such
                _read(blobs.get(name, "a pickle"), found)
    return found


def _read(data: bytes, found: References) -> None:
    memo: list[object] = []
    last: object = None  # the newest value, if it is text
    before: object = None  # the value before that
    with contextlib.suppress(ValueError, IndexError, RecursionError):  # bytes that only look like a pickle
        for opcode, value, _ in itertools.islice(pickletools.genops(data), _MOST_OPCODES):
            if opcode.name == "MEMOIZE":
                memo.append(last)
            if opcode.name in ("MEMOIZE", "FRAME"):
                continue
            if opcode.name in ("BINGET", "LONG_BINGET"):
                value = memo[value or 0]
            elif opcode.name == "STACK_GLOBAL":
                found.modules.add(str(before))
                value = last

            if isinstance(value, bytes) and value.startswith(_PICKLE_STARTS):
                _read(value, found)
            text = value if isinstance(value, str) and len(value) <= _LONGEST_NAME else None
            if text:
                _note(text, str(last), found)
            before = last
            last = text


def _note(text: str, previous: str, found: References) -> None:
    found.texts.add(text)
    if previous in ("subimport", "__module__") and text != previous:  # as cloudpickle stores a module
        found.modules.add(text)
    elif previous.endswith((".py", ">")):  # a code object has its file, and then its name
        found.functions.add(text)
