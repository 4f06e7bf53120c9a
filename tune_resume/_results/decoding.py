"""Undoes what JSON has done to a result, as far as that takes neither pickles nor Ray."""

import re
from typing import Any

import numpy

ARRAY = "__ndarray__"
_TENSOR = re.compile(r"tensor\(([-+]?(?:[\d.]+(?:e[-+]?\d+)?|inf))[,)].*")


def decoded(value: object, mend: bool) -> Any:
    """Undo the encoding of arrays. With `mend`, numbers that Tune wrote as text are numbers again."""
    if isinstance(value, dict):
        if ARRAY in value:
            return numpy.array(value[ARRAY], dtype=value["dtype"])
        return {
            key: decoded(item, mend) if mend or type(item) is dict else item for key, item in value.items()
        }
    if not mend:
        return value
    if isinstance(value, list):
        return [decoded(item, mend) for item in value]
    if value == "null":
        return numpy.float32("nan")  # the width for which the encoder writes the same again
    if isinstance(value, str) and (tensor := _TENSOR.fullmatch(value)):
        return float(tensor[1])
    return value
