"""Registered names are captured as pickles, so that another process can register them again.

Tune's registry is shared by a Ray job. Gymnasium's envs, old-stack connectors and setup functions are *local*
to a process. `_ray.registry` imports Tune, so it is imported only on use, and not by the setup hook.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import functools
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING

from ray import cloudpickle

from tune_resume._common.containment import contained, ignored, obstacle
from tune_resume._common.users_code import attributes_of
from tune_resume._ray import connectors
from tune_resume._worker import envs

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec

Entries = dict[tuple[str, str], bytes]
GYMNASIUM = "gymnasium"
CONNECTOR = "old-stack connector"
SETUP = "setup"
_LOCAL = (GYMNASIUM, CONNECTOR, SETUP)

# A setup function runs once in a process. These have its effects, by its pickle.
_setups_run: dict[bytes, Entries] = {}  # what it registered, which a new Ray job needs again
_returned: dict[bytes, object] = {}  # what it returned, as an actor lives only as long as its handle


@dataclass(frozen=True)
class Registrations:
    """Tune's registrations, which a job shares, and the local ones that each process needs."""

    entries: Entries = field(default_factory=dict)  # (category, name) -> pickle

    @classmethod
    def capture(cls) -> Registrations:
        """Return all that is registered in this process and its job."""
        from tune_resume._ray import registry

        return cls(registry.read() | _local_entries())

    def __or__(self, winner: Registrations) -> Registrations:
        return Registrations(self.entries | winner.entries)

    @property
    def local(self) -> Registrations:
        return Registrations({key: data for key, data in self.entries.items() if key[0] in _LOCAL})

    @property
    def without_envs(self) -> Registrations:
        return Registrations({key: data for key, data in self.entries.items() if key[0] != GYMNASIUM})

    def offer_envs(self) -> None:
        """Register the gymnasium envs once gymnasium is imported, and unpickle each on its first use."""
        envs.offer({name: data for (category, name), data in self.entries.items() if category == GYMNASIUM})

    @property
    def shared(self) -> Entries:
        return {key: data for key, data in self.entries.items() if key[0] not in _LOCAL}

    def names(self) -> dict[str, list[str]]:
        """Return the registered names by category."""
        names: dict[str, list[str]] = {}
        for category, name in sorted(self.entries):
            names.setdefault(category, []).append(name)
        return names

    def returned_by_setups(self) -> list[object]:
        """Return what the setup functions have returned in this process, with lists and tuples opened."""
        values: list[object] = []
        for (category, _), data in self.entries.items():
            value = _returned.get(data) if category == SETUP else None
            values += value if isinstance(value, list | tuple) else [value]
        return values

    def apply(self) -> None:
        """Register everything in this process and its job, for good."""
        if shared := self._apply_local():
            from tune_resume._ray import registry

            registry.write(shared)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Register everything for the block and only in this process, which may serve another experiment."""
        from tune_resume._ray import registry

        with _local_undone_afterwards(), registry.overlaid(self.shared):
            by_setups = self._apply_local()
            with registry.overlaid(by_setups):
                yield

    def _apply_local(self) -> Entries:
        """Register the local entries. Return the shared ones, with those that setup functions made."""
        entries: Entries = {}
        for (category, _), data in self.entries.items():
            if category == SETUP:
                entries |= _run_once(data)
        combined = Registrations(entries | self.entries)
        for (category, name), data in combined.local.entries.items():
            if category != SETUP:
                _register_locally(category, name, data)
        return combined.shared


@contextlib.contextmanager
def undone_afterwards() -> Iterator[None]:
    """Undo what the block registers, so that one experiment's names do not reach the next one."""
    from tune_resume._ray import registry

    with _local_undone_afterwards(), registry.restored_afterwards():
        yield


@contextlib.contextmanager
def _local_undone_afterwards() -> Iterator[None]:
    import gymnasium

    specs = dict(gymnasium.registry)
    classes = connectors.custom()
    try:
        yield
    finally:
        for name in _custom_specs().keys() - specs.keys():
            # An installed plug-in registers only at its first import, so its ids must stay.
            if _module_of(gymnasium.registry[name]) not in sys.modules:
                del gymnasium.registry[name]
        gymnasium.registry.update(specs)
        connectors.reset_to(classes)


def _run_once(data: bytes) -> Entries:
    """Run a pickled setup function unless it has run, and return what it registered."""
    from tune_resume._ray import registry

    if data not in _setups_run:
        function, args = pickle.loads(data)
        before = _local_entries()
        shared = registry.registered_by(lambda: _returned.update({data: function(*args)}))
        _setups_run[data] = shared | dict(_local_entries().items() - before.items())
    return _setups_run[data]


def _register_locally(category: str, name: str, data: bytes) -> None:
    with contained(f"The {category} {name!r} is not registered in every process"):  # other trials must run
        if category == CONNECTOR:
            connectors.register(name, pickle.loads(data))
            return
        import gymnasium

        if name not in gymnasium.registry or _pickled_spec(gymnasium.registry[name]) != data:
            gymnasium.registry[name] = pickle.loads(data)


def _local_entries() -> Entries:
    pickles = {(CONNECTOR, name): _pickled(cls) for name, cls in connectors.custom().items()}
    pickles |= {(GYMNASIUM, name): _pickled_spec(spec) for name, spec in _custom_specs().items()}
    entries = {}
    for (category, name), data in pickles.items():
        if data:
            entries[category, name] = data
        else:
            obstacle(
                f"The {category} registration {name!r} cannot be pickled and is not recorded. "
                "Register it in a function given to ResumeRegistry.add_setup()."
            )
    return entries


def _pickled_spec(spec: EnvSpec) -> bytes | None:
    entry = spec.entry_point
    if issubclass(type(entry), type | FunctionType):
        module = entry.__module__
        name = entry.__name__
        if module != "__main__" and attributes_of(sys.modules.get(module)).get(name) is entry:
            spec = dataclasses.replace(spec, entry_point=f"{module}:{name}")  # imported only where it is used
    return _pickled(spec)


def _pickled(value: object) -> bytes | None:
    with ignored():
        return bytes(cloudpickle.dumps(value))
    return None


def _module_of(spec: EnvSpec) -> str:
    return spec.entry_point.partition(":")[0] if isinstance(spec.entry_point, str) else ""


def _custom_specs() -> dict[str, EnvSpec]:
    specs = attributes_of(sys.modules.get("gymnasium")).get("registry", {})
    return {name: spec for name, spec in specs.items() if not _is_built_in(name, spec)}


def _is_built_in(name: str, spec: EnvSpec) -> bool:
    module = _module_of(spec) or getattr(spec.entry_point, "__module__", None) or ""
    if not module.startswith(("gymnasium.", "shimmy.")):
        return module.startswith("ray.rllib.algorithms.")  # RLlib registers some for its own debugging
    own = _built_in_arguments().get(name)
    if own is None:  # its stubs for envs that have moved, or a user's variant of one of its classes
        return getattr(spec.entry_point, "__name__", "").startswith("_")
    defaults: dict[str, object] = {"max_episode_steps": None, "kwargs": {}}
    return all(getattr(spec, key, value) == value for key, value in (defaults | own).items())


@functools.cache
def _built_in_arguments() -> dict[str, dict[str, object]]:
    """Return the literal arguments of gymnasium's own `register` calls, as nothing marks a built-in spec."""
    calls = {}
    tree = ast.parse(Path(sys.modules["gymnasium.envs"].__file__ or "").read_bytes())
    for call in ast.walk(tree):
        if not isinstance(call, ast.Call):
            continue
        arguments = {}
        by_position = [ast.keyword("id", first) for first in call.args[:1]]
        for keyword in by_position + call.keywords:
            with contextlib.suppress(ValueError):
                arguments[str(keyword.arg)] = ast.literal_eval(keyword.value)
        env_id = arguments.get("id")
        if isinstance(env_id, str):
            calls[env_id] = arguments
    return calls
