"""Functions that Ray has pickled by value, as they are loaded."""

from collections.abc import Callable
from types import FunctionType

from ray.cloudpickle import cloudpickle_fast

from tune_resume._ray.patches import Function, around, patch_on_import


def on_each_loaded(step: Callable[[FunctionType], None]) -> None:
    """Call `step` with each function that is unpickled by value from now on, once it has its globals."""

    def fill_and_tell(fill: Function, function: FunctionType, state: object) -> None:
        fill(function, state)
        step(function)

    module = cloudpickle_fast._function_setstate.__module__  # which differs between releases
    patch_on_import(f"{module}:_function_setstate", around(fill_and_tell))
