"""The whole state of one algorithm: of its own process, its actors and its replay buffers."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import logging
import pickle
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from operator import methodcaller
from pathlib import Path

from ray import cloudpickle

from tune_resume._plan.carried import STATE, Manifest, write_manifest
from tune_resume._record.folder import Folder
from tune_resume._record.outages import PASSING, patiently
from tune_resume._rllib.hints import Algorithm
from tune_resume._rllib.state import buffer_internals, episode_ids, owner_internals, tensors
from tune_resume._rllib.state.actors import Place, on_actors
from tune_resume._rllib.state.buffers import BufferStore, SavedBuffer
from tune_resume._rllib.state.pieces import LostPiece, PieceWriter, read_piece
from tune_resume._rllib.state.process import Process, SavedProcess, role_of
from tune_resume._rllib.state.revival import Outcome, Revival, Terms
from tune_resume._secrets import references

logger = logging.getLogger(__name__)

MAIN: Place = ("algorithm", 0)


@dataclass
class SavedState:
    """What the state file of a checkpoint holds. It is stored by name."""

    trial: str  # its folder
    token: str  # tells this save from every other
    settings: dict[str, int]  # digests of the config as it was given, and of the code
    processes: dict[Place, SavedProcess] = field(default_factory=dict)
    large: dict[str, str] = field(default_factory=dict)  # the pieces of large values, by digest
    buffers: dict[str, SavedBuffer] = field(default_factory=dict)
    late_evaluations: int = 0
    secrets: str = ""  # references to those that its pieces may hold, for readers that open no piece


class Carrier:
    """Saves and restores what RLlib's checkpoint leaves out. Make it before the algorithm trains or loads."""

    def __init__(
        self, algorithm: Algorithm, settings: dict[str, int], keeps_buffers: bool, will_save: bool = True
    ) -> None:
        self._algorithm, self._settings = algorithm, settings
        buffers = buffer_internals.buffers_of(algorithm)
        self._buffers = {name: BufferStore(buffer) for name, buffer in buffers.items() if keeps_buffers}
        self._large: dict[str, str] = {}
        self._source = "learner" if vars(algorithm).get("learner_group") is not None else "runner"
        fixtures: dict[tuple[str, ...], object] = {
            ("buffers", name): buffer for name, buffer in buffers.items()
        }
        self.here = Process(owner_internals.local_owners(algorithm), fixtures, will_save=will_save)
        actors = owner_internals.remote_owners(algorithm)
        on_actors(actors, dict.fromkeys(actors, bool), is_new=True)
        if will_save:
            episode_ids.draw_from_source()

    def save(self, checkpoint: Path, pieces: PieceWriter, trial: str) -> list[str]:
        """Add the state to a checkpoint that RLlib has written. Returns what is not carried, as sentences."""
        state = SavedState(trial, uuid.uuid4().hex, self._settings)
        state.late_evaluations = owner_internals.late_evaluations(self._algorithm)
        try:
            keys, not_carried = self._save_processes(state, pieces)
        except PASSING:
            write_manifest(checkpoint, Manifest(is_partial=True))
            raise
        is_partial = False
        for name, store in self._buffers.items():
            try:
                state.buffers[name] = store.save(pieces)
            except Exception as error:
                logger.debug("Cannot save %s.", name, exc_info=True)
                not_carried.append(f"The {name} cannot be saved ({error!r}), so the checkpoint lacks it.")
                is_partial |= isinstance(error, PASSING)
        weights = sorted(key for key in keys if not key.startswith("optimizer "))
        digest = hashlib.sha256("".join(weights).encode()).hexdigest() if weights else ""
        manifest = Manifest(list(dict.fromkeys(not_carried)), digest, sorted(pieces.used), is_partial)
        secrets = references.current()
        state.secrets = secrets.references_used
        (checkpoint / STATE).write_bytes(secrets.hide(cloudpickle.dumps(state)))
        write_manifest(checkpoint, manifest)
        return manifest.not_carried

    def _save_processes(self, state: SavedState, pieces: PieceWriter) -> tuple[set[str], list[str]]:
        actors, source = owner_internals.remote_owners(self._algorithm), (self._source, 0)
        stored = {digest: name for digest, name in self._large.items() if name in pieces.present}
        keys, failures = set[str](), dict[Place, str]()
        if self._source not in self.here.owners:
            answers, failures = on_actors(actors, {source: methodcaller("save", self._source, set(stored))})
            if answers:
                state.processes[source], keys = answers[source]
            del actors[source]
        state.processes[MAIN], keys = self.here.save(
            self._source if self._source in self.here.owners else keys, stored
        )
        answers, more = on_actors(actors, dict.fromkeys(actors, methodcaller("save", keys, set(stored))))
        state.processes |= {place: saved for place, (saved, _) in answers.items()}
        for saved in state.processes.values():
            for digest, data in saved.snapshot.large.items():
                state.large[digest] = stored.get(digest) or state.large.get(digest) or pieces.add(data)
            saved.snapshot.large = dict.fromkeys(saved.snapshot.large, b"")
        pieces.used.update(state.large.values())
        self._large = state.large
        not_carried = [line for saved in state.processes.values() for line in saved.not_carried]
        for (role, _), why in (failures | more).items():
            not_carried.append(
                f"The state of a remote {role} cannot be saved ({why}), so a resume builds it anew."
            )
        return keys, not_carried

    def changes(self, state: SavedState) -> frozenset[str]:
        """Return the settings in which this algorithm differs from the saved one."""
        differing = {name for name, digest in self._settings.items() if digest != state.settings.get(name)}
        # A setting that came with another release of RLlib is no change of the user's.
        added = differing - state.settings.keys()
        return frozenset(differing - {n for n in added if hasattr(self._algorithm.get_default_config(), n)})

    def reshape(self, state: SavedState, changed: frozenset[str]) -> Outcome:
        """Do what has to come before RLlib loads its checkpoint."""
        actors = owner_internals.remote_owners(self._algorithm)
        saved = {place: found for place in actors if (found := _nearest(state, place))}
        calls = {place: methodcaller("reshape", saved[place].members, changed) for place in saved}
        answers, failures = on_actors(actors, calls)
        members = state.processes[MAIN].members | {
            role: one.members[role] for role, one in self._replaced(state).items()
        }
        return Outcome(
            lost=[
                *self.here.reshape(members, changed),
                *itertools.chain(*answers.values()),
                *_named(failures),
            ]
        )

    def restore(self, state: SavedState, trial: Folder, terms: Terms) -> Outcome:
        """Bring the state back, after RLlib has loaded its checkpoint. `trial` has saved it."""
        outcome, actors = Outcome(), owner_internals.remote_owners(self._algorithm)
        intact = _read_large(state, trial)
        self._large = intact if terms.is_own else {}
        held = self._held(actors)
        terms = dataclasses.replace(terms, held=held, timestep=owner_internals.steps_sampled(self._algorithm))
        if state.late_evaluations and terms.seed is None:
            owner_internals.repeat_late_evaluations(self._algorithm, state.late_evaluations)
        calls = {}
        for place in actors:
            if saved := _nearest(state, place):
                is_twin = terms.seed is None and place not in state.processes
                seed = f"{terms.seed or state.token}/{place}" if terms.seed or is_twin else None
                own = dataclasses.replace(terms, seed=seed, owns_process=True)
                calls[place] = functools.partial(_revive, saved, own, place[0])
                outcome.lost += (
                    [f"the episodes of the {place[0]} {place[1] + 1} (it was not saved)"] if is_twin else []
                )
        answers, failures = on_actors(actors, calls)
        outcomes = [
            *answers.values(),
            self._restore_buffers(state, trial, terms),
            *self._restore_here(state, terms),
        ]
        outcome.lost += [*_named(failures), *(line for other in outcomes for line in other.lost)]
        outcome.anew += [line for other in outcomes for line in other.anew]
        return outcome

    def _replaced(self, state: SavedState) -> dict[str, SavedProcess]:
        """Return, by role, the saved actors whose place a local owner has taken."""
        actors = owner_internals.remote_owners(self._algorithm)
        gone = (role for role in self.here.owners if (role, 0) not in (MAIN, *actors))
        return {role: state.processes[role, 0] for role in gone if (role, 0) in state.processes}

    def _restore_here(self, state: SavedState, terms: Terms) -> Iterator[Outcome]:
        main, replaced = state.processes[MAIN], self._replaced(state)

        def source_of(root: str) -> SavedProcess:
            role = role_of((root,))
            is_learning = (
                role == self._source and role in main.members and "/module " in root
            )  # the old stack
            return main if is_learning else replaced.get(role, main)

        for role, saved in replaced.items():
            own = dataclasses.replace(terms, seed=f"{terms.seed}/{role}")
            yield Revival(self.here, saved, own, lambda root: source_of(root) is saved).run()  # noqa: B023
        yield Revival(self.here, main, terms, lambda root: source_of(root) is main).run()

    def _restore_buffers(self, state: SavedState, trial: Folder, terms: Terms) -> Outcome:
        outcome = Outcome()
        for name in self._buffers.keys() & state.buffers.keys():
            store = self._buffers[name]
            try:
                try:
                    if not store.load(state.buffers[name], trial, terms.is_own):
                        outcome.anew.append(f"the priorities in the {name}")
                except LostPiece as error:
                    store.salvage(state.buffers[name], trial)
                    outcome.lost.append(f"a part of the {name}, and its priorities ({error})")
                if terms.seed:
                    store.reseed(f"{terms.seed}/{name}")
            except PASSING:
                raise
            except Exception as error:
                logger.debug("Cannot load %s.", name, exc_info=True)
                outcome.lost.append(f"the {name} ({error!r})")
        return outcome

    def _held(self, actors: Mapping[Place, object]) -> dict[str, tensors.Packed]:
        if self._source in self.here.owners:
            return _weights(self._source, self.here)
        answers, _ = on_actors(actors, {(self._source, 0): functools.partial(_weights, self._source)})
        return answers.get((self._source, 0), {})


def read_state(checkpoint: Path) -> SavedState | None:
    """Return the state that a checkpoint carries, or None if it carries none."""
    file = checkpoint / STATE

    def read() -> bytes | None:
        return file.read_bytes() if file in checkpoint.iterdir() else None

    data = patiently(file, read)
    return None if data is None else pickle.loads(references.current().fill(data))


def _read_large(state: SavedState, trial: Folder) -> dict[str, str]:
    """Put the large values into the state, and return the pieces of those that are intact, by digest."""
    contents = {}
    for digest, name in state.large.items():
        with contextlib.suppress(LostPiece):  # the attribute that needs it is named
            contents[digest] = read_piece(trial, name)
    for saved in state.processes.values():
        saved.snapshot.large = {digest: contents.get(digest, b"") for digest in saved.snapshot.large}
    return {digest: state.large[digest] for digest in contents}


def _nearest(state: SavedState, place: Place) -> SavedProcess | None:
    """Return an actor's saved state, or for one that is new, that of another owner with its role."""
    alike = [saved for (role, _), saved in sorted(state.processes.items()) if role == place[0]]
    alike = alike or [saved for saved in [state.processes[MAIN]] if place[0] in saved.members]
    return state.processes.get(place) or (alike[place[1] % len(alike)] if alike else None)


def _revive(saved: SavedProcess, terms: Terms, role: str, process: Process) -> Outcome:
    return Revival(process, saved, terms, lambda root: role_of((root,)) == role).run()


def _weights(role: str, process: Process) -> dict[str, tensors.Packed]:
    pairs = process.checkpointed(role)
    return {key: tensors.copy_of(value) for key, value in pairs if not key.startswith("optimizer ")}


def _named(failures: Mapping[Place, str]) -> list[str]:
    return [f"the state of the {role} {number + 1} ({why})" for (role, number), why in failures.items()]
