"""Where an installed package came from, in a form that holds neither credentials nor local paths."""

import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

# An origin is one of these, a URL, or "" for a package index.
EDITABLE = "editable"
LOCAL = "local"
PRIVATE = "private"
CONDA = "conda"
SYSTEM = "system"

# Narrow on purpose: in a requirements file a space begins an option, and "${" reads a variable.
_URL = re.compile(
    r"(https?://|(git|hg|bzr|svn)\+(https?://|git://|ssh://(git@)?))"
    r"[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?/[\w./+~%@-]+(#subdirectory=[\w./-]+)?",
    re.ASCII,
)


def is_url(origin: object) -> bool:
    """Tell whether an origin is a URL that a requirements file can hold as it is."""
    return isinstance(origin, str) and _URL.fullmatch(origin) is not None


def origin_of(installer: str, direct_url: Mapping[str, Any], folder: str) -> str:
    """Return a package's origin, from its `INSTALLER`, its `direct_url.json` and its place."""
    if installer == "conda":  # its direct_url.json names the folder in which conda-forge built it
        return CONDA
    if not direct_url:
        return SYSTEM if installer in ("debian", "rpm") or "/lib/python3/dist-packages" in folder else ""
    try:
        if direct_url.get("dir_info", {}).get("editable"):
            return EDITABLE
        return _without_secrets(direct_url)
    except (ValueError, KeyError, TypeError, AttributeError):
        return PRIVATE


def _without_secrets(direct_url: Mapping[str, Any]) -> str:
    parts = urllib.parse.urlsplit(direct_url["url"])
    if parts.scheme == "file":
        return LOCAL
    user = "git@" if (parts.scheme, parts.username) == ("ssh", "git") else ""
    url = f"{parts.scheme}://{user}{parts.netloc.rpartition('@')[2]}{parts.path}"
    if vcs := direct_url.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if subdirectory := direct_url.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return url if is_url(url) and not parts.query else PRIVATE  # a signed link is useless without its query
