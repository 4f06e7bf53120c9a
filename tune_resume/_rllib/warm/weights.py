"""Weights as plain numpy: read from a checkpoint or a file without running its code, and compared."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tune_resume.errors import ResumeError, did_you_mean

_ARRAY_PARTS = {"ndarray", "dtype", "scalar", "_reconstruct", "_frombuffer"}


def _ignore(*args: object) -> None:
    pass


class _Absorbing(type):
    def __setitem__(cls, key: object, value: object) -> None:
        pass


class _Skipped(metaclass=_Absorbing):
    """Stands in for any class, function or object, and takes whatever pickle does to it."""

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        return cls

    __setstate__ = append = extend = add = staticmethod(_ignore)


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_array = module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS
        if is_array or (module, name) == ("collections", "OrderedDict"):
            return super().find_class(module, name)
        return _Skipped


def read_data(file: Path) -> Any:
    """The containers and arrays in a pickle.

    A policy's state also holds its config. Importing the classes in there would need the old experiment's
    source, which must not shadow the project that is being launched.
    """
    with file.open("rb") as stream:
        return _DataOnly(stream).load()


def read_state_dict(file: Path) -> dict[str, Any]:
    import torch

    advice = "Save the weights with torch.save(model.state_dict(), file), or Keras weights as .h5."
    try:
        state = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many types, depending on what the file is
        raise ResumeError(f"{file} cannot be read as a torch state dict. {advice}") from error
    if not (isinstance(state, Mapping) and state and all(map(torch.is_tensor, state.values()))):
        raise ResumeError(f"{file} holds something other than tensors by name. {advice}")
    # numpy has no bfloat16.
    return {
        name: (t.float() if t.dtype == torch.bfloat16 else t).detach().numpy() for name, t in state.items()
    }


def is_h5(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"\x89HDF"


def read_h5(file: Path) -> dict[str, Any]:
    """The arrays of a Keras file, in the order of the model's layers."""
    import h5py

    def names(group: Any, attribute: str) -> list[str]:
        return [name.decode() if isinstance(name, bytes) else name for name in group.attrs.get(attribute, ())]

    with h5py.File(file, "r") as root:
        layers = root.get("model_weights", root)
        return {
            name: layers[layer][name][()]
            for layer in names(layers, "layer_names")
            for name in names(layers[layer], "weight_names")
        }


def by_name(weights: Any) -> dict[str, Any]:
    """TensorFlow's eager policies keep their weights in a list."""
    if isinstance(weights, Mapping):
        return dict(weights)
    return {f"weight {index}": array for index, array in enumerate(weights)}


def in_order(source: Mapping[str, Any], target: Mapping[str, Any]) -> dict[str, Any]:
    """`source` under the names of `target`: TensorFlow's hold the policy's id and a running number."""
    names = [*target, *(f"{name} (extra)" for name in list(source)[len(target) :])]
    return dict(zip(names, source.values(), strict=False))


def mismatches(source: Mapping[str, Any], target: Mapping[str, Any], optional: set[str]) -> list[str]:
    """Why `source` does not fit `target`, one line for each array."""
    unused = [name for name in source if name not in target]
    lines = []
    for name, array in target.items():
        if name not in source:
            if name not in optional:
                lines.append(f"{name} {_shape(array)} is not in the source.{did_you_mean(name, unused)}")
        elif _shape(source[name]) != _shape(array):
            lines.append(f"{name} is {_shape(source[name])} in the source and {_shape(array)} in the model.")
    return lines + [f"{name} {_shape(source[name])} is not in the model." for name in unused]


def _shape(array: Any) -> tuple[int, ...]:
    return tuple(getattr(array, "shape", ()))
