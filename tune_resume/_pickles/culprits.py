"""Find the objects that keep a value from being pickled, and the paths that lead to them."""

import contextlib
import dis
import functools
import json
import sys
import types
from collections import deque
from collections.abc import Collection, Iterator

from ray import cloudpickle

from tune_resume._common.containment import ignored
from tune_resume._common.users_code import file_of, is_installed

_ATOMS = (type(None), bool, int, float, str, bytes)
_NOWHERE = types.SimpleNamespace(write=lambda data: None)  # a file that keeps nothing
_Part = tuple[str, object]  # the expression that leads from an object to a part of it, and the part


def unpicklable(value: object, name: str) -> list[str]:
    """Describe each object in `value` that does not pickle, as `path (Type)`. Paths start at `name`."""
    if _pickles(value):
        return []
    culprits = []
    opened = {}  # Holds the objects too, or the id of a temporary `__getstate__` could be used again.
    pending = deque([(name, value)])
    while pending:
        path, item = pending.popleft()
        if id(item) in opened:
            continue
        failing = [(step, part) for step, part in _parts(item) if not _pickles(part)]
        if _pickles(item, without={id(part) for _, part in failing}) and not _are_internals(item, failing):
            opened[id(item)] = item
            pending.extend((path + step, part) for step, part in failing)
        else:
            culprits.append(f"{path} ({_type_name(item)})")
    return culprits or [f"{name} ({_type_name(value)})"]


def _pickles(value: object, without: Collection[int] = ()) -> bool:
    """Tell whether `value` pickles when the objects with the ids in `without` are left out of it."""
    if type(value) in _ATOMS:
        return True

    class Skipping(cloudpickle.CloudPickler):  # type: ignore[misc]
        def persistent_id(self, item: object) -> str | None:
            return "skipped" if id(item) in without and item is not value else None

    pickler = Skipping if without else cloudpickle.CloudPickler
    with ignored():
        # The callback takes the buffers of arrays, so they are never copied.
        pickler(_NOWHERE, protocol=5, buffer_callback=lambda _: None).dump(value)
        return True
    return False


def _parts(value: object) -> Iterator[_Part]:
    """Yield the objects that pickle reaches from `value`, each with the expression that gets it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"[{json.dumps(key, ensure_ascii=False) if isinstance(key, str) else repr(key)}]", item
    elif isinstance(value, list | tuple | deque):
        fields = getattr(value, "_fields", None)
        for index, item in enumerate(value):
            yield f".{fields[index]}" if fields else f"[{index}]", item
    elif isinstance(value, set | frozenset):
        yield from (("{...}", item) for item in value)
    elif isinstance(value, functools.partial):
        yield from _members(value, "func", "args", "keywords")
    elif isinstance(value, types.MethodType):
        yield from _members(value, "__self__", "__func__")
    elif isinstance(value, staticmethod | classmethod):
        yield "", value.__func__
    elif isinstance(value, property):
        yield from _members(value, "fget", "fset")
    elif isinstance(value, types.FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, type):
        yield from ((f".<base {base.__name__}>", base) for base in value.__bases__)
        skipped = ("__dict__", "__weakref__", "_abc_impl")
        yield from ((f".{key}", item) for key, item in vars(value).items() if key not in skipped)
    else:
        yield ".__class__", type(value)
        yield from _attributes(value)


def _members(value: object, *names: str) -> list[_Part]:
    return [(f".{name}", getattr(value, name)) for name in names]


def _function_parts(function: types.FunctionType) -> Iterator[_Part]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A cell that is still empty.
            yield f".<closure {name}>", cell.cell_contents
    for name in dict.fromkeys(global_names(function.__code__)):
        if name in function.__globals__:
            yield f".<global {name}>", function.__globals__[name]
    yield from _members(function, "__defaults__", "__kwdefaults__")
    yield from ((f".{key}", item) for key, item in vars(function).items())


def global_names(code: types.CodeType, opcodes: Collection[str] = ("LOAD_GLOBAL",)) -> Iterator[str]:
    """Yield the names that a function's code, and the code nested in it, loads with one of `opcodes`."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in opcodes:
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from global_names(constant, opcodes)


def _attributes(value: object) -> Iterator[_Part]:
    reduced = None
    with ignored():  # An object that refuses to be pickled is the culprit, whatever it holds.
        reduced = value.__reduce_ex__(5)
    state = reduced[2] if isinstance(reduced, tuple) and len(reduced) > 2 else None
    # Classes with slots give a pair of dicts.
    halves = state if isinstance(state, tuple) else (state,)
    if all(half is None or isinstance(half, dict) for half in halves):
        yield from ((f".{key}", item) for half in halves for key, item in (half or {}).items())
    else:
        yield ".__getstate__()", state


def _are_internals(value: object, parts: list[_Part]) -> bool:
    """Tell whether the parts are a library's own, like a queue's lock. The user knows only their owner."""
    package = type(value).__module__.partition(".")[0]
    if package in ("builtins", "collections", "functools", "types", "argparse", "abc", "ray"):
        return False  # These only hold what the user put there.
    installed = is_installed(file_of(sys.modules.get(package)) or "")
    private = any(step.startswith("._") for step, _ in parts)
    return package in sys.stdlib_module_names or (installed and private)


def _type_name(value: object) -> str:
    name = type(value).__name__
    return "Lock" if name == "lock" else name  # As the user spells it.
