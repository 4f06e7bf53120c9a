"""Tell whether a file, a name or a value looks like a secret.

Every worker imports this module and few call it, so its patterns are compiled on first use.
"""

import enum
import fnmatch
import functools
import os
import re
from pathlib import PurePath
from urllib.parse import unquote

SHORTEST = 6  # anything shorter turns up in data by chance
LONG = 12  # from here on, a match is no chance even in the middle of a word
_PHRASE = 16

_FILES = """
    .env .env.* *.env .envrc .netrc _netrc .pypirc .npmrc .pgpass .my.cnf .htpasswd .s3cfg .boto .dockercfg
    pip.conf pip.ini .condarc uv.toml auth.toml
    *.pem *.key *.p8 *.p12 *.pfx *.jks *.keystore *.ppk *.kdbx *.gpg *.tfvars *.tfstate *.token *.ovpn
    id_rsa* id_dsa* id_ecdsa* id_ed25519* *service[-_]account*.json *kubeconfig* rclone.conf kaggle.json
    .ssh .aws .gnupg .kube
"""
_SECRET_WORD = (
    r"\b(secrets?|passwords?|passwd|passphrase|credentials?|creds|(api|access|private|ssh) ?keys?)\b"
)
# These words are also those of language models and games, so they count only as the last of a name.
_LAST_WORD = r"\b(token|key|pass|pwd|pin|auth)$"
SETTINGS_SUFFIXES = ("", ".txt", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf")
# SQLAlchemy takes more in a password than `urlsplit` does.
_PASSWORD = r"://[^/:@]*:([^@]+)@|[?&]password=([^&]+)"
_WORDS_ONLY = r"[A-Za-z_./]+"
_AMOUNT = r"[-+]?\d{0,10}(\.\d*)?([eE][-+]?\d+)?"


class Secrecy(enum.IntEnum):
    """How sure it is that a value is a secret."""

    NONE = enum.auto()  # replacing it could hit data, and would protect nothing
    PRIVATE = enum.auto()  # it may as well be a setting, so a resume needs the same value
    KEY = enum.auto()  # a resume takes a new value
    CERTAIN = enum.auto()  # a key, for which a file that holds it is left out too


def is_secret_file(name: str) -> bool:
    """Tell whether a file is named like a secret. A Python module never is, as the program needs it."""
    path = PurePath(name)
    suffix = path.suffix.lower()
    if suffix == ".py":
        return False
    if _file_pattern().match(name.lower()) or has_secret_word(name):
        return True
    return suffix in SETTINGS_SUFFIXES and _has_words(path.stem, _LAST_WORD)


def has_secret_word(name: str) -> bool:
    """Tell whether a name has a word that means nothing but a secret."""
    return _has_words(name, _SECRET_WORD)


def is_secret_name(name: str) -> bool:
    """Tell whether a variable or a setting is named like a secret."""
    return has_secret_word(name) or _has_words(name, _LAST_WORD)


def secrecy_of(name: str, value: str) -> Secrecy:
    """Judge a value that is kept out of the record, by itself and by the name that it has."""
    if not can_be_replaced(value):
        return Secrecy.NONE
    is_named = is_secret_name(name)
    is_random = looks_random(value)
    password = password_in(value)
    if (is_named and is_random) or secrecy_of("password", password) >= Secrecy.KEY:
        return Secrecy.CERTAIN
    if password or is_random or (is_named and not re.fullmatch(_WORDS_ONLY, value)):
        return Secrecy.KEY
    if has_secret_word(name) and len(value) >= LONG:
        return Secrecy.KEY
    if len(value) >= _PHRASE or (has_secret_word(name) and value.lower() not in name.lower()):
        return Secrecy.PRIVATE
    return Secrecy.NONE


def can_be_replaced(value: str) -> bool:
    """Tell whether a value is distinct enough from data, and is neither an amount nor a path."""
    is_distinct = len(value) >= SHORTEST and len(set(value)) > 3
    return is_distinct and not re.fullmatch(_AMOUNT, value) and not is_path(value)


def is_path(value: str) -> bool:
    """Tell whether a value names something on this machine, or something to be made in one of its folders."""
    folder = os.path.dirname(value)
    is_below_root = os.path.isabs(value) and folder != os.path.dirname(folder)
    return os.path.exists(value) or (is_below_root and os.path.isdir(folder))


def looks_random(value: str) -> bool:
    """Tell whether a value has a long run in which letters and digits mix, as no word or name does."""
    runs = re.findall(rf"[A-Za-z0-9]{{{LONG},}}", value)
    return any(len(re.findall(r"\d+|\D+", run)) > 3 for run in runs)


def password_in(uri: str) -> str:
    """Return the password in a URI, or "" if it has none."""
    match = re.search(_PASSWORD, uri)
    return unquote(match[1] or match[2]) if match else ""


def _has_words(name: str, pattern: str) -> bool:
    """Search a name in the form of plain words, in which "myApiKey" and "MY_API_KEY" are "my api key"."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)
    words = re.findall(r"[a-z]+", spaced.lower())
    return bool(re.search(pattern, " ".join(words)))


@functools.cache
def _file_pattern() -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, _FILES.split())))
