"""The record's compressed files are ordinary zstd, which the `zstd` command reads too."""

import contextlib

import pyarrow

_CHUNK = 1 << 16


def compressed(data: bytes) -> bytes:
    return bytes(pyarrow.compress(data, "zstd", asbytes=True))


def decompressed(data: bytes | memoryview, limit: int) -> bytes:
    """Return what comes before any damage, and at most about `limit` bytes."""
    chunks: list[bytes] = []
    with (
        contextlib.suppress(OSError),
        pyarrow.CompressedInputStream(pyarrow.BufferReader(data), "zstd") as stream,
    ):
        while len(chunks) * _CHUNK < limit and (chunk := stream.read(_CHUNK)):
            chunks.append(chunk)
    return b"".join(chunks)
