"""How Ray's cloudpickle makes the code of a function that it has pickled by value."""

import contextlib
import functools
import types
from collections.abc import Callable

from ray.cloudpickle import cloudpickle

from tune_resume._ray import contract
from tune_resume._ray.patches import Function, patched


def making_code_with(make: Callable[..., types.CodeType]) -> contextlib.AbstractContextManager[object]:
    """Have the pickles that a block loads call `make` in place of `types.CodeType`."""
    contract.require("other python")

    def change(original: Function) -> Function:
        @functools.wraps(original)  # so that it is still pickled by its name
        def builtin_type(name: str) -> object:
            return make if name == "CodeType" else original(name)

        return builtin_type

    return patched(cloudpickle, "_builtin_type", change)
