"""Which packages an experiment uses, and which it cannot run without.

The search starts at the names in the recorded pickles (`references`), and follows the imports in the
project's source (`imports`). It unpickles and imports nothing, so `doctor` can run it.

A list of the modules that a run had imported would not do. It has optional imports and all that the launch
script used, lacks a lazy import that the run had not yet reached, and says nothing of edited code.
"""

import contextlib
import importlib.metadata
import importlib.util
import itertools
import re
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tune_resume._code.modules import locations_of, top_level
from tune_resume._code.usage.imports import ANYWHERE, Block, Outline
from tune_resume._code.usage.references import References, references_in
from tune_resume._common.users_code import file_of
from tune_resume._environment.origins import EDITABLE
from tune_resume._environment.packages import canonical
from tune_resume._environment.variables import SourceText, names_read
from tune_resume._record.attempt import Attempt, Software
from tune_resume._record.blobs import Blobs
from tune_resume._record.source import Source
from tune_resume.errors import ResumeError

# Workers use these even where no code names them.
_ALWAYS = {"ray", "gymnasium", "numpy", "torch", "tensorflow", "tensorflow-cpu", "jax", "tune-resume"}
# Ray names its module for a tool after that tool, and imports the tool only when it is used.
_RAYS_ADAPTER = re.compile(r"ray\.(?:air\.integrations|tune\.(?:search|integration)|train)\.(\w+)")
_ENTRY_POINT = re.compile(r"([\w.]+)[:.](\w+)")
_Files = dict[str, tuple[str, bytes]]  # by module, its file's name and its text
_Blocks = list[tuple[str, Block]]  # each with its file's name


@dataclass
class Usage:
    """The top-level modules that an experiment's code refers to, apart from its own."""

    software: Software
    needed: dict[str, str] = field(default_factory=dict)  # module -> what imports it
    named: set[str] = field(default_factory=set)  # also where the import is optional, or may never run
    code: list[bytes] = field(default_factory=list)  # of the project's modules that are imported
    texts: set[str] = field(default_factory=set)  # in the pickles

    def packages(self) -> set[str]:
        """Return the recorded packages that bear on the results: those named, and what they require."""
        if not self.software.package_modules:  # such a record has only those that were imported
            return set(self.software.packages)
        named = {name for module in (*self.named, *self.needed) for name in self._providers(module)}
        editable = {name for name, origin in self.software.package_origins.items() if origin == EDITABLE}
        return _ALWAYS | (_with_requirements(named) - editable)

    def missing(self, absent: Collection[str], excused: Collection[str]) -> dict[str, str]:
        """Return the `absent` packages that are needed and not `excused`, each with what imports it."""
        missing: dict[str, str] = {}
        for module, where in sorted(self.needed.items()):
            providers = self._providers(module)
            is_absent = providers and all(name in absent for name in providers)
            is_excused = any(name in excused for name in (canonical(module), *providers))
            # Another package may have the module, as xgboost-cpu does in place of xgboost.
            if is_absent and not is_excused and not _is_importable(module):
                missing |= dict.fromkeys(providers, where)
        return missing

    def _providers(self, module: str) -> list[str]:
        """Return the recorded packages that have a top-level module."""
        known = self.software.package_modules
        return [
            name for name in self.software.packages if module in known.get(name, [name.replace("-", "_")])
        ]


def usage_of(attempt: Attempt, blobs: Blobs, parts: Iterable[str], runs_recorded_code: bool) -> Usage:
    """Follow the imports from an attempt's pickled `parts`, through the project's source."""
    files = _project_files(attempt, blobs, runs_recorded_code)
    usage = Usage(attempt.software)
    search = _Search(usage, files)
    for part in parts:
        label = "Tuner" if part == "tuner" else part
        search.start_from(references_in(attempt.parts[part], blobs), f"the recorded {label}")
    if attempt.run.rllib:
        is_tensorflow = usage.texts & {"tf", "tf2"} and "torch" not in usage.texts
        search.need("tensorflow" if is_tensorflow else "torch", "RLlib")
    search.finish()
    return usage


def variables_of_trials(attempt: Attempt, blobs: Blobs) -> tuple[set[str], set[str]]:
    """Return the environment variables that a resume's code reads, and with them all that it might read.

    The script's top level does not run again. Modules that nothing imports by name might be imported.
    """
    usage = usage_of(attempt, blobs, attempt.parts, runs_recorded_code=True)
    named = SourceText.of(attempt.sources, blobs).names_used()
    read = names_read(usage.code, usage.texts) | (named & usage.texts)
    script = Path(file_of(sys.modules.get("__main__")) or "").name
    files = _project_files(attempt, blobs, is_recorded=True).values()
    return read, read | names_read(text for name, text in files if Path(name).name != script)


class _Search:
    """Visits the code that can run: a module once it is imported, and a definition once it is named."""

    def __init__(self, usage: Usage, files: _Files) -> None:
        self._usage = usage
        self._files = files
        self._script_imports = usage.software.script_imports
        self._own = set(map(top_level, files))
        self._pending: _Blocks = []
        self._waiting: dict[str, _Blocks] = {}  # definitions that nothing has named yet
        self._visited: set[str] = set()

    def start_from(self, references: References, what: str) -> None:
        """Note what one recorded pickle refers to. `what` names that pickle in messages."""
        self._usage.texts |= references.texts
        for module in sorted(references.modules):
            for name in (module, *_RAYS_ADAPTER.findall(module)):
                self.need(name, what)
        for function in sorted(references.functions - {ANYWHERE}):
            for module in self._script_imports.get(function, ()):
                self.need(module, f"the script's {function}()")
        for text in references.texts:
            self._usage.named.add(re.split("[.:]", text)[0])
            entry = _ENTRY_POINT.fullmatch(text)  # such as "envs:Maze", and not "data.csv"
            if entry and entry[1] in self._files and entry[2] in self._outline(entry[1]).definitions:
                self.need(entry[1], what)
                self._pending.append(("", Block(names={entry[2]})))

    def need(self, module: str, where: str) -> None:
        """Note that `where` imports a module, and with it the packages above that module."""
        if top_level(module) not in self._own:
            self._usage.needed.setdefault(top_level(module), where)
        for name in itertools.accumulate(module.split("."), "{}.{}".format):
            if name in self._files and name not in self._visited:
                self._visit(name)

    def finish(self) -> None:
        """Follow the imports of all the code that is reachable from what has been noted."""
        self._usage.named.update(self._script_imports.get(ANYWHERE, ()))
        names = {name for text in self._usage.texts for name in text.split(".")}
        while self._pending:
            pending = self._pending
            self._pending = []
            for file, block in pending:
                names |= block.names
                for imported in block.imports:
                    self.need(imported.module, f"{file}:{imported.line}")
            for name in sorted(names & self._waiting.keys()):
                self._pending += self._waiting.pop(name)

    def _visit(self, module: str) -> None:
        self._visited.add(module)
        file, text = self._files[module]
        outline = self._outline(module)
        self._usage.code.append(text)
        self._usage.named.update(map(top_level, outline.modules))
        self._pending.append((file, outline.top))
        for name, block in outline.definitions.items():
            if not name.startswith("__"):  # it is in its class's block, and every class has the name
                self._waiting.setdefault(name, []).append((file, block))

    def _outline(self, module: str) -> Outline:
        file, text = self._files[module]
        return Outline(text, module if file.endswith("__init__.py") else module.rpartition(".")[0])


def _project_files(attempt: Attempt, blobs: Blobs, is_recorded: bool) -> _Files:
    """Return the project's modules as they were recorded, or as they are now."""
    files: _Files = {}
    for digest in attempt.sources:
        with contextlib.suppress(ResumeError):  # reported as damage
            source = Source.read(digest, blobs)
            texts = {name: data for name, data, _ in source.contents(blobs) if name.endswith(".py")}
            places = [(name, path.removesuffix(".py")) for name, path in source.placed.items()]
            for top, roots in source.modules.items():
                places += [(top, Path(root, top).as_posix()) for root in roots]
            for top, place in places:
                own = _modules_at(top, place, texts) if is_recorded else _on_disk(top, source.origin, place)
                files = own | files
    return files


def _modules_at(top: str, place: str, texts: Mapping[str, bytes]) -> _Files:
    """Return the modules of the package or the single file at `place`, which is imported as `top`."""
    files = {}
    for name, text in texts.items():
        if name == f"{place}.py" or name.startswith(f"{place}/"):
            below = name[len(place) : -len(".py")].removesuffix("/__init__")
            files[top + below.replace("/", ".")] = name, text
    return files


def _on_disk(top: str, origin: str, place: str) -> _Files:
    """Return a top-level module's files from where it would be imported now, or else from its old place."""
    locations = locations_of(top, is_editable=True) or [Path(origin, place)]
    path = locations[0].with_suffix("")
    texts = {}
    for file in (path.with_suffix(".py"), *path.rglob("*.py")):
        with contextlib.suppress(OSError):
            texts[file.relative_to(path.parent).as_posix()] = file.read_bytes()
    return _modules_at(top, path.name, texts)


def _with_requirements(packages: Iterable[str]) -> set[str]:
    """Return the packages and all that they require, apart from those that always count."""
    found: set[str] = set()
    pending = set(packages)
    while pending := pending - found - _ALWAYS:
        name = pending.pop()
        found.add(name)
        with contextlib.suppress(importlib.metadata.PackageNotFoundError, ValueError):
            required = (line for line in importlib.metadata.requires(name) or () if "extra ==" not in line)
            pending |= {canonical(re.split(r"[^\w.-]", line)[0]) for line in required}
    return found


def _is_importable(module: str) -> bool:
    """Tell whether Python finds code for a module. Any folder, such as W&B's logs, makes an empty one."""
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return False
    return bool(spec and spec.origin)
