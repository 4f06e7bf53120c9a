"""Which packages an experiment uses, and which it cannot run without. This unpickles and imports nothing."""

import contextlib
import importlib.metadata
import importlib.util
import itertools
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tune_resume._code import modules
from tune_resume._code.usage.imports import ANYWHERE, Block, Outline
from tune_resume._code.usage.references import References, references_in
from tune_resume._common.users_code import file_of
from tune_resume._environment import variables as environment
from tune_resume._environment.origins import EDITABLE
from tune_resume._environment.packages import canonical
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.source import Source
from tune_resume.errors import ResumeError

# Workers use these even where no code names them.
_ALWAYS = {"ray", "gymnasium", "numpy", "torch", "tensorflow", "tensorflow-cpu", "jax", "tune-resume"}
# Ray names its module for a tool after that tool, and imports the tool only when it is used.
_RAYS_ADAPTER = re.compile(r"ray\.(?:air\.integrations|tune\.(?:search|integration)|train)\.(\w+)")
_ENTRY_POINT = re.compile(r"([\w.]+)[:.](\w+)")
_Files = dict[str, tuple[str, bytes]]  # by module, its file's name and its text


@dataclass
class Usage:
    """The top-level modules that an experiment's code refers to, apart from its own."""

    attempt: Attempt
    needed: dict[str, str] = field(default_factory=dict)  # module -> what imports it
    named: set[str] = field(default_factory=set)  # also where the import is optional, or may never run
    code: list[bytes] = field(default_factory=list)  # of the project's modules that are imported
    texts: set[str] = field(default_factory=set)  # in the pickles

    def packages(self) -> set[str]:
        """Return the recorded packages that bear on the results: those named, and what they require."""
        attempt = self.attempt
        if not attempt.software.package_modules:  # such a record has only those that were imported
            return set(attempt.software.packages)
        named = {name for module in (*self.named, *self.needed) for name in self._providers(module)}
        editable = {name for name, origin in attempt.software.package_origins.items() if origin == EDITABLE}
        return _ALWAYS | (_with_requirements(named) - editable)

    def missing(self, absent: Collection[str], excused: Collection[str]) -> dict[str, str]:
        """Return the `absent` packages that are needed and not `excused`, each with what imports it."""
        return {
            name: where
            for module, where in sorted(self.needed.items())
            if (providers := self._providers(module)) and all(name in absent for name in providers)
            if not any(name in excused for name in (canonical(module), *providers))
            if not _is_importable(module)  # say from xgboost-cpu, in place of xgboost
            for name in providers
        }

    def _providers(self, module: str) -> list[str]:
        known = self.attempt.software.package_modules
        return [
            name
            for name in self.attempt.software.packages
            if module in known.get(name, [name.replace("-", "_")])
        ]


def usage_of(attempt: Attempt, blobs: Blobs, parts: Iterable[str], runs_recorded_code: bool) -> Usage:
    """Follow the imports from an attempt's pickled `parts`, through the project's source."""
    files = _project_files(attempt, blobs, runs_recorded_code)
    walk, texts = _Walk(Usage(attempt), files), set[str]()
    for part in parts:
        references = references_in(attempt.parts[part], blobs)
        walk.start_from(references, f"the recorded {'Tuner' if part == 'tuner' else part}")
        texts |= references.texts
    if attempt.run.rllib:
        walk.need("tensorflow" if texts & {"tf", "tf2"} and "torch" not in texts else "torch", "RLlib")
    walk.follow(texts)
    walk.usage.texts = texts
    walk.usage.named.update(attempt.software.script_imports.get(ANYWHERE, ()))
    return walk.usage


def variables_of_trials(attempt: Attempt, blobs: Blobs) -> tuple[set[str], set[str]]:
    """Return the environment variables that a resume's code reads, and with them all that it might read.

    The script's top level does not run again. Modules that nothing imports by name might be imported.
    """
    usage = usage_of(attempt, blobs, attempt.parts, runs_recorded_code=True)
    named = environment.SourceText.of(attempt.sources, blobs).names_used()
    read = environment.names_read(usage.code, usage.texts) | (named & usage.texts)
    script = Path(file_of(sys.modules.get("__main__")) or "").name
    files = _project_files(attempt, blobs, is_recorded=True).values()
    return read, read | environment.names_read(text for name, text in files if Path(name).name != script)


class _Walk:
    """Visits the code that can run: a module once it is imported, and a definition once it is named."""

    def __init__(self, usage: Usage, files: _Files) -> None:
        self.usage, self._files = usage, files
        self._own = {module.partition(".")[0] for module in files}
        self._pending: list[tuple[str, Block]] = []
        self._waiting: dict[str, list[tuple[str, Block]]] = {}  # definitions, by name
        self._visited: set[str] = set()

    def start_from(self, references: References, what: str) -> None:
        for module in sorted(references.modules):
            for name in (module, *_RAYS_ADAPTER.findall(module)):
                self.need(name, what)
        for function in sorted(references.functions - {ANYWHERE}):
            for module in self.usage.attempt.software.script_imports.get(function, ()):
                self.need(module, f"the script's {function}()")
        for text in references.texts:
            self.usage.named.add(re.split("[.:]", text)[0])
            entry = _ENTRY_POINT.fullmatch(text)  # such as "envs:Maze", and not "data.csv"
            if entry and entry[1] in self._files and entry[2] in self._outline(entry[1]).definitions:
                self.need(entry[1], what)
                self._pending.append(("", Block(names={entry[2]})))

    def need(self, module: str, where: str) -> None:
        names = list(itertools.accumulate(module.split("."), "{}.{}".format))
        if names[0] not in self._own:
            self.usage.needed.setdefault(names[0], where)
        for name in (name for name in names if name in self._files and name not in self._visited):
            self._visited.add(name)
            self.usage.code.append(self._files[name][1])
            file, outline = self._files[name][0], self._outline(name)
            self.usage.named.update(imported.partition(".")[0] for imported in outline.modules)
            self._pending.append((file, outline.top))
            for defined, block in outline.definitions.items():
                if not defined.startswith("__"):  # it is in its class's block, and every class has the name
                    self._waiting.setdefault(defined, []).append((file, block))

    def follow(self, texts: Iterable[str]) -> None:
        names = {name for text in texts for name in text.split(".")}
        while self._pending:
            pending, self._pending = self._pending, []
            for file, block in pending:
                names |= block.names
                for imported in block.imports:
                    self.need(imported.module, f"{file}:{imported.line}")
            for name in sorted(names & self._waiting.keys()):
                self._pending += self._waiting.pop(name)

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
            for top, place in _places(source):
                own = _modules_at(top, place, texts) if is_recorded else _on_disk(top, source.origin, place)
                files = own | files
    return files


def _places(source: Source) -> Iterator[tuple[str, str]]:
    """Yield each top-level module with its path in the source, without a suffix."""
    yield from ((name, path.removesuffix(".py")) for name, path in source.placed.items())
    yield from ((top, Path(root, top).as_posix()) for top, roots in source.modules.items() for root in roots)


def _modules_at(top: str, place: str, texts: Mapping[str, bytes]) -> _Files:
    inside = (name for name in texts if name == f"{place}.py" or name.startswith(f"{place}/"))
    paths = {name: name[len(place) : -len(".py")].removesuffix("/__init__") for name in inside}
    return {top + path.replace("/", "."): (name, texts[name]) for name, path in paths.items()}


def _on_disk(top: str, origin: str, place: str) -> _Files:
    path = next(iter(modules.locations_of(top, is_editable=True)), Path(origin, place)).with_suffix("")
    texts = {}
    for file in (path.with_suffix(".py"), *path.rglob("*.py")):
        with contextlib.suppress(OSError):
            texts[file.relative_to(path.parent).as_posix()] = file.read_bytes()
    return _modules_at(top, path.name, texts)


def _with_requirements(packages: Iterable[str]) -> set[str]:
    found, pending = set[str](), set(packages)
    while pending := pending - found - _ALWAYS:
        found.add(name := pending.pop())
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
