"""Hide the secrets in the journal's events, which hold them as JSON and in encoded pickles."""

import base64
import zlib
from collections.abc import Callable
from typing import Any

from tune_resume._secrets.references import Secrets

# The other fields name trials and files, which must stay as they are on the storage.
_TEXTS = ("values", "config", "metrics", "text", "first", "again")
_PICKLES = ("pickled_config", "result")
_COMPRESSED_PICKLES = ("exact", "exact_config", "tally")
_NO_PICKLE = "#"


def with_hidden_texts(event: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    """Return an event that was read from JSON, with references for the keys in its texts."""
    hidden = {name: secrets.keys.hide_texts(event[name]) for name in _TEXTS if name in event}
    if "point" in event:
        hidden["point"] = with_hidden_texts(event["point"], secrets)
    return event | hidden


def with_hidden_pickles(event: dict[str, Any], hide: Callable[[bytes], bytes]) -> dict[str, Any]:
    """Return the fields of an event, with each of its pickles passed through `hide`."""
    hidden = dict(event)
    for name in filter(event.get, _PICKLES):
        hidden[name] = base64.b64encode(hide(base64.b64decode(event[name]))).decode()
    for name in filter(event.get, _COMPRESSED_PICKLES):
        hidden[name] = " ".join(_hidden_compressed(part, hide) for part in event[name].split())
    if "point" in event:
        hidden["point"] = with_hidden_pickles(event["point"], hide)
    return hidden


def _hidden_compressed(text: str, hide: Callable[[bytes], bytes]) -> str:
    if text.startswith(_NO_PICKLE):
        return text
    data = zlib.decompress(base64.b64decode(text))
    hidden = hide(data)
    return text if hidden == data else base64.b64encode(zlib.compress(hidden, 1)).decode()
