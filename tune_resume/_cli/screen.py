"""The commands print through this module, which escapes what an experiment's files may contain."""

import io
import json
import os
import re
import sys
import textwrap
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from tune_resume._common.durations import in_words
from tune_resume._common.wording import quoted

MOST_ROWS = 20  # of a table, without --all
STYLES = {
    "finished": "green",
    "running": "cyan",
    "resume": "cyan",
    "failed": "red",
    "problem": "red",
    "unreadable": "red",
    "interrupted": "yellow",
    "unfinished": "yellow",
    "warning": "yellow",
    "unverified": "magenta",
}
_PIPE_WIDTH = 100_000
_LONGEST_VALUE = 24
_CONTROLS = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Screen:
    """A printer whose text fits a terminal and stays plain in a pipe. It interprets no markup."""

    def __init__(self, *, stderr: bool = False) -> None:
        stream = sys.stderr if stderr else sys.stdout
        if isinstance(stream, io.TextIOWrapper):
            # A patch must keep its line ends, which Windows would change.
            stream.reconfigure(errors="backslashreplace", newline=None if stream.isatty() else "\n")
        has_width = stream.isatty() or "COLUMNS" in os.environ
        self._console = Console(
            file=stream,
            width=None if has_width else _PIPE_WIDTH,
            color_system=None if os.environ.get("NO_COLOR") else "auto",
        )
        self.is_ascii = self._console.options.ascii_only

    def say(self, text: str = "", style: str = "", *, indent: int = 0, label: str = "") -> None:
        """Print prose. It is wrapped only between words, so that a path can still be copied."""
        margin = " " * indent
        if label:
            text = f"{label}: {text}"
        for line in text.split("\n"):
            wrapped = textwrap.fill(
                _escaped(line),
                max(self._console.width, 20),
                initial_indent=margin,
                subsequent_indent=" " * (indent + 2) if label else margin,
                break_long_words=False,
                break_on_hyphens=False,
            )
            shown = Text(wrapped, style)
            if label:
                shown.stylize(STYLES.get(label, "bold"), indent, indent + len(label))
                margin += "  "  # further lines hang under the labelled one
                label = ""
            self._console.print(shown, soft_wrap=True)

    def verbatim(self, line: str, style: str = "") -> None:
        """Print a command or a line of code without wrapping it."""
        shown = _escaped(line.removesuffix("\r"))
        if self._console.is_terminal:
            self._console.print(Text(shown, style), soft_wrap=True)
        else:  # a patch needs its tabs and its line ends, which rich would replace
            self._console.file.write(shown + ("\r\n" if line.endswith("\r") else "\n"))

    def heading(self, title: str) -> None:
        self.say()
        self.say(title, "bold")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]], *right: int) -> None:
        """Print rows under their headings. The columns with the indexes in `right` align right."""
        table = Table(box=None, pad_edge=False, header_style="dim")
        for column, heading in enumerate(headings):
            side: JustifyMethod = "right" if column in right else "left"
            table.add_column(Text(_escaped(heading)), justify=side, overflow="fold")
        for row in rows:
            cells = ("-" if cell is None else _escaped(str(cell)) for cell in row)
            table.add_row(*(Text(cell, STYLES.get(cell, "")) for cell in cells))

        # Render line by line, to indent the table and to leave no spaces at the ends of its lines.
        options = self._console.options.update_width(max(self._console.width - 2, 20))
        for segments in self._console.render_lines(table, options, pad=False):
            line = Text.assemble("  ", *((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self._console.print(line, soft_wrap=True)

    def wide_table(self, headings: Sequence[str], rows: Sequence[Sequence[object]], *right: int) -> None:
        """Print a table. The columns that do not fit go into further tables, which repeat the first."""
        widths = [
            max(cell_len(str(cell)) for cell in column) + 2 for column in zip(headings, *rows, strict=True)
        ]
        groups = [[0]]
        for column in range(1, len(headings)):
            is_too_wide = sum(widths[index] for index in (*groups[-1], column)) > self._console.width
            if is_too_wide and len(groups[-1]) > 1:
                groups.append([0])
            groups[-1].append(column)

        for group in groups:
            if group is not groups[0]:
                self.say()
            part = [[row[column] for column in group] for row in rows]
            aligned = [place for place, column in enumerate(group) if column in right]
            self.table([headings[column] for column in group], part, *aligned)


def print_json(value: object) -> None:
    """Print a value as one line of strict JSON, with each dataclass as an object of its fields."""
    sys.stdout.write(json.dumps(value, default=vars, allow_nan=False) + "\n")


def _escaped(line: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), line)


def short_path(path: str) -> str:
    """Return the path quoted for a shell, with `~` for the home folder."""
    home = Path.home().resolve().as_posix().rstrip("/") + "/"
    is_in_home = home != "/" and path.startswith(home)
    if is_in_home and sys.platform != "win32":
        return "~/" + quoted(path[len(home) :])
    return quoted(path)


def short_time(iso: str) -> str:
    """Format an ISO time. Tune's own times have no zone, and are those of the driver's clock."""
    return iso.replace("T", " ").replace("+00:00", " UTC") or "an unknown time"


def time_since(timestamp: float | None) -> str | None:
    return None if timestamp is None else f"{in_words(time.time() - timestamp)} ago"


def time_left(seconds: float | None) -> str | None:
    return None if seconds is None else in_words(seconds)


def short_number(value: float | None) -> str | None:
    return None if value is None else f"{value:.6g}"


def short_value(value: object) -> str:
    """Return a value of a config, short enough for a column."""
    if isinstance(value, float):
        return f"{value:.4g}"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"...{text[3 - _LONGEST_VALUE :]}"  # paths differ last


def counts_in_words(counts: Mapping[str, int | None]) -> str:
    """Return a phrase such as "3 finished, 1 failed" for the counts that are above zero."""
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "none"
