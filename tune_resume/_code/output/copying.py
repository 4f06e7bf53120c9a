"""Copy files out of a project that trials may be using."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tune_resume._secrets import references

_LARGEST_SEARCHED = 100 * 10**6  # a file is read whole to look for keys

# A process that closes a file loses all of its locks on that file, such as SQLite's. So another one reads it.
_COPY = """
import contextlib, json, shutil, sys
for source, target in json.load(sys.stdin):
    with contextlib.suppress(FileNotFoundError, PermissionError):
        shutil.copy(source, target)
"""


def copy_out(names: Sequence[str], source: Path, target: Path) -> None:
    """Copy the files that may be stored: not those that are gone or unreadable, or that hold a key."""
    from tune_resume._environment.withholding import holders_of_keys  # only now, as it imports pyarrow

    if not names:
        return
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
    pairs = json.dumps([(str(source / name), str(target / name)) for name in names])
    command = [sys.executable, "-I", "-S", "-c", _COPY]
    subprocess.run(command, input=pairs.encode(), capture_output=True, check=True)
    copies = (target / name for name in names)
    searched = [copy for copy in copies if copy.exists() and copy.stat().st_size <= _LARGEST_SEARCHED]
    secrets = references.current().keys
    keys = [value for name, value in secrets.values.items() if secrets.places[name].get("is_hidden")]
    for copy in holders_of_keys(searched, {}, keys):
        copy.unlink()
