"""Reads the root exception and the user's own frame from the text of a trial's error."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_LONGEST_MESSAGE = 300
COLOURS = re.compile(r"\x1b\[[0-9;]*m")  # Ray's own, around the names of tasks
_CHAINING = re.compile(r"^(?:During handling of the above exc|The above exception was the direct).*$", re.M)
_FRAME = re.compile(r'^  File "(.+)", line (\d{1,9})(?:, in (.*))?(?:\n    (.*))?', re.M)
_EXCEPTION = re.compile(r"^([A-Za-z_][\w.<>]*)(?:\(\w+\))?(?::\s*(.*))?$", re.M)
_NOT_THE_USERS = re.compile(
    r"/(site|dist)-packages/|/lib/python[\d.]+/|/Python\d*/Lib/|^<frozen |\.px[di]$|\.pyx$"
    r"|/tune_resume/(_\w+/(\w+/)?)?\w+\.py$"
)
_RECORDED_SOURCE = re.compile(r".*/[0-9a-f]{16,64}/parent/project/")


@dataclass(frozen=True)
class Frame:
    """One line of a traceback."""

    file: str
    line: int
    function: str
    code: str


@dataclass(frozen=True)
class Cause:
    """The exception behind a failure, and where it was raised."""

    exception: str
    frame: Frame | None
    raised_as: str | None  # the last exception of the chain, if it is of another type and has a message

    @property
    def key(self) -> tuple[object, ...]:
        """Return a key that is equal for failures which differ only in numbers, ids and addresses."""
        shape = re.sub(r"\b(0x[0-9a-f]+|[0-9a-f]{16,}|\d+)\b", "#", self.exception)
        return shape, self.frame and (self.frame.file, self.frame.line)


def cause_of(text: str, origins: Sequence[str] = ()) -> Cause:
    """Parse a traceback. Paths become relative to the project, be it in `origins` or in the cache."""
    chain = _CHAINING.split(COLOURS.sub("", text).replace("\r\n", "\n"))
    for link in chain:
        if frame := _users_frame(link, origins):
            break

    root = _exception_in(chain[0])
    last = _exception_in(chain[-1])
    last_type, _, last_message = last.partition(":")
    adds_to_root = last_message and last_type != root.partition(":")[0]
    return Cause(root, frame, last if adds_to_root else None)


def _exception_in(link: str) -> str:
    """Return the exception of one traceback in a chain, as "Type: message"."""
    frames = list(_FRAME.finditer(link))
    if frames and (match := _EXCEPTION.search(link, frames[-1].end())):
        line = match[1].rpartition(".")[2]
        if match[2]:
            line += f": {match[2].strip()}"
    else:  # a dead actor has no traceback
        line = link.strip().partition("\n")[0] or "(an error without a text)"
    return line if len(line) <= _LONGEST_MESSAGE else f"{line[:_LONGEST_MESSAGE]}..."


def _users_frame(link: str, origins: Sequence[str]) -> Frame | None:
    """Return the innermost frame of a traceback that is in the user's code."""
    for path, line, function, code in reversed(_FRAME.findall(link)):
        file = path.replace("\\", "/")
        if match := _RECORDED_SOURCE.match(file):
            file = file[match.end() :]
        elif _NOT_THE_USERS.search(file):
            continue
        for origin in origins:
            file = file.removeprefix(origin.replace("\\", "/") + "/")
        return Frame(file, int(line), function, code.strip())
    return None
