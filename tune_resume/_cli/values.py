"""Read what was typed for a config key by the type of the value that the key has now."""

from __future__ import annotations

import ast
import contextlib
import json
import math
from typing import Any

import click

UNKNOWN: Any = object()  # the value of a key that the config lacks

_BOOLEANS = {"true": True, "false": False}
_SWITCHES = {"yes": True, "y": True, "on": True, "no": False, "n": False, "off": False}
_NOTHING = ("none", "null")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d\u2212", "''\"\"-")  # as word processors write them


def value_of(key: str, text: str, now: Any) -> Any:
    """Quotes always make text, and `None` or `null` always makes None."""
    plain = text.translate(_QUOTES)
    literal, word = _literal(plain), plain.lower()
    if isinstance(literal, str) or literal is None:
        return literal
    if plain.startswith(("[", "{", "(")) and not (is_text(now) and literal is UNKNOWN):
        return _collection(key, text, literal, now)
    if is_text(now):
        return text
    if word in _NOTHING:
        return None if now is not UNKNOWN else _refuse(key, text, "has no value yet", "None")
    if isinstance(now, bool):
        choices = _BOOLEANS | _SWITCHES | {"1": True, "0": False}
        return choices[word] if word in choices else _refuse(key, text, f"is {now}", "true or false")
    if isinstance(now, int | float):
        return (
            _number_like(now, plain)
            if number(plain) is not None
            else _refuse(key, text, f"is {now}", "a number")
        )
    if isinstance(now, list | dict):
        return _collection(key, text, literal, now)
    if word in _SWITCHES:
        return _refuse(key, text, "has no value yet", "true or false")
    found = (_BOOLEANS.get(word), number(plain), None if literal is UNKNOWN else literal)
    return next((value for value in found if value is not None), text)


def is_text(now: Any) -> bool:
    return isinstance(now, str) and now != "auto"  # which stands for a number in RLlib


def number(text: str) -> float | None:
    for kind in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            if not math.isnan(value := kind(text.translate(_QUOTES))):
                return value
    return None


def _number_like(now: float, text: str) -> float:
    """A fraction stays one: a key that is 0 may well take 0.01."""
    value = number(text) or 0
    if isinstance(now, float):
        return float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _collection(key: str, text: str, literal: Any, now: Any) -> Any:
    if not isinstance(literal, list | tuple | dict | set):
        example = '{"size": 64}' if isinstance(now, dict) else "[64, 64]"
        raise click.BadParameter(
            f"{key} got {text!r}, which is not a whole list or dict. Quote it, as in '{key}={example}'."
        )
    if isinstance(now, bool) or (
        isinstance(now, list | dict) and isinstance(literal, dict) != isinstance(now, dict)
    ):
        return _refuse(key, text, f"is a {type(now).__name__}", "one of those")
    return list(literal) if isinstance(now, list) and not text.startswith("(") else literal


def _literal(text: str) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return UNKNOWN


def _refuse(key: str, text: str, state: str, expected: str) -> Any:
    raise click.BadParameter(
        f"{key} {state}, so {text!r} is unclear. Write {expected}, "
        f"or quote it to make it text: '{key}=\"{text}\"'."
    )
