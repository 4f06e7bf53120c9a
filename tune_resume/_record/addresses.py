"""Builds the path or URI that opens a folder again, with the store's endpoint and without credentials.

The URI comes from the filesystem's settings, because at a launch Ray keeps nothing else of the user's URI.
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
    """Return the path or URI for `Folder.at`, or None if no URI can stand for the filesystem."""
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
            start = "gcs://anonymous@" if options.get("anonymous") else "gcs://"
            return _uri(start, path, _endpoint(options))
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
    if query:  # AWS itself tells a bucket's region
        query |= {name: options[name] for name in ("region", "tls_ca_file_path") if options.get(name)}
    return _uri("s3://", path, query)


def _fsspec_uri(path: str, filesystem: Any) -> str | None:
    """Return the URI through which pyarrow reaches the same store as s3fs or adlfs."""
    protocols = getattr(filesystem, "protocol", ())
    if "s3a" in protocols:
        settings = getattr(filesystem, "client_kwargs", {})
        endpoint = settings.get("endpoint_url") or getattr(filesystem, "endpoint_url", None)
        return _s3_uri(path, {"endpoint_override": endpoint, "region": settings.get("region_name")})
    if "abfs" in protocols and (client := getattr(filesystem, "service_client", None)):
        account = client.account_name
        url = urlsplit(client.url)
        host = url.netloc.rpartition("@")[2]
        blob = host.removeprefix(account) if host.startswith(f"{account}.") else host
        hosts = {"blob_storage_authority": blob, "dfs_storage_authority": blob.replace(".blob.", ".dfs.")}
        return _azure_uri(path, {"account_name": account, "blob_storage_scheme": url.scheme, **hosts})
    return None


def _azure_uri(path: str, options: Mapping[str, Any]) -> str:
    account = options["account_name"]
    query = {"enable_tls": "false"} if options["blob_storage_scheme"] == "http" else {}
    if options["blob_storage_authority"] == _AZURE:
        return _uri(f"abfs://{account}{_AZURE}/", path, query)
    hosts = {name: options[name] for name in ("blob_storage_authority", "dfs_storage_authority")}
    return _uri(f"abfs://{account}@", path, hosts | query)


def _hdfs_uri(path: str, options: Mapping[str, Any]) -> str:
    host = options.get("host", "default")  # pyarrow puts the scheme into `host`
    if host == "default":
        host = "hdfs://"
    elif port := options.get("port"):
        host += f":{port}"
    return _uri(host, path, {})


def _endpoint(options: Mapping[str, Any]) -> dict[str, str]:
    scheme, _, host = str(options.get("endpoint_override") or "").rpartition("://")
    if not host:
        return {}
    query = {"endpoint_override": re.sub(r".*@", "", host).rstrip("/")}
    if (scheme or options.get("scheme")) == "http":
        query["scheme"] = "http"
    return query


def _uri(start: str, path: str, query: Mapping[str, str]) -> str:
    uri = start + quote(path, safe="/=,:+", errors="surrogateescape")
    return f"{uri}?{urlencode(query, safe=':/', quote_via=quote)}" if query else uri
