"""Which code a resume runs: the recorded source, or the project as it is now."""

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

    def __init__(
        self, last: Attempt, blobs: Blobs, brings_new_code: bool, keys: Collection[str] = ()
    ) -> None:
        self._changed = changed_files(last, blobs)
        recorded = {digest: Source.read(digest, blobs) for digest in last.sources}
        self._sources = {key: source.is_at_origin() and not self._changed for key, source in recorded.items()}
        known = {name for source in recorded.values() for name in source.modules}
        has_new_modules = any(name.partition(".")[0] not in known for name in imported_modules())
        if (
            brings_new_code
            and has_new_modules
            and (more := capture_project(blobs, *_patterns(last), known=known, keys=keys))
        ):
            self._sources[blobs.add(more.to_json())] = True
        self._code = Setup.of(last, blobs, self._sources, resumed_at=time.time()).code
        for tree in self._code.trees:
            tree.copy()  # damage is refused now, and not in a trial
        self._finder = Finder(self._code.trees)
        self.replaces_imports = self._finder.conflicts()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with self._code.active():
            yield

    def sources(self, stored: Mapping[str, str], keys: Collection[str] = ()) -> dict[str, bool]:
        return self._sources

    def combine(self, recorded: Registrations, process: Registrations) -> Registrations:
        return process | recorded

    def refuse_changed(self, passed: Mapping[str, object]) -> None:
        """Refuse passed values that are defined in a file which differs from the recorded one."""
        problems = []
        for name, value in passed.items():
            if files := sorted(set(filter(None, map(self._changed_file_of, _definitions(value))))):
                problems.append(
                    f"The {name} that you passed comes from {', '.join(files)}, which differs from the "
                    f"recorded source. Pass {option('code', 'current')} to run the project as it is, or "
                    f"leave {name} out."
                )
        if problems:
            raise ResumeError(*problems)

    def _changed_file_of(self, item: object) -> str | None:
        name = getattr(item, "__module__", None) or ""
        module, tree = sys.modules.get(name), self._finder.trees.get(name.partition(".")[0])
        file = file_of(module)
        if not module or not file:
            return None
        is_changed = not holds(tree, name, module) if tree else Path(file).absolute() in self._changed
        return str(file) if is_changed else None


class CurrentCode:
    """The project as it is now, which the resume records anew."""

    replaces_imports = False

    def __init__(self, last: Attempt, blobs: Blobs) -> None:
        self._last, self._blobs = last, blobs
        self._folders: list[str] = []
        self._home: Path | None = None
        for source in (Source.read(digest, blobs) for digest in last.sources[:1]):
            self._find_project(source)

    def _find_project(self, source: Source) -> None:
        """Find the project where this process can import it, or else where it was."""
        script = Path(getattr(sys.modules["__main__"], "__file__", "")).stem
        origin, modules = Path(source.origin), [name for name in source.modules if name != script]
        if any(locations_of(name, is_editable=True) for name in modules):
            return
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
            if (earlier := Source.read(digest, self._blobs)).is_at_origin():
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
        kept = (key for key in recorded.entries if key not in again.entries)
        values = {**reused, **{f"the {kind} {name!r}": recorded.entries[kind, name] for kind, name in kept}}
        frozen = [name for name in values if any(map(_is_stored_by_value, _definitions(values[name])))]
        if frozen:
            yield (
                "These hold lambdas or definitions from the launch script, which were stored by value "
                f"and cannot follow an edit: {', '.join(frozen)}. To change one, pass or register it again."
            )


def _patterns(last: Attempt) -> tuple[list[str], list[str]]:
    return last.options["include"], last.options["exclude"]


def _definitions(value: object) -> list[object]:
    try:
        if isinstance(value, Registrations):
            value = list(value.entries.values())
            return [item for data in value for item in _definitions(data)]
        return portable.definitions_in(pickle.loads(value) if isinstance(value, bytes) else value)
    except Exception:  # what does not pickle or load is reported where it is needed
        return []


def _is_stored_by_value(item: object) -> bool:
    module = getattr(item, "__module__", None) or ""
    is_nested = "<" in getattr(item, "__qualname__", "")
    is_own = is_users(file_of(sys.modules.get(module)) or "")
    return module == "__main__" or (is_nested and is_own)
