"""Read what another release of RLlib has put into a checkpoint. Importing this loads no RLlib."""

import copy
import pickle
import types
from collections.abc import Mapping
from functools import cache
from typing import Any

import wrapt

from tune_resume._common.containment import contained
from tune_resume._ray.patches import patch, patch_on_import, wrap_on_import

_STATISTICS = "ray.rllib.utils.filter:RunningStat"


class Unpickler(pickle.Unpickler):
    """Loads a pickle that names what this release of Ray has made public or has removed.

    A checkpoint names much that its policy does not need, such as every method and annotation of an actor.
    Whether a removed name mattered shows when the result is compared with the checkpoint.
    """

    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("ray."):
            return super().find_class(module, name)
        for spelling in (name, name.lstrip("_")):
            try:
                return super().find_class(module, spelling)
            except AttributeError:
                pass
            except ModuleNotFoundError as error:
                if not str(error.name).startswith("ray."):
                    raise
        return type(name, (_Removed,), {})


class _Removed:
    """Stands for a class or a function that Ray no longer has."""

    def __init__(self, *args: object, **options: object) -> None:
        pass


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


def _unpickle_any_algorithm(module: object) -> None:
    def with_our_load(original: object) -> object:
        return types.SimpleNamespace(**vars(original) | {"load": lambda file: Unpickler(file).load()})

    with contained("The algorithm of another release of Ray may not load"):
        patch(module, "pickle", with_our_load)
