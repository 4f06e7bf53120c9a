"""Read what another release of RLlib has put into a checkpoint. Importing this loads no RLlib."""

import copy
import pickle
import types
from collections.abc import Mapping
from functools import cache
from typing import Any

import wrapt

from tune_resume._ray.patches import patch_on_import, wrap_on_import

_STATISTICS = "ray.rllib.utils.filter:RunningStat"


class Unpickler(pickle.Unpickler):
    """Loads a pickle that names what this release of Ray has renamed or removed, where that is harmless."""

    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except AttributeError:
            if module.startswith("ray.") and "." in name:  # the class of an actor lists all its methods
                return _removed_method
            if module.startswith("ray.rllib.") and name.startswith("_"):  # as `_FrameStacking`, now public
                return super().find_class(module, name[1:])
            raise


def _removed_method(*args: object, **options: object) -> None:
    raise NotImplementedError("This release of Ray has removed the method.")


def for_any_release(statistics: Mapping[str, Any]) -> dict[str, Any]:
    """Return a filter's saved statistics, or its attributes, with the fields that any release reads."""
    import numpy
    from ray.rllib.utils.serialization import _deserialize_ndarray, _serialize_ndarray

    squares = statistics.get("sum_sq_diff_array", statistics.get("std_array"))
    if isinstance(squares, str):
        zeros = _serialize_ndarray(numpy.zeros_like(_deserialize_ndarray(squares)))
    else:
        zeros = numpy.zeros_like(squares)
    unsynced = {"num_pushes_delta": 0, "mean_delta_array": zeros, "sum_sq_diff_delta_array": copy.copy(zeros)}
    return {"std_array": squares, "sum_sq_diff_array": squares, **unsynced, **statistics}


@cache
def read_other_releases() -> None:
    """Make RLlib in this process load the filters and the algorithm that another release has saved."""
    patch_on_import(
        f"{_STATISTICS}.from_state", lambda read: staticmethod(lambda state: read(for_any_release(state)))
    )
    wrap_on_import(_STATISTICS, _unpickle_any_statistics, "The filters of another release of Ray do not load")
    wrapt.register_post_import_hook(_unpickle_any_algorithm, "ray.rllib.algorithms.algorithm")


def _unpickle_any_statistics(cls: type) -> None:
    def set_state(statistics: object, attributes: Mapping[str, object]) -> None:
        complete = for_any_release(attributes)
        vars(statistics).update({name: complete[name] for name in vars(cls())})

    cls.__setstate__ = set_state  # type: ignore[attr-defined]


def _unpickle_any_algorithm(module: Any) -> None:
    if hasattr(module, "pickle"):
        functions = vars(module.pickle) | {"load": lambda file: Unpickler(file).load()}
        module.pickle = types.SimpleNamespace(**functions)
