"""Ray's `tuner.pkl` holds a filesystem, and newer releases of pyarrow cannot load older ones' pickles."""

import io
import pickle

from pyarrow import fs
from ray import cloudpickle

_OLD_SPELLING = b"LocalFileSystem._reconstruct"


class _Unpickler(pickle.Unpickler):
    """Builds a local filesystem from the options that an old pyarrow has stored."""

    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("pyarrow._fs", _OLD_SPELLING.decode()):
            return lambda options: fs.LocalFileSystem(**options)
        return super().find_class(module, name)


def for_this_pyarrow(data: bytes) -> bytes:
    """Return a pickle as it is, or written anew if this pyarrow would not load it."""
    if _OLD_SPELLING not in data or hasattr(fs.LocalFileSystem, "_reconstruct"):
        return data
    return bytes(cloudpickle.dumps(_Unpickler(io.BytesIO(data)).load()))
