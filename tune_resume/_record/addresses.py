"""The text that opens a place again: a path or a URI, with the store's endpoint and without credentials.

It is made from the filesystem's settings, because at a launch Ray has kept nothing else of the user's URI.
"""

import posixpath
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from pyarrow.fs import FileSystem, SubTreeFileSystem

from tune_resume._record.listings import fsspec_of

_AZURE = ".blob.core.windows.net"


def address_of(filesystem: FileSystem, path: str) -> str | None:
    """Return what `Folder.at` takes for this place, or None if that needs the filesystem itself."""
    if isinstance(filesystem, SubTreeFileSystem):
        return address_of(filesystem.base_fs, posixpath.join(filesystem.base_path, path.lstrip("/")))
    if (inner := fsspec_of(filesystem)) is not None:
        return _fsspec_uri(path, inner)
    match filesystem.type_name:
        case "local":
            return path
        case "s3":
            return _s3_uri(path, options_of(filesystem))
        case "gcs":
            options = options_of(filesystem)
            return _uri(
                "gcs://anonymous@" if options.get("anonymous") else "gcs://", path, _endpoint(options)
            )
        case "abfs":
            return _azure_uri(path, options_of(filesystem))
        case "hdfs":
            return _hdfs_uri(path, options_of(filesystem))
    return None


def options_of(filesystem: FileSystem) -> dict[str, Any]:
    """Return the arguments that one of pyarrow's stores was made with, as it pickles them."""
    options = filesystem.__reduce__()[1][0]
    return options if isinstance(options, dict) else {}


def _s3_uri(path: str, options: Mapping[str, Any]) -> str:
    query = _endpoint(options)
    own = ("region", "tls_ca_file_path") if query else ()  # AWS itself tells a bucket's region
    return _uri("s3://", path, query | {name: options[name] for name in own if options.get(name)})


def _fsspec_uri(path: str, filesystem: Any) -> str | None:
    """Return the URI through which pyarrow reaches the same store as s3fs or adlfs."""
    protocols = getattr(filesystem, "protocol", ())
    if "s3a" in protocols:
        settings = getattr(filesystem, "client_kwargs", {})
        endpoint = settings.get("endpoint_url") or getattr(filesystem, "endpoint_url", None)
        return _s3_uri(path, {"endpoint_override": endpoint, "region": settings.get("region_name")})
    if "abfs" in protocols and (client := getattr(filesystem, "service_client", None)):
        account, url = client.account_name, urlsplit(client.url)
        host = url.netloc.rpartition("@")[2]
        blob = host.removeprefix(account) if host.startswith(f"{account}.") else host
        hosts = {"blob_storage_authority": blob, "dfs_storage_authority": blob.replace(".blob.", ".dfs.")}
        return _azure_uri(path, {"account_name": account, "blob_storage_scheme": url.scheme, **hosts})
    return None


def _azure_uri(path: str, options: Mapping[str, Any]) -> str:
    account, query = options["account_name"], dict[str, str]()
    if options["blob_storage_scheme"] == "http":
        query["enable_tls"] = "false"
    if options["blob_storage_authority"] == _AZURE:
        return _uri(f"abfs://{account}{_AZURE}/", path, query)
    hosts = {name: options[name] for name in ("blob_storage_authority", "dfs_storage_authority")}
    return _uri(f"abfs://{account}@", path, hosts | query)


def _hdfs_uri(path: str, options: Mapping[str, Any]) -> str:
    host, port = options.get("host", "default"), options.get("port")  # pyarrow puts the scheme into `host`
    return _uri("hdfs://" if host == "default" else host + (f":{port}" if port else ""), path, {})


def _endpoint(options: Mapping[str, Any]) -> dict[str, str]:
    scheme, _, host = str(options.get("endpoint_override") or "").rpartition("://")
    if not host:
        return {}
    is_plain = (scheme or options.get("scheme")) == "http"
    return {"endpoint_override": re.sub(r".*@", "", host).rstrip("/")} | (
        {"scheme": "http"} if is_plain else {}
    )


def _uri(start: str, path: str, query: Mapping[str, str]) -> str:
    uri = start + quote(path, safe="/=,:+", errors="surrogateescape")
    return f"{uri}?{urlencode(query, safe=':/', quote_via=quote)}" if query else uri
