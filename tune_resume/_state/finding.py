"""Find the object that a saved path stands for. The new process's constructors may have built others."""

import contextlib
import pkgutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from tune_resume._state import pickling, tensors
from tune_resume._state.baseline import Baseline
from tune_resume._state.kinds import Path, assign
from tune_resume._state.snapshot import OWN_STATE, Snapshot, name_of


@dataclass
class Finder:
    """Finds an object among the built ones, or else makes it from the snapshot.

    Attributes:
        changed: As for `Restorer`.
        value_at: Loads an attribute.
        new_tensor: Loads a tensor, if the snapshot has its values.
    """

    baseline: Baseline
    snapshot: Snapshot
    changed: Collection[str]
    value_at: Callable[[Path], object]
    new_tensor: Callable[[Path], tensors.Tensor | None]

    def __post_init__(self) -> None:
        self.made: dict[Path, object] = {}
        self._empty: list[Path] = []  # the nodes that are made, and have yet to get their attributes

    def fits(self, path: Path) -> bool:
        """Tell whether the object that was built at a path is the one to fill.

        An object of another class than the saved one was a random choice of its constructor's, and is
        replaced. But where the user has changed something, the new class is taken to be meant.
        """
        if path not in self.baseline.nodes:
            return False
        saved = self.snapshot.nodes[path]
        node = self.baseline.objects[path]
        cls = node if saved.defines and isinstance(node, type) else type(node)
        if cls.__qualname__ == (saved.defines or saved.class_name).rpartition(":")[2] or len(path) == 1:
            return True
        return path[0] in self.changed and not path[-1].isdigit()

    def find(self, path: Path, code: int | None = None, *, is_changed: bool = False) -> object:
        """Return the object for a path. This takes the place of `pickling.built_object` as a pickle loads."""
        if code is not None:
            return self._find_by_code(path, code, is_changed)
        if path in self.made:
            return self.made[path]
        if path in self.snapshot.nodes:
            return self.baseline.objects[path] if self.fits(path) else self._make_node(path)
        if path in self.snapshot.tensors and path not in self.baseline.tensors:
            tensor = self.new_tensor(path)
            if tensor is None:
                raise _gone(path)
            return self.made.setdefault(path, tensor)
        if path not in self.baseline.objects:
            raise _gone(path)
        return self.baseline.objects[path]

    @contextlib.contextmanager
    def completing(self) -> Iterator[None]:
        """Fill the nodes that a block makes only after it, as their attributes may refer to what it loads."""
        try:
            yield
            while self._empty:
                path = self._empty[-1]
                for name in self.snapshot.nodes[path].leaves:
                    assign(self.made[path], name, self.value_at((*path, name)))
                self._empty.remove(path)
        except Exception:
            for path in self._empty:
                del self.made[path]
            self._empty.clear()
            raise

    def _find_by_code(self, path: Path, code: int, is_changed: bool) -> object:
        objects = self.baseline.objects
        if path in objects and (is_changed or pickling.code_of(objects[path]) == code):
            return objects[path]
        for value in objects.values():
            if pickling.code_of(value) == code:
                return value
        raise LookupError(f"it refers to {'.'.join(path)}, which is another this time")

    def _make_node(self, path: Path) -> object:
        node = self.snapshot.nodes[path]
        if len(path) == 1 or OWN_STATE in node.leaves:  # only a constructor makes these
            raise _gone(path)
        if node.defines:
            return self._class_named(node.defines)
        cls = self._class_named(node.class_name)
        self.made[path] = cls.__new__(cls)
        self._empty.append(path)
        return self.made[path]

    def _class_named(self, name: str) -> Any:
        """Look among the built classes first, since one from the script has no module to import."""
        for value in self.baseline.objects.values():
            if isinstance(value, type) and name_of(value) == name:
                return value
        return pkgutil.resolve_name(name)


def _gone(path: Path) -> LookupError:
    return LookupError(f"it refers to {'.'.join(path)}, which is not there any more")
