"""This module encodes results for the journal, and decodes them.

A row is JSON, which `status` can read without unpickling. The values that JSON would alter are also pickled
beside it, so that a resume hands Tune exactly what the trial reported.
"""

import base64
import contextlib
import functools
import json
import pickle
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
from ray.tune.logger.json import SafeFallbackEncoder

from tune_resume._common.containment import contained, ignored
from tune_resume._experiment.rows import Row
from tune_resume._pickles import portable
from tune_resume._results.decoding import ARRAY, decoded
from tune_resume._secrets import references

LARGEST_CONFIG_VALUE = 1 << 16  # a larger one comes back from the trial's own config
_KEPT_BY_JSON = frozenset({str, int, float, bool, type(None)})
_KINDS = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool_")
_SCALARS = {getattr(numpy, kind): kind for kind in _KINDS}  # JSON keeps their values, and loses their types
_TYPES = "#"  # begins the part of a text that lists such types

_Leaf = tuple[tuple[str, ...], Any]  # the keys that lead to a value, and the value


class Encoder(SafeFallbackEncoder):  # type: ignore[misc]
    """Encodes as in result.json, but numbers stay numbers, and images stay arrays for TensorBoard."""

    def default(self, value: Any) -> object:
        if isinstance(value, numpy.ndarray) and value.ndim >= 3:
            return {ARRAY: value.tolist(), "dtype": str(value.dtype)}
        if isinstance(value, numpy.floating):
            return float(value)
        if type(value).__module__.startswith("torch") and getattr(value, "ndim", None) == 0:
            return value.item()
        return super().default(value)


def as_json(value: object) -> str:
    return json.dumps(value, cls=Encoder, skipkeys=True)


def exact_metrics(result: dict[str, object]) -> str:
    """Return what JSON would alter in a result, apart from its config, as text for the journal."""
    leaves = list(_altered(result | {"config": None} if "config" in result else result, ()))
    types = tuple((path, _SCALARS[type(value)]) for path, value in leaves if type(value) in _SCALARS)
    failed: list[_Leaf] = []
    pickles = _pickled([leaf for leaf in leaves if type(leaf[1]) not in _SCALARS], None, failed)
    if failed:
        names = ", ".join("/".join(path) for path, _ in failed)
        contained.warn_once(
            "exact", f"These results cannot be pickled, so a resume has them only as text: {names}."
        )
    return f"{_types_as_text(types)} {pickles}".strip()


def exact_config(result: dict[str, object]) -> str:
    """Return what JSON would alter in a result's config, as text for the journal."""
    return _pickled(list(_altered(result.get("config"), ("config",))), LARGEST_CONFIG_VALUE, failed=[])


def reported(row: Row) -> dict[str, Any]:
    """Return the result as the trial reported it. The caller may change the dict."""
    mend = row.exact is None  # as for a row that was read from result.json
    result = dict(_filled(row.values))
    for key, value in row.values.items():
        if mend or type(value) is dict:
            result[key] = decoded(result[key], mend and key != "config")

    pickles = row.exact or ""
    if pickles.startswith(_TYPES):
        types, _, pickles = pickles.partition(" ")
        for (*groups, key), kind in _types_in(types):
            with contextlib.suppress(KeyError, TypeError, ValueError):
                holder = functools.reduce(dict.__getitem__, groups, result)
                holder[key] = kind(holder[key])

    for path, value in (*_leaves_in(pickles), *_config_leaves_in(row.exact_config)):
        if path:
            with contextlib.suppress(KeyError, TypeError):
                functools.reduce(dict.__getitem__, path[:-1], result)[path[-1]] = value
        else:  # the result was pickled whole, since it has a key that is no text
            result = value | {key: result[key] for key in ("config",) if key in result}

    if row.values.get("done") is False and result.get("done"):  # a resume has reopened the trial
        result["done"] = False
    return result


def _filled(values: dict[str, Any]) -> dict[str, Any]:
    """Return a row's values with their secrets put back, if the experiment has hidden any."""
    secrets = references.current()
    has_references = secrets.keys.hides_any and references.has_references(as_json(values).encode())
    return dict(secrets.fill_texts(values)) if has_references else values


def packed(value: object) -> str:
    """Return a compressed pickle as text."""
    return _as_text(portable.dumps_alone(value, None))


def unpacked(text: str) -> Any:
    """Load what `packed` returned."""
    return pickle.loads(references.current().fill(_from_text(text)))


@functools.lru_cache(maxsize=8)  # it is the same from row to row, and so takes no room in a pack
def _types_as_text(types: tuple[tuple[tuple[str, ...], str], ...]) -> str:
    return _TYPES + _as_text(json.dumps(types).encode()) if types else ""


@functools.lru_cache(maxsize=8)
def _types_in(text: str) -> list[tuple[list[str], type]]:
    types = json.loads(_from_text(text.removeprefix(_TYPES)))
    return [(path, getattr(numpy, kind)) for path, kind in types if kind in _KINDS]


def _altered(value: object, path: tuple[str, ...]) -> Iterator[_Leaf]:
    """Yield the values that JSON would alter. Types are compared exactly: `numpy.float64` is a `float`."""
    if type(value) is dict and all(type(key) is str for key in value):
        for key, item in value.items():
            if type(item) not in _KEPT_BY_JSON:
                yield from _altered(item, (*path, key))
    elif not _KEPT_BY_JSON.issuperset(map(type, value if type(value) is list else [value])):
        yield path, value


def _pickled(leaves: list[_Leaf], limit: int | None, failed: list[_Leaf]) -> str:
    """Pickle the leaves as text, together if that works. Those that cannot be pickled go into `failed`."""
    if not leaves:
        return ""
    with ignored():
        return _as_text(portable.dumps_alone(leaves, limit))
    if len(leaves) == 1:
        failed += leaves
        return ""
    texts = [_pickled([leaf], limit, failed) for leaf in leaves]
    return " ".join(filter(None, texts))


def _as_text(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def _from_text(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))


def _leaves_in(text: str) -> list[_Leaf]:
    leaves = []
    for part in text.split():
        with contained(
            "Some earlier results are given to Tune as they are in result.json, not in their own types"
        ):
            leaves += unpacked(part)
    return leaves


_config_leaves_in = functools.lru_cache(maxsize=8)(_leaves_in)  # a trial's rows share theirs


def without_config(metrics: Mapping[str, object]) -> dict[str, object]:
    """Return a result without its config, whether that is nested or flattened."""
    return {key: value for key, value in metrics.items() if str(key).partition("/")[0] != "config"}
