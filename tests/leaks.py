"""Search files for a key, also where it is compressed or encoded."""

import base64
import contextlib
import re
import zlib

from tune_resume._record.compression import decompressed

_ZSTD = b"\x28\xb5\x2f\xfd"


def holders(folder, key):
    """The names of the files under a folder from which the key can be read."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return [str(path.relative_to(folder)) for path in files if _holds(path.read_bytes(), key.encode())]


def _holds(data, key):
    return key in data or any(_holds(inner, key) for inner in _unpacked(data))


def _unpacked(data):
    for frame in re.finditer(re.escape(_ZSTD), data):
        yield decompressed(data[frame.start() :], 1 << 26)
    for text in re.findall(rb"[A-Za-z0-9+/]{24,}=*", data):
        with contextlib.suppress(ValueError, zlib.error):
            yield (decoded := base64.b64decode(text))
            yield zlib.decompress(decoded)
