"""The object that a path in a snapshot stands for, in a process whose constructors may have chosen others."""

import contextlib
import pkgutil
from collections.abc import Callable, Collection, Iterator
from typing import Any

from tune_resume._state import pickling, tensors
from tune_resume._state.baseline import Baseline
from tune_resume._state.kinds import Path, assign
from tune_resume._state.snapshot import OWN_STATE, Snapshot, name_of


class Finder:
    """Finds each among the built objects, or else makes it from the snapshot.

    Args:
        changed: As for `Restorer`.
        value_at: Loads an attribute.
        new_tensor: Loads a tensor, if the snapshot has its values.
    """

    def __init__(
        self,
        baseline: Baseline,
        snapshot: Snapshot,
        changed: Collection[str],
        value_at: Callable[[Path], object],
        new_tensor: Callable[[Path], tensors.Tensor | None],
    ) -> None:
        self.made: dict[Path, object] = {}
        self._empty: list[Path] = []  # the nodes that are made, and have yet to get their attributes
        self._baseline = baseline
        self._snapshot = snapshot
        self._changed = changed
        self._value_at = value_at
        self._new_tensor = new_tensor

    def fits(self, path: Path) -> bool:
        """Tell whether the object that was built at a path is the one to fill.

        If it has another class, the constructor has drawn that, unless the user has changed something.
        """
        if path not in self._baseline.nodes:
            return False
        saved = self._snapshot.nodes[path]
        node = self._baseline.objects[path]
        cls = node if saved.defines and isinstance(node, type) else type(node)
        if cls.__qualname__ == (saved.defines or saved.class_name).rpartition(":")[2] or len(path) == 1:
            return True
        return path[0] in self._changed and not path[-1].isdigit()

    def find(self, path: Path, code: int | None = None, *, is_changed: bool = False) -> object:
        """Take the place of `built_object` in a pickle."""
        if code is not None:
            return self._find_by_code(path, code, is_changed)
        if path in self.made:
            return self.made[path]
        if path in self._snapshot.nodes:
            return self._baseline.objects[path] if self.fits(path) else self._make_node(path)
        if path in self._snapshot.tensors and path not in self._baseline.tensors:
            if (tensor := self._new_tensor(path)) is None:
                raise _gone(path)
            return self.made.setdefault(path, tensor)
        if path not in self._baseline.objects:
            raise _gone(path)
        return self._baseline.objects[path]

    @contextlib.contextmanager
    def completing(self) -> Iterator[None]:
        """Give the nodes that a block has made their attributes, which may lead back to what it loaded."""
        try:
            yield
            while self._empty:
                path = self._empty[-1]
                for name in self._snapshot.nodes[path].leaves:
                    assign(self.made[path], name, self._value_at((*path, name)))
                self._empty.remove(path)
        except Exception:
            for path in self._empty:
                del self.made[path]
            self._empty.clear()
            raise

    def _find_by_code(self, path: Path, code: int, is_changed: bool) -> object:
        objects = self._baseline.objects
        if path in objects and (is_changed or pickling.code_of(objects[path]) == code):
            return objects[path]
        for value in objects.values():
            if pickling.code_of(value) == code:
                return value
        raise LookupError(f"it refers to {'.'.join(path)}, which is another this time")

    def _make_node(self, path: Path) -> object:
        node = self._snapshot.nodes[path]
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
        for value in self._baseline.objects.values():
            if isinstance(value, type) and name_of(value) == name:
                return value
        return pkgutil.resolve_name(name)


def _gone(path: Path) -> LookupError:
    return LookupError(f"it refers to {'.'.join(path)}, which is not there any more")
