"""Load every pickle that the driver of a resume needs, without a cluster."""

import contextlib
import pickle
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import ray

from tune_resume._common.containment import ignored
from tune_resume._common.wording import listed
from tune_resume._environment.packages import ways_left
from tune_resume._experiment.experiment import Experiment
from tune_resume._pickles import portable
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._pickles.store import PickleStore
from tune_resume._ray import contract, placeholder_names, registry
from tune_resume._ray.tuner import TunerFile
from tune_resume._record.entries import read_snapshot
from tune_resume._record.events import Snapshot
from tune_resume._resume.other_ray import shapes
from tune_resume.errors import IncompatibleRecord


def launch_placeholders(
    experiment: Experiment, store: PickleStore
) -> contextlib.AbstractContextManager[None]:
    """Return a context in which Tune names the objects of `param_space` as the launch's Ray did.

    The recorded configs refer to those objects by name, and releases hash the names differently.
    """
    if _configs_load(experiment, store):
        return contextlib.nullcontext()
    contract.require("other ray")
    for algorithm in placeholder_names.ALGORITHMS:
        with placeholder_names.hashed_with(algorithm):
            if _configs_load(experiment, store):
                return placeholder_names.hashed_with(algorithm)
    return contextlib.nullcontext()  # the fault is another, which is reported where the configs are needed


def verify_pickles(
    experiment: Experiment,
    store: PickleStore,
    supplied: Collection[str],
    registered_anew: Collection[tuple[str, str]],
    recorded: str,
) -> list[str]:
    """Refuse what does not load, and return a note for each state that this Ray would ignore."""
    loader = _Loader()
    with registry.classes_left_alone():
        parts = loader.load_arguments(store, supplied)
        loader.load_registrations(store, registered_anew)
        loader.load_states(experiment, with_callbacks="callbacks" not in supplied)
        if "param_space" in parts:
            with loader.loading("A trial's config") as values:
                values += _load_configs(experiment, store, parts["param_space"])
    refuse_faults(loader.faults, recorded, experiment)
    return list(dict.fromkeys(loader.notes))


def refuse_faults(faults: Iterable[str], recorded: str, experiment: Experiment) -> None:
    """Raise if there is any fault. `recorded` is the version of Ray that wrote the faulty data."""
    if distinct := list(dict.fromkeys(faults)):
        text = f"The experiment does not carry over from Ray {recorded} to Ray {ray.__version__}:"
        others = f"\n{ways_left(experiment.folder)}" if experiment.record.latest.run.rllib else ""
        raise IncompatibleRecord(
            f"{listed(text, distinct)}\n"
            f"Nothing has changed. Resume under that release: pip install 'ray[tune,rllib]=={recorded}'. "
            "If another package is the cause, `tune-resume requirements PATH` lists the recorded versions."
            f"{others}"
        )


class _Loader:
    """Loads pickles, and collects what does not load and what loads but is ignored."""

    def __init__(self) -> None:
        self.faults: list[str] = []
        self.notes: list[str] = []

    @contextlib.contextmanager
    def loading(self, what: str) -> Iterator[list[object]]:
        """Surround the loading of one thing, and inspect the values that the block puts into the list."""
        values: list[object] = []
        try:
            yield values
            objects = shapes.tunes_objects_in(values)
        except Exception as error:
            self.faults.append(f"{what} cannot be loaded: {(error.__cause__ or error)!r}")
            return
        for item in objects:
            kind = type(item).__name__
            if names := ", ".join(f"{kind}.{name}" for name in shapes.lacking(item)):
                self.faults.append(f"{what} lacks {names}, which this Ray expects.")
            if names := ", ".join(shapes.unused(item)):
                self.notes.append(f"This Ray's {kind} has no use for {names}, so what that held is ignored.")

    def load_arguments(self, store: PickleStore, supplied: Collection[str]) -> dict[str, Any]:
        parts = {}
        for name in sorted(store.digests.keys() - {"registry"}):
            with self.loading(f"The recorded {'Tuner' if name == 'tuner' else name}") as values:
                parts[name] = store.get(name, dry=True)
                if name == "tuner":
                    if "callbacks" not in (*store.digests, *supplied):
                        values.append(TunerFile(parts[name]).run_config.callbacks)
                elif name not in supplied:
                    values.append(parts[name])
        return parts

    def load_registrations(self, store: PickleStore, anew: Collection[tuple[str, str]]) -> None:
        entries = {}
        with self.loading("A registration"):
            entries = store.registrations(dry=True)
        for (category, name), data in entries.items():
            if (category, name) not in anew:
                with self.loading(f"The {category} {name!r}") as values:
                    values.append(pickle.loads(data))

    def load_states(self, experiment: Experiment, with_callbacks: bool) -> None:
        newest: list[Snapshot] = [snapshot for _, snapshot in experiment.snapshots[-1:]]
        newest += experiment.searcher_snapshots[-1:]
        if with_callbacks:
            newest += experiment.callback_snapshots[-1:]

        for snapshot in newest:
            members = {}
            with self.loading(f"The snapshot {snapshot.name}"):
                if data := read_snapshot(experiment.record, snapshot):  # any Ray passes a damaged one over
                    members = pickle.loads(data)
            for name, member in members.items():
                if isinstance(member, bytes):
                    with self.loading(f"The saved state of {name!r}") as values:
                        values.append(
                            portable.loads(member, experiment.record.blobs, lambda key: key, dry=True)
                        )


def _load_configs(experiment: Experiment, store: PickleStore, param_space: dict[str, object]) -> list[object]:
    pickler = ConfigPickler.for_space(param_space, store.blobs)
    texts = {trial.points[-1].pickled_config for trial in experiment.in_order()}
    return [pickler.loads(text, dry=True) for text in texts]


def _configs_load(experiment: Experiment, store: PickleStore) -> bool:
    with ignored():
        _load_configs(experiment, store, store.get("param_space", dry=True))
        return True
    return False
