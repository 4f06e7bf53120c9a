"""An attempt and its secrets: which they are, storing it without them, and finding them again."""

import contextlib
import io
import json
import os
import pickle
import re
import types
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from tune_resume._common.containment import ignored
from tune_resume._environment import variables
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder
from tune_resume._record.source import Reason, Source, is_code
from tune_resume._secrets import finding
from tune_resume._secrets.events import with_hidden_pickles, with_hidden_texts
from tune_resume._secrets.files import files_under
from tune_resume._secrets.finding import Found
from tune_resume._secrets.pickles import is_pickle
from tune_resume._secrets.recognition import (
    LONG,
    SETTINGS_SUFFIXES,
    Secrecy,
    has_secret_word,
    looks_random,
    password_in,
)
from tune_resume._secrets.references import Secrets, names_in

_DIGEST = re.compile(rb"[0-9a-f]{64}")
_WITHHELD = (Reason.SECRET, Reason.KEY, Reason.IGNORED_KEY, Reason.PRIVATE)
_UNWANTED = (Reason.EXCLUDED, Reason.IGNORED)  # some of which are so because of a key
_TRACKERS_VARIABLES = ("WANDB_API_KEY", "MLFLOW_TRACKING_TOKEN")
_KEY_FILE = re.compile(rb"""api_key_file["']?\s*[=:]\s*["']([^"'\n]+)["']""")  # as `setup_wandb` takes it
_MOST_FILES = 200  # for each reason


def secrets_of(
    attempt: Attempt, folder: Folder | None = None, chosen: Mapping[str, str] | None = None
) -> Secrets:
    """Return an attempt's secrets, with the values that this process and the `folder`'s filesystem have.

    The variables that this script sets win, and those that are `chosen` win over them.
    """
    credentials = credentials_of(folder) if folder and attempt.secrets else []
    at_hand = {secret.name: secret.value for secret in credentials}
    at_hand |= os.environ
    winners = variables.chosen()
    winners |= chosen or {}
    return finding.look_up(attempt.secrets, at_hand, winners)


def credentials_of(folder: Folder) -> list[Found]:
    """Return the credentials that a folder's filesystem was given, and that its pickle would hold."""
    pickled = io.BytesIO()
    with ignored():
        _SettingsPickler(pickled).dump(folder.filesystem)
    return list(finding.in_filesystem(pickled.getvalue()))


class _SettingsPickler(pickle.Pickler):
    """Leaves classes out, since a filesystem's own may be one that only cloudpickle can store."""

    def persistent_id(self, value: object) -> int | None:
        return 0 if isinstance(value, type | types.FunctionType) else None


def _in_left_out(left_out: Mapping[Path, str], home: Path | None = None) -> Iterator[Found]:
    """Yield the secrets in files that are not recorded. `home` is the script's folder."""
    for reason in (*_WITHHELD, *_UNWANTED):
        paths = [path for path, why in left_out.items() if why == reason]
        if reason is Reason.SECRET:
            paths = [file for path in paths for file in files_under(path)]
        elif reason in _UNWANTED:
            paths = [path for path in paths if path.suffix in (*SETTINGS_SUFFIXES, ".py", ".sh")]
        for path in paths[:_MOST_FILES]:
            # The second path is for a project that has moved, and whose folder the resume is started in.
            relative = [Path(os.path.relpath(path, home)).as_posix()] if home else []
            yield from finding.in_file(path, reason is Reason.SECRET, relative)


def files_with_keys(files: Collection[Path], left_out: Mapping[Path, str], given: Iterable[str]) -> set[Path]:
    """Return the files in which a key is written: one that is `given`, a variable's or a withheld file's.

    A module that assigns a key to its variable publishes it on purpose, unless the key is a `given` one.
    """
    of_variables = list(finding.in_variables(os.environ))
    withheld = {path: why for path, why in left_out.items() if why in _WITHHELD}
    found = [*of_variables, *_in_left_out(withheld)]
    # Each key has the name of the variable that code may assign it to, or "".
    keys = {secret.value: secret.name for secret in found if secret.secrecy is Secrecy.CERTAIN}
    keys |= dict.fromkeys(filter(looks_random, map(password_in, keys)), "")
    keys |= dict.fromkeys([*given, *(os.environ.get(name, "") for name in _TRACKERS_VARIABLES)], "")
    for_data = {secret.value: "" for secret in of_variables if has_secret_word(secret.name)} | keys

    holders = set()
    key_files = set()
    for file in files:
        known = keys if is_code(file) else for_data
        wanted = [key for key in known if len(key) >= LONG]
        with contextlib.suppress(OSError):  # it is left out as unreadable
            data = file.read_bytes() if wanted or file.suffix == ".py" else b""
            key_files |= {os.path.basename(os.fsdecode(path)) for path in _KEY_FILE.findall(data)}
            held = (key for key in wanted if key.encode(errors="replace") in data)
            if not all(is_code(file) and _is_assigned(key, known[key], data) for key in held):
                holders.add(file)
    return holders | {file for file in files if file.name in key_files}


def _is_assigned(key: str, name: str, code: bytes) -> bool:
    pattern = rf"(environ|getenv).*{re.escape(name)}.*{re.escape(key)}"
    return bool(name and re.search(pattern, code.decode(errors="replace")))


def find_secrets(
    attempt: Attempt, blobs: Blobs, secrets: Secrets, first: Iterable[Found] = (), last: Iterable[Found] = ()
) -> None:
    """Add to `secrets` those in this process's variables and in an attempt's left-out files.

    `first` and `last` are further ones. Of several with one value, the earliest gives the reference its name.
    """
    found = [*first, *finding.in_variables(os.environ, attempt.environment.withheld_variables)]
    for digest in attempt.sources:
        source = Source.read(digest, blobs)
        left_out = {Path(source.origin, name): why for name, why in (source.left_out or {}).items()}
        found += _in_left_out(left_out, Path(source.origin, source.home))
    found += last

    code = variables.SourceText.of(attempt.sources, blobs)
    # Ray's own files show these, as does `status`.
    run = attempt.run
    shown = variables.SourceText([json.dumps([run.space, run.metric, run.stop, attempt.names]).encode()])

    def is_public(secret: Found) -> bool:
        return code.has(secret.value) or (secret.secrecy < Secrecy.KEY and shown.has(secret.value))

    finding.add_found(secrets, found, is_public, is_late=attempt.kind != "launch")


class Hider:
    """Puts references into an attempt, and into its blobs that are unsaved or among `stored`.

    Such a blob gets a new hash, and so do those that name it.
    """

    def __init__(self, blobs: Blobs, secrets: Secrets, stored: Collection[str] = ()) -> None:
        self._blobs = blobs
        self._secrets = secrets
        self._stored = stored
        self._new_digests: dict[str, str] = {}

    @property
    def replaced(self) -> list[str]:
        """The hashes of the blobs that held a secret, and that have a new version."""
        return [digest for digest, new in self._new_digests.items() if new != digest]

    def attempt(self, attempt: Attempt) -> Attempt:
        """Return an attempt with references in its texts and its parts."""
        secrets = self._secrets
        attempt = replace(attempt, secrets=secrets.places)
        if not secrets.hides_any:
            return attempt

        baseline = attempt.baseline
        if baseline in self._blobs.unsaved:
            baseline = self._blobs.add(self.baseline(self._blobs.unsaved.pop(baseline)))
        hide = secrets.keys.hide_texts
        absent = [
            name for name in attempt.environment.absent_variables if not secrets.occur_in(name.encode())
        ]
        return replace(
            attempt,
            run=replace(attempt.run, space=hide(attempt.run.space), stop=hide(attempt.run.stop)),
            environment=replace(attempt.environment, absent_variables=absent),
            requested=replace(attempt.requested, changes=hide(attempt.requested.changes)),
            unrecorded=hide(attempt.unrecorded),
            parts={name: self._new_digest(digest) for name, digest in attempt.parts.items()},
            baseline=baseline,
        )

    def baseline(self, data: bytes) -> bytes:
        """Return a baseline, which is a JSON list of events, with references in it."""
        if not self._secrets.hides_any:
            return data
        events = (with_hidden_pickles(event, self.pickle) for event in json.loads(data))
        return json.dumps([with_hidden_texts(event, self._secrets) for event in events]).encode()

    def pickle(self, data: bytes) -> bytes:
        """Return a pickle with references, and with the new hashes of the blobs that it names."""
        renamed = _DIGEST.sub(lambda match: self._new_digest(match[0].decode()).encode(), data)
        return self._secrets.hide(renamed)

    def _new_digest(self, digest: str) -> str:
        """Hide the secrets in a blob, once, and return the hash that it has then."""
        is_blob = digest in self._blobs.unsaved or digest in self._stored
        if is_blob and digest not in self._new_digests:
            data = self._blobs.get(digest, "a part of the experiment")
            hidden = self.pickle(data) if is_pickle(data) else data
            self._new_digests[digest] = digest
            if hidden != data:
                self._blobs.unsaved.pop(digest, None)
                self._new_digests[digest] = self._blobs.add(hidden)
        return self._new_digests.get(digest, digest)


def secrets_named_in(data: bytes, blobs: Blobs, stored: Collection[str]) -> set[str]:
    """Return the secrets that a pickle refers to, and those of the pickles among the blobs that it names."""
    names = names_in(data)
    for digest in set(map(bytes.decode, _DIGEST.findall(data))).intersection(stored):
        inner = blobs.get(digest, "a part of the experiment")
        if is_pickle(inner):
            names |= secrets_named_in(inner, blobs, stored)
    return names
