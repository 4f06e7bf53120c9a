"""Tell whether this process repeats an earlier run of a script, as a requeued job does."""

import os
import re
import sys
from pathlib import Path

from tune_resume._code.edits import output_of
from tune_resume._code.modules import imported_modules
from tune_resume._code.tree import Output
from tune_resume._common.users_code import file_of, is_users
from tune_resume._environment.variables import at_start, portable
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs, digest_of
from tune_resume._record.source import Source

_DIGITS = 4  # so few that the digest gives away no password among the arguments and variables


def script_file() -> Path | None:
    """Return the user's script. A notebook, a prompt and `python -c` have none."""
    file = file_of(sys.modules.get("__main__"))
    return Path(os.path.abspath(file)) if file and is_users(file) else None


def invocation() -> str:
    """Return a digest of the script, its arguments and the shell's variables that the user's code names."""
    return digest_of(_program() + ascii([sys.argv[1:], named_variables()]).encode())[:_DIGITS]


def named_variables() -> list[tuple[str, str]]:
    """Return the shell's variables that the user's code names, and so may take as arguments."""
    code = b"\n".join([_program(), *map(_text_of, imported_modules().values())])
    named = {name.decode() for name in re.findall(rb"""["'](\w+)(?=["'])""", code)}
    shell = portable(at_start())
    return sorted((name, shell[name]) for name in named & shell.keys())


def is_run_again(launch: Attempt, blobs: Blobs) -> bool:
    """Tell whether this process was started as the launch was, in a project that nobody has edited since."""
    script = script_file()
    is_interactive = not file_of(sys.modules.get("__main__")) and sys.argv[:1] != ["-c"]
    if is_interactive:  # what else a notebook or a prompt has run cannot be seen
        return False
    if launch.invocation not in ("", invocation()):
        return False

    output = output_of(launch, blobs) or Output()
    if not launch.sources:
        return True
    digest = launch.sources[-1]
    source = Source.read(digest, blobs)
    project = Path(source.origin)
    if script and not script.is_relative_to(project):  # it has moved, as with each of Ray's jobs
        project = Path(os.path.normpath(script.parent / os.path.relpath(project, project / source.home)))
    inputs = source.files.keys() - output.rewritten.get(digest, ())
    return all(source.matches(name, project / name) for name in inputs)


def _program() -> bytes:
    script = script_file()
    return _text_of(script) if script else os.fsencode(" ".join(sys.orig_argv[1:]))


def _text_of(file: Path) -> bytes:
    try:
        return file.read_bytes() if file.suffix == ".py" else b""
    except OSError:
        return b""
