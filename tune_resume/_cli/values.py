"""Parse the value of a `--config` key by the type that the key has now, and refuse what is ambiguous."""

import ast
import contextlib
import json
import math
from typing import NoReturn

import click

UNKNOWN = object()  # the value of a key that the config lacks, or of text that is no literal

_BOOLEANS = {"true": True, "false": False}
_SWITCHES = {"yes": True, "y": True, "on": True, "no": False, "n": False, "off": False}
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d\u2212", "''\"\"-")  # as word processors write them


def parse_value(key: str, text: str, current: object) -> object:
    """Return what `text` means for a key. Quotes always make text, and `None` or `null` makes None."""
    plain = text.translate(_QUOTES)
    literal = _literal(plain)
    word = plain.lower()
    if isinstance(literal, str) or literal is None:
        return literal
    if plain.startswith(("[", "{", "(")) and not (is_text(current) and literal is UNKNOWN):
        return _collection(key, text, literal, current)
    if is_text(current):
        return text
    if word in ("none", "null"):
        if current is UNKNOWN:
            _refuse(key, text, "has no value yet", "None")
        return None

    if isinstance(current, bool):
        choices = _BOOLEANS | _SWITCHES | {"1": True, "0": False}
        if word not in choices:
            _refuse(key, text, f"is {current}", "true or false")
        return choices[word]

    number = parse_number(plain)
    if isinstance(current, int | float):
        if number is None:
            _refuse(key, text, f"is {current}", "a number")
        # A fraction stays a fraction, since a key that is 0 may well take 0.01.
        is_whole = isinstance(number, int) or number.is_integer()
        return int(number) if is_whole and isinstance(current, int) else float(number or 0)  # not -0.0
    if isinstance(current, list | dict):
        return _collection(key, text, literal, current)

    # The key has no type to go by.
    if word in _SWITCHES:
        _refuse(key, text, "has no value yet", "true or false")
    if word in _BOOLEANS:
        return _BOOLEANS[word]
    if number is not None:
        return number
    return text if literal is UNKNOWN else literal


def is_text(current: object) -> bool:
    """Tell whether a key with this value takes text. In RLlib, "auto" stands for a number."""
    return isinstance(current, str) and current != "auto"


def parse_number(text: str) -> float | None:
    """Return the int or the float that the text spells, or None. NaN counts as no number."""
    for kind in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            value = kind(text.translate(_QUOTES))
            if not math.isnan(value):
                return value
    return None


def _collection(key: str, text: str, literal: object, current: object) -> object:
    """Return the literal if it is a list or a dict that fits the key, and refuse it otherwise."""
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
    """Return the value that the text spells in JSON or in Python, or `UNKNOWN`."""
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
