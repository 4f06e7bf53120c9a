"""Replace secrets by references, such as `<tune_resume secret API_KEY>`, and references by secrets."""

import contextlib
import functools
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict
from urllib.parse import quote

from tune_resume._secrets import pickles
from tune_resume._secrets.recognition import LONG, SHORTEST, Secrecy, password_in, secrecy_of

_MARK = "<tune_resume secret "
_REFERENCE = rf"{_MARK}([^ >]+)(?: (\w+))?>"
_REFERENCE_BYTES = re.compile(_REFERENCE.encode())
# Code derives these from a secret. A reference says which one it stands for.
_FORMS: dict[str, Callable[[str], str]] = {
    "": str,
    "quoted": functools.partial(quote, safe="", errors="surrogatepass"),
    "escaped": lambda value: json.dumps(value)[1:-1],
    "password": password_in,
}


class Place(TypedDict, total=False):
    """What the record says of a secret. Its name is that of an environment variable which can supply it."""

    files: list[str]  # the paths that its file may have
    entry: str  # its name in that file
    same_as: list[str]  # the secrets that had the same value
    check: str  # a short digest, if it may be a setting and so must not change
    is_hidden: bool  # whether references stand for it
    is_optional: bool  # the storage's or a tracker's, which Tune's callbacks can do without
    is_late: bool  # found after the launch


@dataclass
class Secrets:
    """An experiment's secrets, with the values that this process has for them."""

    places: dict[str, Place] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)  # those that have been hidden or filled in

    def add(self, name: str, value: str, place: Place) -> None:
        """Add or replace one secret."""
        self.places[name] = place
        self.values[name] = value
        for cached in ("_references", "_pattern", "keys", "keys_of_launch"):
            vars(self).pop(cached, None)

    @functools.cached_property
    def keys(self) -> "Secrets":
        """The secrets that cannot be settings. Only these are hidden in what `status` shows."""
        return self._only(lambda place: not place.get("check"))

    @functools.cached_property
    def keys_of_launch(self) -> "Secrets":
        """The keys that every attempt has known."""
        return self.keys._only(lambda place: not place.get("is_late"))

    @property
    def hidden_values(self) -> dict[str, str]:
        """The values that references stand for, by name."""
        return {name: value for name, value in self.values.items() if self.places[name].get("is_hidden")}

    @property
    def hides_any(self) -> bool:
        return bool(self._references)

    @property
    def references_used(self) -> str:
        """The references of all the secrets that have been used, as one text."""
        return "".join(f"{_MARK}{name}>" for name in sorted(self.used))

    def for_workers(self) -> "Secrets":
        """Return a copy without the keys that only the driver's shell has, which need not reach a cluster."""
        names = (name for name, place in self.places.items() if place.get("files") or place.get("check"))
        wanted = self.values.keys() & {*names, *self.used}
        return Secrets(self.places, {name: self.values[name] for name in wanted})

    def occur_in(self, data: bytes) -> bool:
        """Tell whether some bytes hold a hidden secret, in any spelling."""
        return any(spelling in data for spelling in self._references)

    def hide(self, data: bytes) -> bytes:
        """Return a pickle, or other bytes, with references in place of the secrets."""
        return pickles.rewritten(data, lambda text: self._pattern.sub(self._reference, text), self.occur_in)

    def fill(self, data: bytes) -> bytes:
        """Undo `hide`, with today's values. A reference stays if this process lacks its secret."""
        return pickles.rewritten(data, functools.partial(_REFERENCE_BYTES.sub, self._value), has_references)

    def hide_texts(self, value: Any) -> Any:
        """Return a JSON value with references in place of the secrets in its texts."""
        return _with_texts(value, self.hide) if self.hides_any else value

    def fill_texts(self, value: Any) -> Any:
        """Undo `hide_texts`, with today's values."""
        return _with_texts(value, self.fill) if self.hides_any else value

    def _only(self, is_wanted: Callable[[Place], bool]) -> "Secrets":
        places = {name: place for name, place in self.places.items() if is_wanted(place)}
        values = {name: value for name, value in self.values.items() if name in places}
        return Secrets(places, values, self.used)

    @functools.cached_property
    def _references(self) -> Mapping[bytes, bytes]:
        """The reference for each spelling of a secret. Of several with one value, the first has it."""
        references: dict[bytes, bytes] = {}
        hidden = [name for name, place in self.places.items() if place.get("is_hidden")]
        for form, spell in _FORMS.items():
            for name in hidden:
                spelling = spell(self.values.get(name, ""))
                is_weak = form == "password" and secrecy_of(form, spelling) < Secrecy.KEY
                if len(spelling) >= SHORTEST and not is_weak:
                    label = f"{name} {form}".strip()
                    references.setdefault(_encoded(spelling), _encoded(f"{_MARK}{label}>"))
        return references

    @functools.cached_property
    def _pattern(self) -> re.Pattern[bytes]:
        choices = [_REFERENCE_BYTES.pattern]  # so that nothing is replaced inside one
        for spelling in sorted(self._references, key=len, reverse=True):
            choice = re.escape(spelling)
            if len(spelling) < LONG:
                choice = rb"(?<![A-Za-z0-9])%s(?![A-Za-z0-9])" % choice
            choices.append(choice)
        return re.compile(b"|".join(choices))

    def _reference(self, match: re.Match[bytes]) -> bytes:
        reference = self._references.get(match[0], match[0])
        self.used |= names_in(reference)
        return reference

    def _value(self, match: re.Match[bytes]) -> bytes:
        name = match[1].decode(errors="replace")
        spell = _FORMS.get((match[2] or b"").decode())
        self.used.add(name)
        return _encoded(spell(self.values[name])) if spell and name in self.values else match[0]


def has_references(data: bytes | bytearray) -> bool:
    return _MARK.encode() in data


def names_in(data: bytes) -> set[str]:
    """Return the secrets that some bytes refer to."""
    return {match[1].decode(errors="replace") for match in _REFERENCE_BYTES.finditer(data)}


def is_reference(text: str) -> bool:
    """Tell whether a text is one reference and nothing else."""
    return bool(re.fullmatch(_REFERENCE, text))


def agrees(stored: str, text: str) -> bool:
    """Tell whether `text` equals `stored`, in which each reference may stand for any key."""
    if _MARK not in stored:
        return stored == text
    between = re.split(_REFERENCE, stored)[::3]
    return bool(re.fullmatch("[^']+".join(map(re.escape, between)), text))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # as pickle does


def _with_texts(value: Any, change: Callable[[bytes], bytes]) -> Any:
    if type(value) is str:
        return change(_encoded(value)).decode(errors="surrogatepass")
    if type(value) is dict:
        return {_with_texts(key, change): _with_texts(item, change) for key, item in value.items()}
    if type(value) is list:
        return [_with_texts(item, change) for item in value]
    return value


class _InUse(threading.local):
    """The secrets in use. Threads may each run an experiment, and a run may load from another one."""

    of_worker = Secrets()  # on the class, so that all threads share them

    def __init__(self) -> None:
        self.stack: list[Secrets] = []


_in_use = _InUse()


def current() -> Secrets:
    """Return the secrets of the experiment that this thread works on."""
    return _in_use.stack[-1] if _in_use.stack else _InUse.of_worker


@contextlib.contextmanager
def using(secrets: Secrets) -> Iterator[Secrets]:
    """Make these the current secrets for a block. Blocks need not end in the order in which they began."""
    stack = _in_use.stack
    stack.append(secrets)
    try:
        yield secrets
    finally:
        del stack[max(index for index, entry in enumerate(stack) if entry is secrets)]


def use_in_worker(secrets: Secrets) -> None:
    """Make these the current secrets of all threads, for good. The worker's own variables complete them."""
    own = {name: os.environ[name] for name in secrets.places if name in os.environ}
    _InUse.of_worker = Secrets(secrets.places, own | secrets.values)
