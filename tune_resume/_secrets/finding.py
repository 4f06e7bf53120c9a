"""Find secrets as they are recorded, and find their values again for a resume."""

import functools
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tune_resume._secrets.files import entries_in, own_name
from tune_resume._secrets.pickles import texts_in
from tune_resume._secrets.recognition import (
    SHORTEST,
    Secrecy,
    can_be_replaced,
    has_secret_word,
    is_secret_name,
    looks_random,
    password_in,
    secrecy_of,
)
from tune_resume._secrets.references import Place, Secrets, has_references

# The options under which pyarrow's and fsspec's filesystems keep credentials.
_CREDENTIALS = frozenset(
    """
    secret_key session_token access_token account_key sas_token client_secret refresh_token private_key
    secret token password passphrase connection_string credential aws_secret_access_key aws_session_token
    """.split()  # noqa: SIM905
)
_WAYS_TO_LOG_IN = ("google_default", "browser")  # which gcsfs takes as its token too
_VERSION_MODULES = ("_version.py", "version.py", "__version__.py", "_version_meson.py")
_MOST_IN_A_FILE = 200  # more are data, and each one costs a search of all that is written


@dataclass(frozen=True)
class Found:
    """A value that is kept out of the record."""

    name: str
    value: str
    secrecy: Secrecy
    place: Place = field(default_factory=Place)


def in_variables(variables: Mapping[str, str], withheld: Collection[str] = ()) -> Iterator[Found]:
    """Yield the `withheld` variables, and the others that hold a key by their name or as a URI's password."""
    for name, value in variables.items():
        secrecy = secrecy_of(name, value)
        is_key = secrecy >= Secrecy.KEY and (is_secret_name(name) or password_in(value))
        if name in withheld or is_key:
            yield Found(name, value, secrecy)


def in_file(file: Path, is_secret: bool, other_paths: Iterable[str] = ()) -> Iterator[Found]:
    """Yield all the values of a file that `is_secret`, and of any other file those named like keys."""
    files = [str(file), *other_paths]
    default_name = "secret" if is_secret else file.stem
    found = []
    for entry, value in entries_in(file).items():
        name = own_name(entry)
        secrecy = secrecy_of(name or default_name, value)
        is_random_constant = secrecy is Secrecy.KEY and file.suffix == ".py" and name.isupper()
        is_named = secrecy > Secrecy.NONE and has_secret_word(name)
        is_key = secrecy is Secrecy.CERTAIN or (secrecy is Secrecy.KEY and is_secret_name(name))
        is_value = is_secret and (secrecy > Secrecy.NONE or name.isupper())  # .env can supply a variable
        if is_value or is_key or is_named or is_random_constant:
            variable = name if re.fullmatch(r"[A-Z][A-Z0-9_]*", name) else _as_variable(file.name, entry)
            found.append(Found(variable, value, secrecy, Place(files=files, entry=entry)))
    yield from sorted(found, key=lambda secret: -secret.secrecy)[:_MOST_IN_A_FILE]


def has_key(module: Path) -> bool:
    """Tell whether a key is written in a module. A version module's commit hash does not count."""
    found = in_file(module, is_secret=False)
    if module.name in _VERSION_MODULES:
        return any(secret.secrecy is Secrecy.CERTAIN for secret in found)
    return any(found) or any(map(looks_random, entries_in(module).values()))


def in_filesystem(pickled: bytes) -> Iterator[Found]:
    """Yield the credentials in the pickle of a filesystem."""
    return _credentials_among(texts_in(pickled))


def in_tuner_file(pickled: bytes) -> Iterator[Found]:
    """Yield the storage's credentials in a pickle of `tuner.pkl`, which has them in its `RunConfig`."""
    texts = itertools.dropwhile(lambda text: text != "storage_path", texts_in(pickled))
    return _credentials_among(itertools.takewhile(lambda text: text != "failure_config", texts))


def in_trackers(keys: Mapping[str, str]) -> Iterator[Found]:
    """Yield the trackers' keys, given with their variables. A tracker needs its URI, but not its key."""
    for key, variable in keys.items():
        if len(key) >= SHORTEST:
            yield Found(variable, key, Secrecy.CERTAIN, Place(is_optional=not password_in(key)))


def _credentials_among(texts: Iterable[str | None]) -> Iterator[Found]:
    for name, text in itertools.pairwise(texts):
        if not name or not text or has_references(text.encode(errors="replace")):
            continue
        if password := password_in(text):
            yield Found("STORAGE_SECRET_KEY", password, Secrecy.CERTAIN, Place(is_optional=True))
        elif name in _CREDENTIALS and text not in _WAYS_TO_LOG_IN and can_be_replaced(text):
            yield Found(_as_variable("storage", name), text, Secrecy.CERTAIN, Place(is_optional=True))


def _as_variable(*words: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", " ".join(words))).upper()


def add_found(
    secrets: Secrets, found: Iterable[Found], is_public: Callable[[Found], bool], is_late: bool
) -> None:
    """Add what was found to an experiment's secrets. A value that `is_public` anyway is not hidden."""
    for secret in found:
        name = _free_name(secrets, secret)
        place = secrets.places.get(name, Place())
        if name != secret.name and not secret.place.get("files"):
            place.setdefault("same_as", [secret.name])  # the variable that can supply it
        if not place.get("is_hidden"):
            place["is_hidden"] = secret.secrecy > Secrecy.NONE and not is_public(secret)
            place["is_late"] = is_late
            is_short_password = secret.secrecy is Secrecy.NONE and has_secret_word(name)
            may_change = secret.secrecy >= Secrecy.KEY or is_short_password
            place["check"] = "" if may_change else _check_of(name, secret.value)
        secrets.add(name, secret.value, place | secret.place)

    # Secrets with one value share a reference, so each can supply the others.
    hidden = secrets.hidden_values
    for name, value in hidden.items():
        place = secrets.places[name]
        same = [other for other in hidden if other != name and hidden[other] == value]
        place["same_as"] = list(dict.fromkeys([*place.get("same_as", ()), *same]))
        place["is_optional"] = any(secrets.places[other].get("is_optional") for other in (name, *same))


def _free_name(secrets: Secrets, found: Found) -> str:
    """Return the name of a value. Two files may each have their own under one name."""
    name = found.name
    number = 1
    while name in secrets.places and secrets.values.get(name) != found.value:
        number += 1
        name = f"{found.name}_{number}"
    return name


@functools.lru_cache(maxsize=1024)
def _check_of(name: str, value: str) -> str:
    """Return a digest that shows a change, and is too short to tell which of many guesses is the value."""
    data = value.encode(errors="surrogatepass")
    return hashlib.pbkdf2_hmac("sha256", data, os.fsencode(name), 10_000, dklen=2).hex()


def look_up(places: Mapping[str, Place], variables: Mapping[str, str], chosen: Mapping[str, str]) -> Secrets:
    """Return recorded secrets with the values that `variables` or their files have for them now.

    A setting is taken only with the value that it had, unless the user has `chosen` another.
    """
    entries = functools.cache(entries_in)

    def candidates(name: str) -> Iterator[str | None]:
        yield variables.get(name)
        place = places.get(name, Place())
        for file in place.get("files", ()):
            yield entries(Path(file)).get(place.get("entry", ""))

    secrets = Secrets({name: place.copy() for name, place in places.items()})
    for name, place in secrets.places.items():
        names = (name, *place.get("same_as", ()))
        if picked := [chosen[variable] for variable in names if variable in chosen]:
            secrets.values[name] = picked[0]
            if place.get("check"):
                place["check"] = _check_of(name, picked[0])
            continue
        for value in itertools.chain.from_iterable(map(candidates, names)):
            if value is not None and (not place.get("check") or place["check"] == _check_of(name, value)):
                secrets.values[name] = value
                break
    return secrets
