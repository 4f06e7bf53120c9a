"""Read the named values in a file of settings, a file with one key, or a Python module that is not run."""

import ast
import configparser
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

_LARGEST = 1 << 17
_NAME = r"""["']?([A-Za-z_/][\w./:-]*?)["']?"""
_ASSIGNMENT = re.compile(rf"(?:export\s+|set\s+|-\s+)?{_NAME}\s*(?:=|:\s)\s*([^=\s].*)")
_QUOTED = re.compile(r"""(["'])(.*?)(?<!\\)\1""")
_NETRC = re.compile(r"(?:^|\s)(password)\s+(\S+)")
_Entries = Iterator[tuple[str, str]]


def entries_in(file: Path) -> dict[str, str]:
    """Return a file's values by name. A value without a name has "", and a repeated name gets a number."""
    try:
        if not file.is_file() or file.stat().st_size > _LARGEST:
            return {}
        with io.FileIO(file) as stream:  # during a resume, `open` gives recorded versions
            text = stream.readall().decode("utf-8-sig").replace("\r\n", "\n")
        return _numbered(_in_module(text) if file.suffix == ".py" else _in_text(text))
    except (OSError, ValueError, SyntaxError, RecursionError):
        return {}


def own_name(entry: str) -> str:
    """Return an entry's name without its number and the sections around it."""
    return entry.partition("#")[0].rpartition(" ")[2]


def files_under(path: Path) -> Iterator[Path]:
    """Yield a file, or the files in a folder."""
    if not os.path.isdir(path):
        yield path
    for folder, _, names in os.walk(path):
        yield from (Path(folder, name) for name in sorted(names))


def _numbered(entries: _Entries) -> dict[str, str]:
    numbered = {}
    counts = Counter[str]()
    for name, value in entries:
        counts[name] += 1
        numbered[name if counts[name] == 1 else f"{name}#{counts[name]}"] = value
    return numbered


def _in_text(text: str) -> _Entries:
    if "-----BEGIN" in text[:100]:
        return iter([("", text.strip())])
    try:
        return _in_json(json.loads(text), "")
    except ValueError:
        return _in_lines(text)


def _in_json(value: object, name: str) -> _Entries:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _in_json(item, f"{name} {key}".strip())
    elif isinstance(value, list):
        for item in value:
            yield from _in_json(item, name)


def _in_lines(text: str) -> _Entries:
    """Read dotenv, shell, INI, TOML, YAML and netrc alike, since a file's name rarely says which it is."""
    section = ""
    for line in map(str.strip, text.splitlines()):
        if not line or line.startswith(("#", ";")):
            continue
        if header := configparser.ConfigParser.SECTCRE.fullmatch(line):
            section = f"{header['header']} "
        elif assignment := _ASSIGNMENT.fullmatch(line):
            yield section + assignment[1], _unquoted(assignment[2])
        elif login := _NETRC.search(line):
            yield login[1], login[2]
        elif " " not in line and not re.fullmatch(r"[A-Z_]+=|.*:", line):  # not a name without a value
            yield "", line


def _unquoted(text: str) -> str:
    quoted = _QUOTED.match(text)
    return quoted[2] if quoted else re.split(r"\s+#", text)[0]


def _in_module(text: str) -> _Entries:
    """Yield a module's string constants, each with the name of the variable or the key that it goes to."""
    nodes = list(ast.walk(ast.parse(text)))
    names: dict[ast.AST | None, str] = {}
    for node in nodes:
        if isinstance(node, ast.Assign):
            names[node.value] = ast.unparse(node.targets[0])
        elif isinstance(node, ast.AnnAssign):
            names[node.value] = ast.unparse(node.target)
        elif isinstance(node, ast.keyword):
            names[node.value] = node.arg or ""
        elif isinstance(node, ast.Dict):
            keys = (str(getattr(key, "value", "")) for key in node.keys)
            names.update(zip(node.values, keys, strict=True))
        elif isinstance(node, ast.Call) and len(node.args) == 2:  # such as os.getenv(name, default)
            names[node.args[1]] = names.get(node) or str(getattr(node.args[0], "value", ""))

    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            is_prose = len(node.value.split()) > 2 and not node.value.startswith("-----BEGIN")
            if not is_prose:
                yield names.get(node, ""), node.value
