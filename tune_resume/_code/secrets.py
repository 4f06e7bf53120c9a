"""These functions tell whether a file or an environment variable holds a secret, mostly from its name."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

_FILES = """
    .env .env.* *.env .envrc .netrc _netrc .pypirc .npmrc .pgpass .my.cnf .htpasswd .s3cfg .boto .dockercfg
    *.pem *.key *.p8 *.p12 *.pfx *.jks *.keystore *.ppk *.kdbx *.gpg *.tfvars *.tfstate *.token *.ovpn
    id_rsa* id_dsa* id_ecdsa* id_ed25519* *service[-_]account*.json *kubeconfig* rclone.conf kaggle.json
    .ssh .aws .gnupg .kube
"""
_FILE = re.compile("|".join(map(fnmatch.translate, _FILES.split())))
_ANYWHERE = re.compile(
    r"\b(secrets?|passwords?|passwd|passphrase|credentials?|creds|(api|access|private|ssh) ?keys?)\b"
)
# These words are also those of language models and games, so they count only as the last of a name.
_LAST = re.compile(r"\b(token|key|pass|pwd|pin)$")
_SETTINGS_SUFFIXES = ("", ".txt", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf")
_TRACKER_KEYS = ("WANDB_API_KEY", "MLFLOW_TRACKING_TOKEN")
_SHORTEST_KEY = 12  # anything shorter is a placeholder, which other files may well contain


def is_secret_file(name: str) -> bool:
    """Tell whether a file is named like a secret. A Python module never is, as the program needs it."""
    path = PurePath(name)
    suffix = path.suffix.lower()
    if suffix == ".py":
        return False
    is_named = _FILE.match(name.lower()) or _ANYWHERE.search(_words(name))
    return bool(is_named or (suffix in _SETTINGS_SUFFIXES and _LAST.search(_words(path.stem))))


def is_secret_variable(name: str) -> bool:
    return bool(_ANYWHERE.search(_words(name)) or _LAST.search(_words(name)))


def holding_keys(files: Iterable[Path], given: Iterable[str]) -> Iterator[Path]:
    """Yield the files that have a tracker's key written in them: a `given` one, or the environment's."""
    keys = (*given, *(os.environ.get(name, "") for name in _TRACKER_KEYS))
    wanted = [os.fsencode(key) for key in keys if len(key) >= _SHORTEST_KEY]
    for file in files if wanted else ():
        with contextlib.suppress(OSError):  # it is left out as unreadable
            if any(map(file.read_bytes().__contains__, wanted)):
                yield file


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name).lower()))
