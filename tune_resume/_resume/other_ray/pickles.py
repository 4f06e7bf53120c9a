"""Load every pickle that the driver of a resume needs, without a cluster."""

import contextlib
import pickle
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from tune_resume._experiment.experiment import Experiment
from tune_resume._pickles import portable
from tune_resume._pickles.store import PickleStore
from tune_resume._ray import registry
from tune_resume._ray.tuner import TunerFile
from tune_resume._record.entries import read_snapshot
from tune_resume._record.events import Snapshot
from tune_resume._resume.other_ray import shapes
from tune_resume._resume.other_ray.placeholders import load_configs
from tune_resume._resume.other_ray.refusal import refuse_over


def verify_pickles(
    experiment: Experiment,
    store: PickleStore,
    supplied: Collection[str],
    registered_anew: Collection[tuple[str, str]],
    recorded: str,
) -> list[str]:
    """Refuse what does not load, and return a note for each state that this Ray would ignore."""
    verdict = _Verdict()
    with registry.classes_left_alone():
        parts = _load_arguments(verdict, store, supplied)
        _load_registrations(verdict, store, registered_anew)
        _load_states(verdict, experiment, with_callbacks="callbacks" not in supplied)
        if "param_space" in parts:
            with verdict.loading("A trial's config") as values:
                values += load_configs(experiment, store, parts["param_space"])
    refuse_over(verdict.faults, recorded)
    return list(dict.fromkeys(verdict.notes))


@dataclass
class _Verdict:
    """What does not load, and what loads but is ignored."""

    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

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


def _load_arguments(verdict: _Verdict, store: PickleStore, supplied: Collection[str]) -> dict[str, Any]:
    parts = {}
    for name in sorted(store.digests.keys() - {"registry"}):
        with verdict.loading(f"The recorded {'Tuner' if name == 'tuner' else name}") as values:
            parts[name] = store.get(name, dry=True)
            if name == "tuner":
                if "callbacks" not in (*store.digests, *supplied):
                    values.append(TunerFile(parts[name]).run_config.callbacks)
            elif name not in supplied:
                values.append(parts[name])
    return parts


def _load_registrations(verdict: _Verdict, store: PickleStore, anew: Collection[tuple[str, str]]) -> None:
    entries = {}
    with verdict.loading("A registration"):
        entries = store.registrations(dry=True)
    for (category, name), data in entries.items():
        with verdict.loading(f"The {category} {name!r}") as values:
            values += [] if (category, name) in anew else [pickle.loads(data)]


def _load_states(verdict: _Verdict, experiment: Experiment, with_callbacks: bool) -> None:
    newest: list[Snapshot] = [snapshot for _, snapshot in experiment.snapshots[-1:]]
    newest += experiment.searcher_snapshots[-1:]
    record = experiment.record
    for snapshot in (*newest, *(experiment.callback_snapshots[-1:] if with_callbacks else ())):
        members: dict[str, object] = {}
        with verdict.loading(f"The snapshot {snapshot.name}"):  # a damaged one is passed over, under any Ray
            members = pickle.loads(data) if (data := read_snapshot(record, snapshot)) else {}
        for name, member in ((name, each) for name, each in members.items() if isinstance(each, bytes)):
            with verdict.loading(f"The saved state of {name!r}") as values:
                values.append(portable.loads(member, record.blobs, lambda key: key, dry=True))
