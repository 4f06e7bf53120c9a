"""Tell which environment variables belong to an experiment, and which values may be stored."""

import contextlib
import fnmatch
import itertools
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import psutil

from tune_resume._record.blobs import Blobs
from tune_resume._record.source import Source
from tune_resume._secrets.recognition import is_path, is_secret_name, password_in

Variables = dict[str, str | None]  # None stands for a value that is withheld

# These describe the machine, the terminal or one run of a tool, and so belong to whoever resumes.
_OF_THE_MACHINE = """
    *_VISIBLE_* GPU_DEVICE_ORDINAL ONEAPI_DEVICE_SELECTOR CUDA_HOME *_DEVICE_ID *_SOCKET_IFNAME *_PROXY
    PATH PYTHONPATH PYTHONHOME LD_* DYLD_* VIRTUAL_ENV CONDA_* HOME USER LOGNAME HOSTNAME PWD OLDPWD SHELL _*
    TMP TEMP TMPDIR XDG_* DISPLAY LANG LC_* TERM COLUMNS LINES *COLOR* *PAGER QT_* PYDEVD_* JPY_* PYTEST_*
    SLURM* PBS_* LSB_* KUBERNETES_* MASTER_ADDR MASTER_PORT RANK *_RANK WORLD_SIZE *_WORLD_SIZE
    RAY_ADDRESS RAY_TMPDIR RAY_JOB_* RAY_AUTH_* RAY_CLIENT_MODE RAY_NODE_* RAY_RAYLET_*
    TUNE_ORIG_WORKING_DIR TUNE_RESUME_* WANDB_SERVICE
    USERNAME USERPROFILE HOMEDRIVE HOMEPATH *APPDATA COMPUTERNAME SYSTEMROOT COMSPEC PATHEXT PROGRAMFILES*
"""
_SET_BY_RAYS_IMPORTS = "CRC32C_SW_MODE PYGAME_HIDE_SUPPORT_PROMPT PYTHONBREAKPOINT"
# By old releases of gymnasium, and by Jupyter's kernel. Another value is the user's.
_SET_BY_TOOLS = {
    ("SDL_AUDIODRIVER", "dsp"),
    ("MPLBACKEND", "module://matplotlib_inline.backend_inline"),
    ("MPLBACKEND", "module://ipykernel.pylab.backend_inline"),
}
_NOT_PORTABLE = re.compile(
    "|".join(map(fnmatch.translate, (_OF_THE_MACHINE + _SET_BY_RAYS_IMPORTS).split())), re.IGNORECASE
)
# MLflow sets these to what its callback was given, which the record has anyway.
_MLFLOWS_ADDRESSES = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")
_BOOLEAN = re.compile(r"|true|false|yes|no|on|off|0|1", re.IGNORECASE)
# A longer run of digits is more likely a key or an account than an amount.
_NUMBER = re.compile(r"[-+]?(\d{1,10}(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?", re.IGNORECASE)
_SCHEME = re.compile(r"^\w{2,6}://")
_MOST_MATCHES = 100
_ACCESS = re.compile(rb"""(?:environ(?:\.\w+)?[\[(]|getenv\()\s*["'](\w+)["']""")
_CAPITALS = re.compile(rb"""["']([A-Z][A-Z0-9_]+)["']""")
_CHANGED = "TUNE_RESUME_CHANGED"
_READER = re.compile(rb"environ|getenv")


def portable(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that describe the experiment, and not the machine that it runs on."""
    return {
        name: value
        for name, value in variables.items()
        if not _NOT_PORTABLE.match(name) and (name, value) not in _SET_BY_TOOLS
    }


def at_start() -> dict[str, str]:
    """Return the environment that this process started with, or the present one if that is unknown."""
    if windows := sys.modules.get("nt"):  # there psutil gives the live one, and `os` has changed only a copy
        return {name.upper(): value for name, value in windows.environ.items()}
    try:
        return dict(psutil.Process().environ())
    except (psutil.Error, OSError):
        return dict(os.environ)


def set_by_script() -> dict[str, str]:
    """Return the experiment's variables that this process has set or changed since its start."""
    inherited = at_start()
    return portable({name: value for name, value in os.environ.items() if inherited.get(name) != value})


def chosen() -> dict[str, str]:
    """Return the variables that win over the recorded ones: the script's, and those that the user lists."""
    listed = as_in_environ(re.findall(r"[^,\s]+", os.environ.get(_CHANGED, "")))
    return set_by_script() | {name: os.environ[name] for name in listed if name in os.environ}


def how_to_change(name: str) -> str:
    """Return the advice for a variable whose value differs from the recorded one."""
    return f"To change it on purpose, also set {_CHANGED}={name}."


def names_read(code: Iterable[bytes], texts: Collection[str] = ()) -> set[str]:
    """Return the variables that modules, or pickles with these `texts`, may read.

    A name can reach `os.environ` by any way, so every text in capitals counts once something reads there.
    """
    code = list(code)
    if not ("environ" in texts or "getenv" in texts or any(map(_READER.search, code))):
        return set()
    names = {name.decode() for data in code for name in _ACCESS.findall(data) + _CAPITALS.findall(data)}
    names.update(text for text in texts if _CAPITALS.fullmatch(repr(text).encode(errors="replace")))
    return as_in_environ(names)


def as_in_environ(names: Iterable[str]) -> set[str]:
    """Return the names that describe the experiment, as `os.environ` lists them: on Windows in capitals."""
    spell = str.upper if "nt" in sys.modules else str
    return {spell(name) for name in names if not _NOT_PORTABLE.match(name)}


class SourceText:
    """Searches the recorded source. A value that is written there can be stored without disclosing more."""

    def __init__(self, archives: Sequence[bytes]) -> None:
        self._archives = archives  # they are not compressed

    @classmethod
    def of(cls, sources: Iterable[str], blobs: Blobs) -> "SourceText":
        """Return the text of an attempt's sources and of the experiment's path, which is as public."""
        archives = [blobs.get(Source.read(digest, blobs).archive, "the source") for digest in sources]
        return cls([*archives, os.fsencode(blobs.folder.root)])

    def has(self, text: str) -> bool:
        """Tell whether a text stands in the source, and not only as part of a longer word."""
        return bool(self._lines_with(text))

    def names_used(self) -> set[str]:
        """Return the variables that the code reads or changes by name."""
        return as_in_environ(name.decode() for archive in self._archives for name in _ACCESS.findall(archive))

    def storable(self, variables: Mapping[str, str], read: Collection[str] = ()) -> Variables:
        """Withhold possible secrets, and drop paths that only libraries use, such as those of caches."""
        return {
            name: value if self._may_store(name, value) else None
            for name, value in variables.items()
            if not os.path.isabs(value) or name in read or self.has(name)
        }

    def _may_store(self, name: str, value: str) -> bool:
        if _BOOLEAN.fullmatch(value):
            return True
        if name in _MLFLOWS_ADDRESSES and not password_in(value) and "@" not in value:
            return True
        if is_secret_name(name):  # the same word somewhere else does not say that it is the password
            return any(os.fsencode(name) in line for line in self._lines_with(value))
        place = _SCHEME.sub("", value).rstrip("/") or value  # the experiment's path has no scheme
        return bool(_NUMBER.fullmatch(value)) or is_path(value) or self.has(value) or self.has(place)

    def _lines_with(self, text: str) -> list[bytes]:
        """Return the lines that have a text, each from its start to the end of that text."""
        encoded = re.escape(os.fsencode(text))
        whole = re.compile(rb"%s(?!\w)(?<!\w%s)" % (encoded, encoded))
        return [
            archive[archive.rfind(b"\n", 0, match.start()) + 1 : match.end()]
            for archive in self._archives
            for match in itertools.islice(whole.finditer(archive), _MOST_MATCHES)
        ]


@contextlib.contextmanager
def applied(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set the variables in this process during the block. A value of None removes a variable."""
    before = {name: os.environ.get(name) for name in variables}
    _update(variables)
    try:
        yield
    finally:
        _update(before)


def _update(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
