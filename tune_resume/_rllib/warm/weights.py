"""Weights as plain numpy: read from a checkpoint or a file without running its code, and compared."""

import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tune_resume.errors import ResumeError, did_you_mean

Arrays = Mapping[str, object]  # the arrays of one policy, by name

_ARRAY_PARTS = {"ndarray", "dtype", "scalar", "_reconstruct", "_frombuffer"}


def _ignore(*args: object) -> None:
    pass


class _IgnoresItems(type):
    """The metaclass that lets pickle fill `_Skipped` like a dict."""

    __setitem__ = _ignore


class _Skipped(metaclass=_IgnoresItems):
    """A stand-in for any class, function or object, which takes whatever pickle does to it."""

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        return cls

    __setstate__ = append = extend = add = staticmethod(_ignore)


class _DataOnly(pickle.Unpickler):
    """An unpickler that builds only containers and arrays."""

    def find_class(self, module: str, name: str) -> object:
        is_array = module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS
        if is_array or (module, name) == ("collections", "OrderedDict"):
            return super().find_class(module, name)
        return _Skipped


def read_data(file: Path) -> Any:
    """Return the containers and arrays in a pickle.

    A policy's state also holds its config. Importing the classes in there would need the old experiment's
    source, which must not shadow the project that is being launched.
    """
    with file.open("rb") as stream:
        return _DataOnly(stream).load()


def read_state_dict(file: Path) -> Arrays:
    """Return the arrays in a file that `torch.save` wrote of a state dict."""
    import torch

    advice = "Save the weights with torch.save(model.state_dict(), file), or Keras weights as .h5."
    try:
        state = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many types, depending on what the file is
        raise ResumeError(f"{file} cannot be read as a torch state dict. {advice}") from error
    if not (isinstance(state, Mapping) and state and all(map(torch.is_tensor, state.values()))):
        raise ResumeError(f"{file} holds something other than tensors by name. {advice}")

    arrays = {}
    for name, tensor in state.items():
        if tensor.dtype == torch.bfloat16:  # numpy has no such type
            tensor = tensor.float()
        arrays[name] = tensor.detach().numpy()
    return arrays


def is_h5(file: Path) -> bool:
    """Tell whether a file is HDF5, as Keras weights are."""
    with file.open("rb") as stream:
        return stream.read(4) == b"\x89HDF"


def read_h5(file: Path) -> Arrays:
    """Return the arrays of a Keras file, in the order of the model's layers."""
    import h5py

    def names(group: h5py.Group, attribute: str) -> list[str]:
        return [name.decode() if isinstance(name, bytes) else name for name in group.attrs.get(attribute, ())]

    with h5py.File(file, "r") as root:
        layers = root.get("model_weights", root)
        groups = [layers[name] for name in names(layers, "layer_names")]
        return {name: group[name][()] for group in groups for name in names(group, "weight_names")}


def by_name(weights: Iterable[object]) -> Arrays:
    """Return weights as a dict. TensorFlow's eager policies keep theirs in a list."""
    if isinstance(weights, Mapping):
        return dict(weights)
    return {f"weight {index}": array for index, array in enumerate(weights)}


def in_order(source: Arrays, target: Arrays) -> Arrays:
    """Return `source` under the names of `target`, matched by position.

    TensorFlow's names cannot be compared, because they hold a policy's id and a running number.
    """
    names = [*target, *(f"{name} (extra)" for name in list(source)[len(target) :])]
    return dict(zip(names, source.values(), strict=False))


def mismatches(source: Arrays, target: Arrays, optional: set[str]) -> list[str]:
    """Say why `source` does not fit `target`, one line for each array."""
    unused = [name for name in source if name not in target]
    lines = []
    for name, array in target.items():
        if name not in source:
            if name not in optional:
                lines.append(f"{name} {_shape(array)} is not in the source.{did_you_mean(name, unused)}")
        elif _shape(source[name]) != _shape(array):
            lines.append(f"{name} is {_shape(source[name])} in the source and {_shape(array)} in the model.")
    return lines + [f"{name} {_shape(source[name])} is not in the model." for name in unused]


def _shape(array: object) -> tuple[int, ...]:
    return tuple(getattr(array, "shape", ()))
