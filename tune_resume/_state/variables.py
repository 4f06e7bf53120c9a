"""The variables of the user's project: those of its modules, and those that its functions close over."""

import contextlib
import dis
import functools
import inspect
import os
import sys
from collections.abc import Collection, Iterator, MutableMapping
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from tune_resume._common.users_code import attributes_of, file_of, is_installed

_NEVER_THE_USERS = ("ray", "tune_resume", "sitecustomize")  # wherever they are installed
_USES_OF_GLOBALS = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL")
_SHARED_BY_CHANCE = (int, float, bool, str, tuple, type(None))
_SCRIPTS = ("__main__", "__mp_main__")


def is_users(code: Any) -> bool:
    """Tell whether a class or a function comes from the user's project, and not from an installed package."""
    name = str(code.__module__)
    if name in _SCRIPTS or (isinstance(code, type) and "<locals>" in code.__qualname__):
        return not name.startswith("ray.")
    if name not in sys.modules:  # it was sent by value
        return isinstance(code, FunctionType) and _is_project_file(name, code.__code__.co_filename)
    return is_project_module(name)


def is_users_frame(frame: FrameType) -> bool:
    """Tell whether a frame runs code of the user's project."""
    name = str(frame.f_globals.get("__name__"))
    return name in _SCRIPTS or _is_project_file(name, frame.f_code.co_filename)


def is_importable(code: object) -> bool:
    """Tell whether a value is a function or a class that has a name in every process."""
    if isinstance(code, BuiltinFunctionType):
        return isinstance(code.__self__, ModuleType | None)
    if not isinstance(code, FunctionType | type) or code.__module__ in _SCRIPTS:
        return False
    found: object = sys.modules.get(code.__module__)
    for name in code.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is code


def is_project_module(name: str) -> bool:
    """Tell whether an imported module is the user's. The script is not, as its code is pickled by value."""
    file = file_of(sys.modules.get(name))
    return name not in _SCRIPTS and file is not None and _is_project_file(name, file)


def _is_project_file(module: str, file: str) -> bool:
    is_source = os.path.isabs(file) and file.endswith(".py")
    return is_source and not is_installed(file) and module.partition(".")[0] not in _NEVER_THE_USERS


class Variables(MutableMapping[str, Any]):
    """A live view of the variables of a module, of a function, or of a class's methods.

    A function has what it closes over, its defaults and its attributes. One from the script also has the
    globals that it uses, since no module holds those. The methods are looked up at each use, because every
    unpickling of a class from the script replaces them.

    Args:
        left_out: The names under which a module has imported other modules, or a library's own data.
    """

    def __init__(self, owner: ModuleType | FunctionType | type, left_out: Collection[str] = ()) -> None:
        self._owner = owner
        self._left_out = left_out

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def __getitem__(self, name: str) -> Any:
        return self.copy()[name]

    def __setitem__(self, name: str, value: object) -> None:
        for holder, key in self._places_of(name):
            if isinstance(holder, dict):
                holder[key] = value
            else:
                setattr(holder, key, value)

    def __delitem__(self, name: str) -> None:
        for holder, key in self._places_of(name):
            if isinstance(holder, dict):
                holder.pop(key, None)
            else:
                delattr(holder, key)

    def copy(self) -> dict[str, Any]:
        """Return the variables that have a value."""
        if isinstance(self._owner, ModuleType):
            pairs = list(attributes_of(self._owner).items())
            return {
                name: value
                for name, value in pairs
                if not name.startswith("__") and name not in self._left_out
            }
        values = {}
        for name, holder, key in self._places():
            with contextlib.suppress(KeyError, ValueError):  # it is not bound yet
                value = holder[key] if isinstance(holder, dict) else getattr(holder, key)
                if not isinstance(holder, FunctionType) or value:
                    values[name] = value
        return values

    def _places_of(self, name: str) -> list[tuple[object, str]]:
        if isinstance(self._owner, ModuleType):
            return [(attributes_of(self._owner), name)]
        return [(holder, key) for label, holder, key in self._places() if label == name]

    def _places(self) -> Iterator[tuple[str, Any, str]]:
        """Yield each variable's name, the dict, cell or function that holds it, and its key or attribute."""
        for prefix, function in _functions_of(self._owner):
            for name in ("__defaults__", "__kwdefaults__", "__dict__"):
                yield prefix + name, function, name
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                if name != "__class__":
                    yield prefix + name, cell, "cell_contents"
            if not has_module(function.__globals__):
                for name in globals_in(function.__code__):
                    yield name, function.__globals__, name


def variables_of_modules(names: Collection[str]) -> dict[str, Variables]:
    """Return the variables of each of the user's modules among some imported ones."""
    own = {name: dict(attributes_of(sys.modules[name])) for name in sorted(names) if is_project_module(name)}
    values = [value for namespace in own.values() for value in namespace.values()]
    imported = {id(value) for value in values if issubclass(type(value), ModuleType)}
    imported |= _in_libraries({id(value) for value in values if type(value) not in _SHARED_BY_CHANCE})

    variables = {}
    for name, namespace in own.items():
        left_out = {key for key, value in namespace.items() if id(value) in imported}
        variables[name] = Variables(sys.modules[name], left_out)
    return variables


def _in_libraries(ids: set[int]) -> set[int]:
    """Return the ids of those values that are a library's own data, such as `sys.argv`."""
    found = set[int]()
    if not ids:
        return found
    for name, module in list(sys.modules.items()):
        if name not in _SCRIPTS and not is_project_module(name):
            values = list(attributes_of(module).values())
            found.update(id(value) for value in values if id(value) in ids and not callable(value))
    return found


def _functions_of(owner: object) -> Iterator[tuple[str, FunctionType]]:
    """Yield a function, or the user's own methods of a class, each with a prefix for its variables' names."""
    members = vars(owner).items() if isinstance(owner, type) else [("", owner)]
    for name, member in list(members):
        function = member.fget if isinstance(member, property) else member
        if isinstance(function, FunctionType | staticmethod | classmethod):
            function = inspect.unwrap(function)  # type: ignore[arg-type]
        if isinstance(function, FunctionType) and is_users(function):
            yield (f"{name}." if name else ""), function


def has_module(namespace: dict[str, Any]) -> bool:
    """Tell whether some globals are those of a module that any process imports."""
    name = namespace.get("__name__", "")
    return name not in _SCRIPTS and attributes_of(sys.modules.get(name)) is namespace


@functools.cache
def globals_in(code: CodeType) -> list[str]:
    """Return the names of the globals that some code uses, also in the functions that it defines."""
    names = [step.argval for step in dis.get_instructions(code) if step.opname in _USES_OF_GLOBALS]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += globals_in(constant)
    return [name for name in dict.fromkeys(names) if not name.startswith("__")]
