"""The old stack's connectors, which are in a dict of each process and not in Tune's registry."""

import importlib
import sys

_MODULE = "ray.rllib.connectors.registry"


def custom() -> dict[str, type]:
    """Return the connectors that the user has registered."""
    registered = getattr(sys.modules.get(_MODULE), "ALL_CONNECTORS", {})
    return {name: cls for name, cls in registered.items() if not cls.__module__.startswith("ray.")}


def register(name: str, cls: type) -> None:
    importlib.import_module(_MODULE).ALL_CONNECTORS[name] = cls  # `register_connector` never replaces


def reset_to(classes: dict[str, type]) -> None:
    """Make these the only connectors that the user has registered."""
    for name in custom():
        del sys.modules[_MODULE].ALL_CONNECTORS[name]
    for name, cls in classes.items():
        register(name, cls)
