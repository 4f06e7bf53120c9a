"""The code that a resume runs: the recorded source, or the project as it is now.

`RecordedCode` and `CurrentCode` have the same members:

- `active()` is the context in which this process imports the code.
- `sources()` returns the digests of the sources for the new attempt, each with whether it is on the disk.
- `combine()` merges the recorded registrations with those of this process.
- `replaces_imports` tells whether modules that the caller has imported give way to recorded ones.
"""

import contextlib
import pickle
import sys
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from tune_resume._code import artifacts
from tune_resume._code.edits import changed_files
from tune_resume._code.importer import Finder, holds
from tune_resume._code.modules import imported_modules, locations_of
from tune_resume._code.output.put_back import put_back_in_edited
from tune_resume._code.project import capture_project
from tune_resume._common.containment import ignored
from tune_resume._common.users_code import file_of, is_users
from tune_resume._common.wording import option
from tune_resume._pickles import portable
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.output import StoredOutput
from tune_resume._record.source import Source
from tune_resume._run.recording.attempts import artifact_origins
from tune_resume._worker.registrations import Registrations
from tune_resume._worker.setup import Setup
from tune_resume.errors import ResumeError


class RecordedCode:
    """The source in the record. With `brings_new_code`, this process's other modules are added to it."""

    def __init__(self, last: Attempt, blobs: Blobs, brings_new_code: bool, keys: Collection[str]) -> None:
        self._changed = changed_files(last, blobs)
        recorded = {digest: Source.read(digest, blobs) for digest in last.sources}
        self._sources = {key: source.is_at_origin() and not self._changed for key, source in recorded.items()}

        known = {name for source in recorded.values() for name in source.modules}
        has_new_modules = any(name.partition(".")[0] not in known for name in imported_modules())
        if brings_new_code and has_new_modules:
            added = capture_project(blobs, *_patterns(last), known=known, keys=keys)
            if added:
                self._sources[blobs.add(added.to_json())] = True

        code = Setup.of(last, blobs, self._sources, resumed_at=time.time()).code
        for tree in code.trees:
            tree.copy()  # damage is refused now, and not in a trial
        self.active = code.active
        self._finder = Finder(code.trees)
        self.replaces_imports = self._finder.conflicts()

    def sources(self, stored: Mapping[str, str], keys: Collection[str] = ()) -> dict[str, bool]:
        return self._sources

    def combine(self, recorded: Registrations, process: Registrations) -> Registrations:
        return process | recorded

    def refuse_changed(self, passed: Mapping[str, object]) -> None:
        """Refuse passed values that are defined in a file which differs from the recorded one."""
        problems = []
        for name, value in passed.items():
            files = set(filter(None, map(self._changed_file_of, _definitions(value))))
            if files:
                problems.append(
                    f"The {name} that you passed comes from {', '.join(sorted(files))}, which differs from "
                    f"the recorded source. Pass {option('code', 'current')} to run the project as it is, or "
                    f"leave {name} out."
                )
        if problems:
            raise ResumeError(*problems)

    def _changed_file_of(self, item: object) -> str | None:
        name = getattr(item, "__module__", None) or ""
        module = sys.modules.get(name)
        file = file_of(module)
        if not module or not file:
            return None
        if tree := self._finder.trees.get(name.partition(".")[0]):
            return None if holds(tree, name, module) else file
        return file if Path(file).absolute() in self._changed else None


class CurrentCode:
    """The project as it is now, which the resume records anew."""

    replaces_imports = False

    def __init__(self, last: Attempt, blobs: Blobs) -> None:
        self._last = last
        self._blobs = blobs
        self._folders: list[str] = []
        self._home: Path | None = None
        if last.sources:
            self._find_project(Source.read(last.sources[0], blobs))

    def _find_project(self, source: Source) -> None:
        """Find the project where this process can import it, or else where it was."""
        script = Path(getattr(sys.modules["__main__"], "__file__", "")).stem
        modules = [name for name in source.modules if name != script]
        if any(locations_of(name, is_editable=True) for name in modules):
            return
        origin = Path(source.origin)
        if source.is_at_origin():
            self._folders = [str(origin / root) for roots in source.modules.values() for root in roots]
            self._home = origin / source.home
        elif len(modules) > 1 or any("/" in name and name.endswith(".py") for name in source.files):
            raise ResumeError(
                f"{option('code', 'current')} needs the project, "
                f"which is no longer in {origin} and cannot be imported here. "
                "Resume from the project's folder, or leave `code` out to run the recorded source."
            )

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        added = [folder for folder in dict.fromkeys(self._folders) if folder not in sys.path]
        sys.path += added
        try:
            with artifacts.supplied(
                self._last.artifacts, lambda: self._blobs, self._last.artifact_places, is_same_code=False
            ):
                yield
        finally:
            sys.path[:] = [folder for folder in sys.path if folder not in added]

    def sources(self, stored: Mapping[str, str], keys: Collection[str] = ()) -> dict[str, bool]:
        for digest in self._last.sources:
            earlier = Source.read(digest, self._blobs)
            if earlier.is_at_origin():
                put_back_in_edited(earlier, StoredOutput(self._blobs, self._last.recording, digest))
        skip = artifact_origins(stored)
        source = capture_project(self._blobs, *_patterns(self._last), skip=skip, home=self._home, keys=keys)
        return {self._blobs.add(source.to_json()): True} if source else {}

    def combine(self, recorded: Registrations, process: Registrations) -> Registrations:
        # Loading has imported modules since, which may have registered more.
        return recorded | process | Registrations.capture()

    def cannot_follow(
        self, reused: Mapping[str, object], recorded: Registrations, again: Registrations
    ) -> Iterator[str]:
        """Yield a note if recorded arguments, or names that are not registered `again`, miss edits."""
        values = dict(reused)
        for (kind, name), data in recorded.entries.items():
            if (kind, name) not in again.entries:
                values[f"the {kind} {name!r}"] = data
        frozen = [name for name in values if any(map(_is_stored_by_value, _definitions(values[name])))]
        if frozen:
            yield (
                "These hold lambdas or definitions from the launch script, which were stored by value "
                f"and cannot follow an edit: {', '.join(frozen)}. To change one, pass or register it again."
            )


def _patterns(last: Attempt) -> tuple[list[str], list[str]]:
    return last.options["include"], last.options["exclude"]


def _definitions(value: object) -> list[object]:
    """Return the functions and classes in a value, in a pickle, or in registrations."""
    if isinstance(value, Registrations):
        return [item for data in value.entries.values() for item in _definitions(data)]
    with ignored():  # what does not load is reported where it is needed
        return portable.definitions_in(pickle.loads(value) if isinstance(value, bytes) else value)
    return []


def _is_stored_by_value(item: object) -> bool:
    module = getattr(item, "__module__", None) or ""
    is_nested = "<" in getattr(item, "__qualname__", "")
    is_own = is_users(file_of(sys.modules.get(module)) or "")
    return module == "__main__" or (is_nested and is_own)
