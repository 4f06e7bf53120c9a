"""Tune names a placeholder by a hash of its place in `param_space`, and has changed the hash function."""

import contextlib
import hashlib
from collections.abc import Iterator

from ray.tune.impl import placeholder

from tune_resume._ray.patches import patch

ALGORITHMS = ("sha1", "sha256")


@contextlib.contextmanager
def hashed_with(algorithm: str) -> Iterator[None]:
    """Name placeholders with this algorithm for a block, which may last as long as an experiment."""

    def name_of(place: object) -> str:
        return hashlib.new(algorithm, str(place).encode()).hexdigest()[: placeholder.ID_HASH_LENGTH]

    original = placeholder._id_hash
    patch(placeholder, "_id_hash", lambda _: name_of)  # `patched` would hold its lock all that time
    try:
        yield
    finally:
        patch(placeholder, "_id_hash", lambda _: original)
