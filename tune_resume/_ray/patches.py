"""The one way in which we change Ray: `patch`, for good, for a block, or as soon as a module is imported."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import wrapt

from tune_resume._common.containment import contained
from tune_resume._ray import contract

Function = Callable[..., Any]
"""A function of Ray's, whose signature differs between releases."""

_lock = threading.RLock()  # experiments in other threads share modules


def around(ours: Function) -> Callable[[Function], Function]:
    """Return the change that calls `ours` in a function's place, with the original as its first argument."""

    def change(original: Function) -> Function:
        def call(*args: object, **options: object) -> object:
            return ours(original, *args, **options)

        return call

    return change


def patch(owner: object, name: str, change: Callable[[Any], object]) -> None:
    """Replace an attribute with what `change` makes of it.

    Raises `UnsupportedRay` if there is none, or if it has other parameters than the contract table lists.
    """
    contract.require_member(owner, name)
    setattr(owner, name, change(getattr(owner, name, None)))


@contextlib.contextmanager
def patched(owner: object, name: str, change: Callable[[Any], object]) -> Iterator[None]:
    """Apply `patch` for the length of a block."""
    with _lock:
        was_own = name in vars(owner)
        before = vars(owner).get(name)
        patch(owner, name, change)
        try:
            yield
        finally:
            if was_own:
                setattr(owner, name, before)
            else:
                delattr(owner, name)


def patch_on_import(target: str, change: Callable[[Any], object]) -> None:
    """Apply `patch` to a name in the contract table, such as "module:Class.method", without importing it.

    If the patch fails, the import goes on, and a warning says what that costs.
    """
    module_name, _, path = target.partition(":")
    *owners, name = path.split(".")

    def apply(module: ModuleType) -> None:
        try:
            contract.require_row(target)
            owner = functools.reduce(getattr, owners, module)
            original: Any = getattr(owner, name, None)
            patch(owner, name, change)
            wrapper = getattr(owner, name)
            if isinstance(wrapper, FunctionType):
                functools.update_wrapper(wrapper, original)  # Ray pickles the methods of actors by name

            if not owners and wrapper is not original:  # other modules may have it by a `from` import
                for other in list(sys.modules.values()):
                    if type(other) is ModuleType and vars(other).get(name) is original:
                        setattr(other, name, wrapper)
        except Exception as error:
            if loss := contract.loss_without(target):
                contained.warn_once(loss, f"{loss}, because of {error!r}.")

    wrapt.register_post_import_hook(apply, module_name)


def wrap_on_import(target: str, wrap: Callable[[type], None], loss: str) -> None:
    """Hand "module:Class" to `wrap` as soon as it is imported. `loss` says what a failure of that costs."""
    module_name, _, name = target.partition(":")

    def apply(module: ModuleType) -> None:
        with contained(loss):
            if name in vars(module):  # older releases lack some
                wrap(vars(module)[name])

    wrapt.register_post_import_hook(apply, module_name)
