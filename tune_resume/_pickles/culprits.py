"""This module finds the objects that keep a value from being pickled, and the paths that lead to them."""

import contextlib
import dis
import functools
import json
import sys
import types
from collections import deque
from collections.abc import Collection, Iterator

from ray import cloudpickle

from tune_resume._common.users_code import file_of, is_installed

_ATOMS = (type(None), bool, int, float, str, bytes)
_NOWHERE = types.SimpleNamespace(write=lambda data: None)  # a file that keeps nothing
_Part = tuple[str, object]  # the Python that gets it from its owner, and the part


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
    try:
        # The callback takes the buffers of arrays, so they are never copied.
        pickler(_NOWHERE, protocol=5, buffer_callback=lambda _: None).dump(value)
    except Exception:
        return False
    return True


def _parts(value: object) -> Iterator[_Part]:
    """Yield the objects that pickle reaches from `value`, each with the expression that gets it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"[{json.dumps(key, ensure_ascii=False) if isinstance(key, str) else repr(key)}]", item
    elif isinstance(value, list | tuple | deque):
        fields = getattr(value, "_fields", None)
        yield from ((f".{fields[i]}" if fields else f"[{i}]", item) for i, item in enumerate(value))
    elif isinstance(value, set | frozenset):
        yield from (("{...}", item) for item in value)
    elif isinstance(value, functools.partial):
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    elif isinstance(value, types.MethodType):
        yield from ((".__self__", value.__self__), (".__func__", value.__func__))
    elif isinstance(value, staticmethod | classmethod):
        yield "", value.__func__
    elif isinstance(value, property):
        yield from ((".fget", value.fget), (".fset", value.fset))
    elif isinstance(value, types.FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, type):
        yield from ((f".<base {base.__name__}>", base) for base in value.__bases__)
        skipped = ("__dict__", "__weakref__", "_abc_impl")
        yield from ((f".{key}", item) for key, item in vars(value).items() if key not in skipped)
    else:
        yield ".__class__", type(value)
        yield from _attributes(value)


def _function_parts(function: types.FunctionType) -> Iterator[_Part]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A cell that is still empty.
            yield f".<closure {name}>", cell.cell_contents
    for name in dict.fromkeys(_names(function.__code__)):
        if name in function.__globals__:
            yield f".<global {name}>", function.__globals__[name]
    yield ".__defaults__", function.__defaults__
    yield ".__kwdefaults__", function.__kwdefaults__
    yield from ((f".{key}", item) for key, item in vars(function).items())


def _names(code: types.CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _attributes(value: object) -> Iterator[_Part]:
    try:
        reduced = value.__reduce_ex__(5)
    except Exception:  # It refuses to be pickled, so it is the culprit whatever it holds.
        return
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
