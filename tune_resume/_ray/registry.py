"""Tune's registry, as pickles.

Entries are never unpickled here: in the process that made it, unpickling a class from `__main__`
replaces the methods of the original with copies that no longer share its globals.
"""

import contextlib
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator

import ray
from ray import cloudpickle
from ray.experimental import internal_kv as kv
from ray.tune import registry as tune_registry
from ray.tune.trainable import Trainable, wrap_function

from tune_resume._ray.patches import Function, around, patched

Entries = dict[tuple[str, str], bytes]  # (category, name) -> pickle

CATEGORIES = {
    "env": "env_creator",
    "trainable": "trainable_class",
    "model": "rllib_model",
    "preprocessor": "rllib_preprocessor",
    "action distribution": "rllib_action_dist",
    "input": "rllib_input",
    "connector": "rllib_connector",
}
_OUR_NAMES = {theirs: ours for ours, theirs in CATEGORIES.items()}
_registry = tune_registry._global_registry
ParameterRegistry = tune_registry._ParameterRegistry  # holds the arguments of `with_parameters`


def read() -> Entries:
    """Return what the user registered. Entries wait in a dict until Ray starts, then move to its store."""
    entries = dict(_registry._to_flush)
    if kv._internal_kv_initialized():
        start = f"TuneRegistry:{_registry.prefix}:".encode()
        for key in kv._internal_kv_list(start):
            category, _, name = key[len(start) :].decode().partition("/")
            entries[category, name] = kv._internal_kv_get(key)
    return {
        (_OUR_NAMES[category], name): data
        for (category, name), data in entries.items()
        if category in _OUR_NAMES and data and not _is_rllibs_own(category, name, data)
    }


def _is_rllibs_own(category: str, name: str, data: bytes) -> bool:
    if category != CATEGORIES["trainable"] or "ray.rllib" not in sys.modules:
        return False
    is_by_reference = b"ray.rllib." in data[:80] and b"cloudpickle" not in data
    return name.startswith("contrib/") or (name in rllib_algorithms() and is_by_reference)


def rllib_algorithms() -> list[str]:
    from ray.rllib.algorithms.registry import ALGORITHMS

    return [*ALGORITHMS, "__fake", "__sigmoid_fake_data", "__parameter_tuning"]


def write(entries: Entries) -> None:
    """Register these pickles."""
    follow_current_job()
    hold(entries)
    if kv._internal_kv_initialized():
        _registry.flush_values()


def hold(entries: Entries) -> None:
    """Put pickles where registrations wait while this process has no connection to Ray."""
    _registry._to_flush.update(_under_tunes_categories(entries))


def _under_tunes_categories(entries: Entries) -> Entries:
    return {(CATEGORIES[category], name): data for (category, name), data in entries.items()}


@contextlib.contextmanager
def restored_afterwards() -> Iterator[None]:
    """Undo, after a block, what the block has registered."""
    before = read()
    try:
        yield
    finally:
        if sys.exc_info()[0] is not SystemExit:  # the cluster may be going down with us
            for category, name in read().keys() - before.keys():
                _registry.unregister(CATEGORIES[category], name)
            write(before)


@contextlib.contextmanager
def shutting_down_afterwards() -> Iterator[None]:
    """Shut down the Ray that a block starts, and give the next one what was waiting for Ray to start.

    As it starts, Ray moves the registered names and the arguments of `with_parameters` into its stores.
    """
    arguments = []
    for hook in ray._private.worker._post_init_hooks:
        owner = getattr(hook, "__self__", None)
        if isinstance(owner, ParameterRegistry):
            arguments.append((owner, dict(owner.to_flush), dict(owner.references)))
    waiting = dict(_registry._to_flush)
    prefix = _registry._prefix

    added = {}
    follow_current_job()
    try:
        yield
        # Modules that were imported meanwhile will not register their names again.
        added = {key: data for key, data in read().items() if key[0] != "trainable"}
    finally:
        ray.shutdown()
        write(added)
        _registry._to_flush.update(waiting)
        _registry._prefix = prefix
        for owner, values, references in arguments:
            owner.to_flush = values
            owner.references = references


@contextlib.contextmanager
def classes_left_alone() -> Iterator[None]:
    """Unpickle a class of this process as a new one for a block, and not over the original.

    The original's methods would be replaced by copies that refer to the block's objects in Ray's store.
    """
    module = sys.modules["ray.cloudpickle.cloudpickle"]
    copies: dict[str, object] = {}

    def track(tracker_id: str | None, cls: object) -> object:
        if tracker_id is not None:  # with the same id, a worker takes the copy and the original for one class
            cls = copies.setdefault(tracker_id, cls)
            module._DYNAMIC_CLASS_TRACKER_BY_CLASS[cls] = tracker_id
        return cls

    with patched(module, "_lookup_class_or_track", lambda _: track):
        yield


def protect_from_unpickling(definitions: Iterable[object]) -> None:
    """Keep older pickles of these classes from being loaded over them, which would undo an edit."""
    module = sys.modules["ray.cloudpickle.cloudpickle"]
    for cls in definitions:
        if not isinstance(cls, type):
            continue
        if tracker_id := module._DYNAMIC_CLASS_TRACKER_BY_CLASS.pop(cls, None):
            module._DYNAMIC_CLASS_TRACKER_BY_ID.pop(tracker_id, None)


def follow_current_job() -> None:
    """Keep names where the workers look. Ray caches the id of the first job, also after reconnecting."""
    hooks = ray._private.worker._post_init_hooks
    if _forget_job not in hooks:
        hooks.insert(0, _forget_job)

    is_driver = ray.is_initialized() and ray._private.worker.global_worker.mode == ray.SCRIPT_MODE
    if is_driver and _registry._prefix not in (None, ray.get_runtime_context().get_job_id()):
        carried = read()
        _forget_job()
        write(carried)


def _forget_job() -> None:
    _registry._prefix = None


def registered_by(function: Callable[[], object]) -> Entries:
    """Call `function`, and return what it registered."""
    entries: Entries = {}

    def note(register: Function, category: str, key: str, value: object) -> None:
        register(category, key, value)
        if category in _OUR_NAMES:
            entries[_OUR_NAMES[category], key] = cloudpickle.dumps(value)

    with patched(_registry, "register", around(note)):
        function()
    return entries


@contextlib.contextmanager
def overlaid(entries: Entries) -> Iterator[None]:
    """For a block, lay `entries` and what the block registers over the job's, in this process only."""
    own = _under_tunes_categories(entries)

    def register(category: str, key: str, value: object) -> None:
        own[category, key] = cloudpickle.dumps(value)

    with (
        patched(_registry, "register", lambda _: register),
        patched(_registry, "contains", lambda contains: lambda *key: key in own or contains(*key)),
        patched(
            _registry, "get", lambda get: lambda *key: pickle.loads(own[key]) if key in own else get(*key)
        ),
    ):
        yield


@contextlib.contextmanager
def published(prefix: str, entries: Entries, may_be_down: Callable[[], bool]) -> Iterator[None]:
    """Keep a copy for one experiment's workers, so that the job's other experiments cannot change it."""
    for (category, name), data in entries.items():
        kv._internal_kv_put(tune_registry._make_key(prefix, CATEGORIES[category], name), data, overwrite=True)
    yield
    if kv._internal_kv_initialized() and not may_be_down():
        kv._internal_kv_del(f"TuneRegistry:{prefix}:".encode(), del_by_prefix=True)


def trainable_class(trainable: object) -> Trainable:
    """Return the subclass of `Trainable` that Tune would run."""
    if isinstance(trainable, str):
        return tune_registry.get_trainable_cls(trainable)
    return trainable if isinstance(trainable, type) else wrap_function(trainable)


def is_rllib(trainable: object) -> bool:
    """Tell whether a trainable, or the one with this name, is an RLlib algorithm."""
    if isinstance(trainable, str):
        if ("trainable", trainable) not in read():
            return trainable in rllib_algorithms()
        trainable = trainable_class(trainable)
    return "ray.rllib.algorithms.algorithm" in (base.__module__ for base in getattr(trainable, "__mro__", ()))


def class_of_actor(handle: ray.actor.ActorHandle) -> str:
    return str(handle._ray_actor_creation_function_descriptor.class_name)
