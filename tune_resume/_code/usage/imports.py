"""What Python source imports, read without running it."""

import ast
import contextlib
import importlib.util
import linecache
import sys
import types
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tune_resume._code.modules import top_level
from tune_resume._common.users_code import attributes_of, file_of, is_users

ANYWHERE = ""  # in `script_imports`, the key of all that the script imports

_FORGIVING = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_GUARDS = {"TYPE_CHECKING", "__name__", "find_spec"}  # in the condition of an `if`
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Import(NamedTuple):
    """One module that the source imports. After `from a import b`, "a.b" may be only an attribute."""

    module: str
    line: int


@dataclass
class Block:
    """The code of a module's top level, or of a function or a class."""

    imports: list[Import] = field(default_factory=list)  # those that it cannot do without
    names: set[str] = field(default_factory=set)  # the variables and attributes that it mentions


class Outline:
    """The imports of one file. `package` is what its relative imports start from."""

    def __init__(self, source: str | bytes, package: str = "") -> None:
        self._package = package
        self.top = Block()
        self.definitions: dict[str, Block] = {}  # by name, at any depth
        self.modules: set[str] = set()  # all that it imports, optional or not
        with warnings.catch_warnings(), contextlib.suppress(SyntaxError, ValueError, RecursionError):
            warnings.simplefilter("ignore")  # Python has said them once
            self._read(ast.parse(source), [self.top], is_optional=False)

    def _read(self, node: ast.AST, blocks: list[Block], is_optional: bool) -> None:
        imported = list(self._imported_by(node))
        self.modules.update(imported)
        if not is_optional:
            for block in blocks:
                block.imports += [Import(module, getattr(node, "lineno", 0)) for module in imported]
                block.names |= _names_of(node)

        if isinstance(node, _Definition):
            outer = [block for block in blocks if block is not self.top]
            blocks = [*outer, self.definitions.setdefault(node.name, Block())]
            is_optional = node.name == "render" or (is_optional and bool(outer))  # training draws nothing

        optional = set(map(id, _optional_children(node)))
        for child in ast.iter_child_nodes(node):
            self._read(child, blocks, is_optional or id(child) in optional)

    def _imported_by(self, node: ast.AST) -> Iterator[str]:
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                with contextlib.suppress(ImportError):
                    parent = importlib.util.resolve_name("." * level + (module or ""), self._package)
                    yield from (f"{parent}.{alias.name}" for alias in names)
            case ast.Call(function, [ast.Constant(str(module)), *_]):
                if {"import_module", "__import__"} & _names_of(function):
                    yield module


def _names_of(node: ast.AST) -> set[str]:
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.alias(name, str()):
            return {name}
    return set()


def _mentions(nodes: Iterable[ast.AST], names: set[str]) -> bool:
    return any(names & _names_of(inner) for node in nodes for inner in ast.walk(node))


def _optional_children(node: ast.AST) -> Sequence[ast.AST]:
    """Return the parts of a statement whose imports may fail without harm, or do not run in a trial."""
    match node:
        case ast.Try(body, handlers, otherwise):
            return [*body, *handlers, *otherwise] if any(map(_forgives, handlers)) else handlers
        case ast.With(items, body) if _mentions(items, {"suppress"}) and _mentions(items, _FORGIVING):
            return body
        case ast.If(condition, body) if _mentions([condition], _GUARDS):
            return body
    return []


def _forgives(handler: ast.ExceptHandler) -> bool:
    """Tell whether an `except` clause lets the program go on after a failed import."""
    catches = handler.type is None or _mentions([handler.type], _FORGIVING)
    return catches and not isinstance(handler.body[-1], ast.Raise)


def script_imports(earlier: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Return, by name, what the functions of the script or the notebook import, with those of `earlier`.

    They are pickled by value, and a notebook's source is in no file.
    """
    found = dict(earlier)
    everything = set(earlier.get(ANYWHERE, ()))
    for file in _script_files():
        outline = Outline("".join(linecache.getlines(file)))
        everything.update(map(top_level, outline.modules))
        for name, block in outline.definitions.items():
            found[name] = sorted({*found.get(name, ()), *(imported.module for imported in block.imports)})
    found[ANYWHERE] = sorted(everything)
    return {name: imports for name, imports in found.items() if imports}


def _script_files() -> list[str]:
    """Return the script, or the cells that define a notebook's functions and classes."""
    main = sys.modules.get("__main__")
    if script := file_of(main):
        return [script] if is_users(script) else []
    values = list(attributes_of(main).values())
    classes = [value for value in values if issubclass(type(value), type)]
    for cls in classes:
        values += vars(cls).values()
    functions = (
        value for value in values if type(value) is types.FunctionType and value.__module__ == "__main__"
    )
    return list(dict.fromkeys(function.__code__.co_filename for function in functions))
