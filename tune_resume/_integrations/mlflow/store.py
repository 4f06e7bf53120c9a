"""The store that MLflow's tracking URI meant at the launch, wherever the resume is started."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ray.tune import Callback

from tune_resume._common.containment import contained
from tune_resume._integrations.callbacks.tracker_internals import is_mlflow

_SQLITE = re.compile(r"(?P<scheme>sqlite(\+\w+)?:///)(?P<path>[^?]+)(?P<options>.*)")


def stores_of(callbacks: Iterable[Callback]) -> dict[str, str]:
    """Return each URI that depends on this process's folder or environment, with what it means here.

    The key "" stands for a callback that is given none.
    """
    stores = {}
    with contained("A resume from another folder may log to another MLflow store"):
        for callback in filter(is_mlflow, callbacks):
            import mlflow

            store = _absolute(str(callback.tracking_uri or mlflow.get_tracking_uri()))
            if _path_of(store) is None and ("@" in store or "?" in store):
                continue  # it may hold a password
            for given in (str(callback.tracking_uri or ""), _given_to(callback)):
                if given != store:
                    stores[given] = store
    return stores


def point_at_stores(callbacks: Iterable[Callback], stores: Mapping[str, str]) -> None:
    """Give callbacks that are yet to be set up the earlier meaning of their URIs, if this machine has it."""
    for callback in filter(is_mlflow, callbacks):
        if store := stores.get(_given_to(callback)):
            path = _path_of(store)
            if path is None or path.exists():
                callback.tracking_uri = store


def _given_to(callback: Callback) -> str:
    return str(callback.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI", ""))


def _path_of(uri: str) -> Path | None:
    """Return the file or folder of a local store, or None for a server."""
    if database := _SQLITE.fullmatch(uri):
        return Path(database["path"])
    if uri.startswith("file:"):
        return Path(url2pathname(urlsplit(uri).path))
    if "://" in uri or uri == "databricks":
        return None
    return Path(uri)


def _absolute(uri: str) -> str:
    path = _path_of(uri)
    if path is None or path.is_absolute():
        return uri
    if database := _SQLITE.fullmatch(uri):
        return f"{database['scheme']}{path.absolute()}{database['options']}"
    return path.absolute().as_uri()
