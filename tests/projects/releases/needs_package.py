"""A trainable of the script's own that imports one package in its body, and another only if it is there."""

import contextlib

from tune_resume import RegistryCallback

from counting import count, tuner
from driver import start


def train(config):
    import boosting  # noqa: F401

    with contextlib.suppress(ImportError):
        import extras  # noqa: F401
    count(config)


start()
tuner(train, {"x": 1}, stop=5, callbacks=[RegistryCallback()]).fit()
