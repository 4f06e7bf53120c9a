"""A value typed for a config key is read by the type of the value that the key has now."""

import ast
import contextlib
import json
import math
from typing import NoReturn

import click

UNKNOWN = object()  # the value of a key that the config lacks

_BOOLEANS = {"true": True, "false": False}
_SWITCHES = {"yes": True, "y": True, "on": True, "no": False, "n": False, "off": False}
_NOTHING = ("none", "null")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d\u2212", "''\"\"-")  # as word processors write them


def parse_value(key: str, text: str, current: object) -> object:
    """Return what `text` means for a key. Quotes always make text, and `None` or `null` makes None."""
    plain = text.translate(_QUOTES)
    literal, word = _literal(plain), plain.lower()
    if isinstance(literal, str) or literal is None:
        return literal
    if plain.startswith(("[", "{", "(")) and not (is_text(current) and literal is UNKNOWN):
        return _collection(key, text, literal, current)
    if is_text(current):
        return text
    if word in _NOTHING:
        return None if current is not UNKNOWN else _refuse(key, text, "has no value yet", "None")
    if isinstance(current, bool):
        choices = _BOOLEANS | _SWITCHES | {"1": True, "0": False}
        return choices[word] if word in choices else _refuse(key, text, f"is {current}", "true or false")
    if isinstance(current, int | float):
        if (number := parse_number(plain)) is None:
            _refuse(key, text, f"is {current}", "a number")
        # A fraction stays one, as a key that is 0 may well take 0.01.
        is_whole = isinstance(number, int) or number.is_integer()
        return int(number) if is_whole and isinstance(current, int) else float(number or 0)
    if isinstance(current, list | dict):
        return _collection(key, text, literal, current)
    if word in _SWITCHES:
        _refuse(key, text, "has no value yet", "true or false")
    found = (_BOOLEANS.get(word), parse_number(plain), None if literal is UNKNOWN else literal)
    return next((value for value in found if value is not None), text)


def is_text(current: object) -> bool:
    return isinstance(current, str) and current != "auto"  # which stands for a number in RLlib


def parse_number(text: str) -> float | None:
    for kind in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            if not math.isnan(value := kind(text.translate(_QUOTES))):
                return value
    return None


def _collection(key: str, text: str, literal: object, current: object) -> object:
    if not isinstance(literal, list | tuple | dict | set):
        example = '{"size": 64}' if isinstance(current, dict) else "[64, 64]"
        raise click.BadParameter(
            f"{key} got {text!r}, which is not a whole list or dict. Quote it, as in '{key}={example}'."
        )
    is_other_kind = isinstance(literal, dict) != isinstance(current, dict)
    if isinstance(current, bool) or (isinstance(current, list | dict) and is_other_kind):
        _refuse(key, text, f"is a {type(current).__name__}", "one of those")
    return list(literal) if isinstance(current, list) and not text.startswith("(") else literal


def _literal(text: str) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return UNKNOWN


def _refuse(key: str, text: str, state: str, expected: str) -> NoReturn:
    raise click.BadParameter(
        f"{key} {state}, so {text!r} is unclear. Write {expected}, "
        f"or quote it to make it text: '{key}=\"{text}\"'."
    )
