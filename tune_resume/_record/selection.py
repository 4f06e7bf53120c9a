"""Which files under a folder belong in the record."""

from __future__ import annotations

import enum
import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from tune_resume._record.source import CODE_SUFFIXES

logger = logging.getLogger(__name__)

_SECRETS = """
    .env .env.* *.env .envrc .netrc _netrc .pypirc .npmrc .pgpass .git-credentials .htpasswd .s3cfg .boto
    *.pem *.key *.p12 *.pfx *.jks *.keystore *.ppk *.kdbx *.tfvars *.tfstate *.token *.secret
    id_rsa* id_dsa* id_ecdsa* id_ed25519* credentials credentials.* *[-_.]credentials.* secret secret.*
    secrets secrets.* client_secret* service[-_]account*.json token token.txt token.json api[-_]key*
    kubeconfig !*.py
"""
_BY_PRODUCTS = """
    .*/ __pycache__/ *.py[co] *.egg-info/ node_modules/ ray_results/ wandb/ mlruns/
    *.log nohup.out slurm-*.out slurm-*.err events.out.tfevents.* .DS_Store *.ipynb
"""
_UNWANTED = GitIgnoreSpec.from_lines((_SECRETS + _BY_PRODUCTS).split())
# A folder that holds one of these is an environment or an experiment's results.
_FOREIGN_MARKERS = {"pyvenv.cfg", "conda-meta", "tuner.pkl", ".validate_storage_marker"}
_FOREIGN_NAMES = {".git", "site-packages", "dist-packages", "__pycache__"}
_DATASET_ENTRIES = 2000

Ignores = tuple[tuple[str, GitIgnoreSpec], ...]  # the folder that each applies to, ending in a separator


class Depth(enum.Enum):
    EVERYTHING = enum.auto()  # the script's own folder
    CODE = enum.auto()  # an import path: code at any depth, and data inside packages
    PACKAGES = enum.auto()  # a shared folder, such as the home: top-level modules and packages


class Selection:
    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self._include = GitIgnoreSpec.from_lines(include)
        self._exclude = GitIgnoreSpec.from_lines(exclude)
        self._bases: set[str] = set()

    def top_of(self, root: Path) -> Path:
        """The repository or the Python project that `root` is part of."""
        above = [f for f in (root, *root.parents) if f not in (Path.home(), f.parent)]
        for marker in (".git", "pyproject.toml", "setup.py"):
            if top := next((folder for folder in above if os.path.exists(folder / marker)), None):
                return top
        return root

    def under(self, root: Path, depth: Depth, only: str | None = None) -> Iterator[tuple[Path, int]]:
        top = self.top_of(root)
        self._bases |= {os.path.join(root, ""), os.path.join(top, "")}
        yield from self._walk(str(root), depth, _ignores_above(root, top), {os.path.realpath(root)}, only)
        if self._include.patterns and depth is Depth.EVERYTHING and top != root:
            yield from self._walk(str(top), None, (), {os.path.realpath(top)})

    def imported(self, modules: Iterable[Path], roots: Collection[Path]) -> Iterator[tuple[Path, int]]:
        """Imported modules are recorded even where git ignores them."""
        for path in modules:
            if self._matches(self._exclude, str(path)):
                logger.warning("%s is imported but excluded, so a resume needs it importable.", path)
            elif any(path.is_relative_to(root) for root in roots):
                yield path, path.stat().st_size

    def _walk(
        self, folder: str, depth: Depth | None, ignores: Ignores, parents: set[str], only: str | None = None
    ) -> Iterator[tuple[Path, int]]:
        """A depth of None takes only what `include` names."""
        entries = _entries(folder)
        names = {entry.name for entry in entries}
        if len(parents) > 1 and names & _FOREIGN_MARKERS:
            return
        if depth and "__init__.py" in names:
            depth = Depth.EVERYTHING
        elif depth and len(names) > _DATASET_ENTRIES and not any(n.endswith(".py") for n in names):
            if depth is Depth.EVERYTHING:
                logger.warning(
                    "%s looks like a data set and is not recorded. To record it, use include=.", folder
                )
            depth = None
        ignores += _read_ignore(Path(folder), ".gitignore") if ".gitignore" in names else ()
        for entry in entries:
            is_folder = os.path.isdir(entry)
            path = entry.path + "/" * is_folder
            if only not in (None, entry.name) or self._matches(self._exclude, path):
                continue
            unwanted = _UNWANTED.match_file(entry.name + "/" * is_folder) or _git_ignores(ignores, path)
            if is_folder:
                real = os.path.realpath(entry) if entry.is_symlink() else entry.path
                needs_package = depth is Depth.PACKAGES or entry.is_symlink()
                is_package = os.path.exists(path + "__init__.py")
                inner = None if unwanted or (needs_package and not is_package) else depth
                if (
                    (inner or self._include.patterns)
                    and entry.name not in _FOREIGN_NAMES
                    and real not in parents
                ):
                    yield from self._walk(entry.path, inner, ignores, parents | {real})
            elif os.path.isfile(entry):
                is_due = depth is Depth.EVERYTHING or (depth and entry.name.endswith(CODE_SUFFIXES))
                if (is_due and not unwanted) or self._matches(self._include, path):
                    yield Path(path), entry.stat().st_size

    def _matches(self, patterns: GitIgnoreSpec, path: str) -> bool:
        return bool(patterns.patterns) and any(
            patterns.match_file(path[len(base) :]) for base in self._bases if path.startswith(base)
        )


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []


def _read_ignore(folder: Path, file: str | Path) -> Ignores:
    try:
        lines = (folder / file).read_text("utf-8-sig", errors="replace").splitlines()
    except OSError:
        return ()
    return ((os.path.join(folder, ""), GitIgnoreSpec.from_lines(filter(_is_valid, lines))),)


def _is_valid(pattern: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([pattern])
    except Exception:  # git skips such a line too
        return False
    return True


def _ignores_above(root: Path, top: Path) -> Ignores:
    ignores = _read_ignore(top, Path.home() / ".config/git/ignore") + _read_ignore(top, ".git/info/exclude")
    for folder in reversed(root.parents):
        if folder.is_relative_to(top):
            ignores += _read_ignore(folder, ".gitignore")
    # A project inside an ignored folder is a project all the same.
    return () if root != top and _git_ignores(ignores, f"{root}/") else ignores


def _git_ignores(ignores: Ignores, path: str) -> bool:
    for base, patterns in reversed(ignores):  # the nearest file has the last word
        verdict = patterns.check_file(path[len(base) :]).include
        if verdict is not None:
            return verdict
    return False
