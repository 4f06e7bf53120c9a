"""Workers get the driver's gymnasium registrations, and unpickle each only when they make that env."""

import functools
import pickle
import re
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import wrapt

from tune_resume._common.containment import contained

_KNOWN_AT_ONCE = ("id", "namespace", "name", "version", "__dict__", "__class__")


def offer(specs: Mapping[str, bytes]) -> None:
    """Register these pickled specs as soon as gymnasium is imported, without unpickling them yet.

    Unpickling one imports the user's module, which may be the very module that is importing gymnasium.
    """
    if specs:
        wrapt.register_post_import_hook(functools.partial(_register, specs), "gymnasium")


def _register(specs: Mapping[str, bytes], gymnasium: ModuleType) -> None:
    with contained("Workers lack the gymnasium envs that the driver registered"):
        spec_class = gymnasium.envs.registration.EnvSpec

        class Unloaded(spec_class):  # type: ignore[misc, valid-type]
            """A spec that turns into the pickled one when more than its name is read."""

            def __getattribute__(self, name: str) -> Any:
                if name not in _KNOWN_AT_ONCE and "_pickle" in self.__dict__:
                    loaded = _load(self.id, self.__dict__.pop("_pickle"), spec_class)
                    self.__dict__ = vars(loaded)
                    self.__class__ = type(loaded)
                return object.__getattribute__(self, name)

        for name, data in specs.items():
            spec = gymnasium.registry[name] = Unloaded(name)
            spec.__dict__["_pickle"] = data
            # The user's module may register it too, and without us that would be the first time.
            warnings.filterwarnings("ignore", f".*Overriding environment {re.escape(name)} already")


def _load(name: str, data: bytes, spec_class: Callable[..., object]) -> Any:
    """Unpickle a spec. If that fails, return a spec that raises the error when its env is made."""
    try:
        return pickle.loads(data)
    except Exception as error:  # only a trial that makes this env has a problem
        text = f"The gymnasium env {name!r}, which the driver registered, cannot be loaded here: {error!r}"
        return spec_class(name, functools.partial(_refuse, text))


def _refuse(text: str, /, **options: object) -> None:
    raise ImportError(text)
