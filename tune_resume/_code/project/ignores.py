"""Tell what git ignores and tracks.

In a checkout git is asked. Elsewhere the `.gitignore` files are read, and pathspec matches their patterns.
Left to itself, pathspec lets a `!` line take back files that git still ignores, and those may be secrets.
So each pattern is rewritten to match one entry, and the caller walks the folders as git does.
"""

from __future__ import annotations

import dataclasses
import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from tune_resume._common.containment import ignored

_GIT_TIMEOUT_S = 30
_SET_BY_HOOKS = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")  # they point to the hook's repository
_END = "\x01"  # which no file's name begins with


@dataclass(frozen=True)
class Checkout:
    """What git tracks and ignores under a folder. Paths are as `_spelled` gives them."""

    tracked: frozenset[str]  # files, and the folders above them
    ignored: frozenset[str]
    file_count: int

    @classmethod
    def ask(cls, folder: str) -> Checkout | None:
        """Run git in a folder. Return None without git or a checkout, or if git ignores the folder."""
        try:
            tracked = _list_files(folder, "--cached")
            unwanted = _list_files(folder, "--others", "--ignored", "--exclude-standard", "--directory")
        except (OSError, subprocess.SubprocessError):
            return None
        if "./" in unwanted:  # a project inside an ignored folder is a project all the same
            return None

        folders = {name.rpartition("/")[0] for name in tracked}
        folders |= {parent.as_posix() for name in folders for parent in PurePosixPath(name).parents}
        # Each of the files may be a submodule or a link to a folder.
        names = [*tracked, *(f"{name}/" for name in (*folders, *tracked))]
        prefix = os.path.join(folder, "")
        paths = frozenset(_spelled(prefix + name) for name in names)
        return cls(paths, frozenset(_spelled(prefix + name) for name in unwanted), len(tracked))


_AskGit = Callable[[str], Checkout | None]


def _spelled(path: str) -> str:
    """Return a path with git's slashes, and on Windows in one letter case. A folder's ends in a slash."""
    return os.path.normcase(path).replace(os.sep, "/")


def _list_files(folder: str, *options: str) -> list[str]:
    listing = subprocess.run(
        ["git", "-c", "core.fsmonitor=", "ls-files", "-z", *options],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if name not in _SET_BY_HOOKS},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
        timeout=_GIT_TIMEOUT_S,
    )
    return os.fsdecode(listing.stdout).split("\0")[:-1]


@dataclass(frozen=True)
class Ignores:
    """The ignore rules that are in force in one folder."""

    ask_git: _AskGit
    checkout: Checkout | None = None
    files: tuple[tuple[str, GitIgnoreSpec], ...] = ()  # with the folder that each applies to

    @classmethod
    def above(cls, root: Path, top: Path, ask_git: _AskGit) -> Ignores:
        """Return the rules that `root` inherits within `top`, its repository or project."""
        rules = cls(ask_git)._with_file(top, os.path.expanduser("~/.config/git/ignore"))
        rules = rules._with_file(top, ".git/info/exclude")
        for folder in reversed(root.parents):
            if folder.is_relative_to(top):
                if folder != top and rules._by_patterns(f"{folder}/"):
                    return cls(ask_git)
                rules = rules._with_file(folder, ".gitignore")
        if root != top and rules._by_patterns(f"{root}/"):
            rules = cls(ask_git)
        is_below_checkout = root != top and os.path.exists(top / ".git")
        return dataclasses.replace(rules, checkout=ask_git(str(root)) if is_below_checkout else None)

    def inside(self, folder: str, names: set[str], is_linked: bool) -> Ignores:
        """Return the rules for a subfolder whose entries have these `names`."""
        rules = dataclasses.replace(self, checkout=None) if is_linked else self  # git does not follow links
        if ".git" in names:
            rules = Ignores(self.ask_git, self.ask_git(folder))._with_file(Path(folder), ".git/info/exclude")
        return rules._with_file(Path(folder), ".gitignore") if ".gitignore" in names else rules

    def is_tracked(self, path: str) -> bool:
        return self.checkout is not None and _spelled(path) in self.checkout.tracked

    def is_ignored(self, path: str, is_link: bool) -> bool:
        """Tell whether git ignores a path. That of a folder ends in a slash."""
        if self.checkout is None:
            return bool(self._by_patterns(path))
        if is_link and path.endswith("/"):  # to git it is a file, but whoever wrote `data/` meant it
            is_listed = _spelled(path[:-1]) in self.checkout.ignored or bool(self._by_patterns(path))
            return is_listed and not self.is_tracked(path)
        return _spelled(path) in self.checkout.ignored

    def is_asked_for(self, path: str) -> bool:
        """Tell whether git tracks the path, or a `!` line takes it back in."""
        return self.is_tracked(path) or (not path.endswith("/") and self._by_patterns(path) is False)

    def _by_patterns(self, path: str) -> bool | None:
        """Return True if the patterns ignore a path, False if a `!` line takes it back, and else None."""
        end = f"{_END}d" if path.endswith("/") else f"/{_END}f"
        for base, patterns in reversed(self.files):  # the nearest file has the last word
            verdict = patterns.check_file(_spelled(path[len(base) :]) + end).include
            if verdict is not None:
                return verdict
        return None

    def _with_file(self, folder: Path, file: str) -> Ignores:
        try:
            lines = (folder / file).read_text("utf-8-sig", errors="replace").splitlines()
        except OSError:
            return self
        if os.path.normcase("A") == "a":  # there git ignores the case too
            lines = [line.lower() for line in lines]
        patterns = GitIgnoreSpec.from_lines(map(_matching_only_itself, filter(_is_pattern, lines)))
        return dataclasses.replace(self, files=(*self.files, (os.path.join(folder, ""), patterns)))


def _matching_only_itself(line: str) -> str:
    """Rewrite a pattern to match an entry but not what is below it, as git does and pathspec does not.

    Both the pattern and the path get a last part that marks the end and says whether it is a folder.
    """
    sign = "!" if line.startswith("!") else ""
    pattern = line.removeprefix(sign).rstrip(" ")
    if line.endswith("\\ "):  # an escaped space counts
        pattern += " "
    kinds = "d" if pattern.endswith("/") else "df"
    pattern = pattern.removesuffix("/")
    if "/" not in pattern:
        pattern = f"**/{pattern}"
    if pattern.endswith("**"):
        pattern += "/*"
    return f"{sign}{pattern}/{_END}[{kinds}]"


def _is_pattern(line: str) -> bool:
    with ignored():  # git skips a malformed line too
        return any(pattern.include is not None for pattern in GitIgnoreSpec.from_lines([line]).patterns)
    return False
