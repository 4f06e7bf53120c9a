"""The whole state of one algorithm: of its own process, its actors and its replay buffers."""

import dataclasses
import functools
import hashlib
import itertools
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from operator import methodcaller
from pathlib import Path

from ray import cloudpickle

from tune_resume._checkpoints.state_files import STATE, Manifest
from tune_resume._common.wording import in_short
from tune_resume._record.folder import Folder
from tune_resume._record.outages import PASSING, patiently
from tune_resume._rllib.hints import Algorithm
from tune_resume._rllib.state import buffer_internals, episode_ids, format_2, owner_internals
from tune_resume._rllib.state.actors import Place, meet, on_actors
from tune_resume._rllib.state.buffers import BufferReader, BufferStore, StoredBuffer, StoredBufferReader
from tune_resume._rllib.state.process import Process, SavedProcess, role_of, spelled
from tune_resume._rllib.state.restoring import Outcome, ProcessRestore, RestoreOptions, revive
from tune_resume._secrets import references
from tune_resume._state import pickling, tensors
from tune_resume._state.chunks import Chunks, ChunkWriter, LostPiece
from tune_resume._state.pieces import Index, PieceReader, PieceWriter

logger = logging.getLogger(__name__)

MAIN: Place = ("algorithm", 0)

_Digest = Callable[[tensors.Tensor], str]


@dataclass
class SavedState:
    """What the state file of a checkpoint holds. It is stored by name."""

    trial: str  # its folder
    token: str  # tells this save from every other
    settings: dict[str, int]  # digests of the config as it was given, and of the code
    processes: dict[Place, SavedProcess] = field(default_factory=dict)
    buffers: dict[str, StoredBuffer | format_2.SavedBuffer] = field(default_factory=dict)
    late_evaluations: int = 0
    secrets: str = ""  # references to those that its pieces may hold, for readers that open no piece
    index: str | None = None  # the piece that says where its chunks are, or "". Format 2 has no chunks.

    @property
    def is_format_2(self) -> bool:
        return self.index is None


class Carrier:
    """Saves and restores what RLlib's checkpoint leaves out. Make it before the algorithm trains or loads."""

    def __init__(
        self, algorithm: Algorithm, settings: dict[str, int], keeps_buffers: bool, will_save: bool = True
    ) -> None:
        self._algorithm = algorithm
        self._settings = settings
        buffers = buffer_internals.buffers_of(algorithm)
        self._buffers = {name: BufferStore(buffer) for name, buffer in buffers.items() if keeps_buffers}
        self.index: Index = {}  # of the trial's last save
        self._source = "learner" if vars(algorithm).get("learner_group") is not None else "runner"
        fixtures: dict[tuple[str, ...], object] = {("buffers", name): one for name, one in buffers.items()}
        self.here = Process(owner_internals.local_owners(algorithm), fixtures, will_save=will_save)
        meet(owner_internals.remote_owners(algorithm))
        if will_save:
            owner_internals.after_restarts(algorithm, meet)
            episode_ids.draw_from_source()

    def save(self, checkpoint: Path, pieces: PieceWriter, trial: str, token: str) -> Manifest:
        """Add the state to a checkpoint that RLlib has written. Returns its manifest."""
        state = SavedState(trial, token, self._settings)
        state.late_evaluations = owner_internals.late_evaluations(self._algorithm)
        try:
            keys, not_carried = self._save_processes(state, pieces.chunks)
            not_carried += self._save_buffers(state, pieces.chunks)
        except BaseException:
            pieces.abandon()
            raise
        state.index = pieces.finish()
        self.index = pieces.index
        large = _large_parts(state)
        if pieces.failure:
            cause = str(pieces.failure) or "The memory is full."
            not_carried.append(f"The checkpoint lacks {in_short(large)}. {cause}")
        secrets = references.current()
        state.secrets = secrets.references_used
        (checkpoint / STATE).write_bytes(secrets.hide(cloudpickle.dumps(state)))
        weights = sorted(key for key in keys if not key.startswith("optimizer "))
        return Manifest(
            not_carried=list(dict.fromkeys(not_carried)),
            weights=hashlib.sha256("".join(weights).encode()).hexdigest() if weights else "",
            pieces=sorted([*pieces.index, state.index]) if state.index else [],
            is_partial=bool(pieces.failure),
            large=large,
        )

    def _save_processes(self, state: SavedState, writer: ChunkWriter) -> tuple[set[str], list[str]]:
        actors = owner_internals.remote_owners(self._algorithm)
        failures = dict.fromkeys(owner_internals.absent_owners(self._algorithm), "it is down")

        def save_actors(places: Collection[Place], source: str | set[str]) -> set[str]:
            send = methodcaller("send", source, writer.stored)
            answers, more = on_actors(actors, dict.fromkeys(places, send))
            failures.update(more)
            state.processes |= {place: sent.add_to(writer) for place, sent in answers.items()}
            return set().union(*(sent.keys for sent in answers.values()))

        first = set[Place]() if self._source in self.here.owners else {(self._source, 0)}
        source = save_actors(first & actors.keys(), self._source) if first else self._source
        state.processes[MAIN], keys = self.here.save(source, writer)
        save_actors([place for place in actors if place not in first], keys)
        not_carried = [line for saved in state.processes.values() for line in saved.not_carried]
        for (role, _), why in failures.items():
            not_carried.append(
                f"The state of a remote {role} cannot be saved ({why}), so a resume builds it anew."
            )
        return keys, not_carried

    def _save_buffers(self, state: SavedState, writer: ChunkWriter) -> Iterator[str]:
        for name, store in self._buffers.items():
            try:
                state.buffers[name] = store.save(writer)
            except PASSING:
                raise
            except Exception as error:
                logger.debug("Cannot save %s.", name, exc_info=True)
                yield f"The {name} cannot be saved ({error!r}), so the checkpoint lacks it."

    def changes(self, state: SavedState) -> frozenset[str]:
        """Return the settings in which this algorithm differs from the saved one."""
        settings = self._settings.items()
        differing = {
            name for name, digest in settings if not format_2.is_same(digest, state.settings.get(name))
        }
        # A setting that came with another release of RLlib is no change of the user's.
        added = differing - state.settings.keys()
        return frozenset(differing - {n for n in added if hasattr(self._algorithm.get_default_config(), n)})

    def reshape(self, state: SavedState, changed: frozenset[str]) -> Outcome:
        """Do what has to come before RLlib loads its checkpoint."""
        actors = owner_internals.remote_owners(self._algorithm)
        saved = {place: found for place in actors if (found := _nearest(state, place))}
        is_old = state.is_format_2
        calls = {place: methodcaller("reshape", saved[place].members, changed, is_old) for place in saved}
        answers, failures = on_actors(actors, calls)
        members = state.processes[MAIN].members | {
            role: one.members[role] for role, one in self._replaced(state).items()
        }
        return Outcome(
            lost=[
                *self.here.reshape(members, changed, is_old),
                *itertools.chain(*answers.values()),
                *_named(failures),
            ]
        )

    def restore(self, state: SavedState, trial: Folder, terms: RestoreOptions) -> Outcome:
        """Bring the state back, after RLlib has loaded its checkpoint. `trial` has saved it."""
        outcome = Outcome()
        actors = owner_internals.remote_owners(self._algorithm)
        stored = _chunks_of(state, trial)
        held = self._held(actors, format_2.tensor_digest if state.is_format_2 else tensors.digest)
        terms = dataclasses.replace(terms, held=held, timestep=owner_internals.steps_sampled(self._algorithm))
        if state.late_evaluations and terms.seed is None:
            owner_internals.repeat_late_evaluations(self._algorithm, state.late_evaluations)
        calls = {}
        for place in actors:
            if saved := _nearest(state, place):
                own = _terms_of_actor(terms, state, place)
                calls[place] = functools.partial(revive, saved, saved.chunks_among(stored), own, place[0])
                if own.seed and not terms.seed:
                    outcome.lost.append(f"the episodes of the {place[0]} {place[1] + 1} (it was not saved)")
        answers, failures = on_actors(actors, calls)
        outcome.lost += _named(failures)
        for other in answers.values():
            outcome.add(other)
        outcome.add(self._restore_buffers(state, trial, stored, terms))
        for other in self._restore_here(state, stored, terms):
            outcome.add(other)
        if not any("evaluator" in saved.members for saved in state.processes.values()):
            owner_internals.teach_evaluators(self._algorithm)
        self.index = stored.intact_index() if terms.is_own else {}
        return outcome

    def _replaced(self, state: SavedState) -> dict[str, SavedProcess]:
        """Return, by role, the saved actors whose place a local owner has taken."""
        actors = owner_internals.remote_owners(self._algorithm)
        gone = (role for role in self.here.owners if (role, 0) not in (MAIN, *actors))
        return {role: state.processes[role, 0] for role in gone if (role, 0) in state.processes}

    def _restore_here(self, state: SavedState, stored: Chunks, terms: RestoreOptions) -> Iterator[Outcome]:
        main, replaced = state.processes[MAIN], self._replaced(state)

        def source_of(root: str) -> SavedProcess:
            role = role_of((root,))
            is_learning = (
                role == self._source and role in main.members and "/module " in root
            )  # the old stack
            return main if is_learning else replaced.get(role, main)

        for role, saved in replaced.items():
            own = dataclasses.replace(terms, seed=f"{terms.seed}/{role}")
            yield ProcessRestore(self.here, saved, stored, own, lambda root: source_of(root) is saved).run()  # noqa: B023
        yield ProcessRestore(self.here, main, stored, terms, lambda root: source_of(root) is main).run()

    def _restore_buffers(
        self, state: SavedState, trial: Folder, stored: Chunks, terms: RestoreOptions
    ) -> Outcome:
        outcome = Outcome()
        for name in self._buffers.keys() & state.buffers.keys():
            saved = state.buffers[name]
            reader: BufferReader
            if isinstance(saved, StoredBuffer):
                reader = StoredBufferReader(saved, stored)
            else:
                reader = format_2.SavedBufferReader(saved, trial)
            try:
                outcome.add(_restore_buffer(name, self._buffers[name], reader))
                if terms.seed:
                    self._buffers[name].reseed(f"{terms.seed}/{name}")
            except PASSING:
                raise
            except Exception as error:
                logger.debug("Cannot load %s.", name, exc_info=True)
                outcome.lost.append(f"the {name} ({error})")
        return outcome

    def _held(self, actors: Mapping[Place, object], digest: _Digest) -> dict[str, tensors.Packed]:
        weights = functools.partial(_weights, self._source, digest)
        if self._source in self.here.owners:
            return weights(self.here)
        answers, _ = on_actors(actors, {(self._source, 0): weights})
        return answers.get((self._source, 0), {})


def read_state(checkpoint: Path) -> SavedState | None:
    """Return the state that a checkpoint carries, or None if it carries none."""
    file = checkpoint / STATE

    def read() -> bytes | None:
        return file.read_bytes() if file in checkpoint.iterdir() else None

    data = patiently(file, read)
    return None if data is None else pickling.loads(references.current().fill(data))


def _large_parts(state: SavedState) -> list[str]:
    """Return the names of what lies in pieces."""
    processes = [one for saved in state.processes.values() for one in saved.with_env_processes()]
    paths = [path[:2] for saved in processes for path, _ in saved.snapshot.large_values()]
    return [f"the {name}" for name in dict.fromkeys([*state.buffers, *map(spelled, paths)])]


def _chunks_of(state: SavedState, trial: Folder) -> PieceReader:
    if state.is_format_2:
        format_2.complete(state, trial)
    try:
        return PieceReader(trial, state.index or "")
    except LostPiece:  # each value that needs it is named
        return PieceReader(trial, "")


def _restore_buffer(name: str, store: BufferStore, reader: BufferReader) -> Outcome:
    try:
        return Outcome() if store.load(reader) else Outcome(anew=[f"the priorities in the {name}"])
    except LostPiece as error:
        if not store.salvage(reader):
            raise
        return Outcome(lost=[f"a part of the {name}, and its priorities ({error})"])


def _terms_of_actor(terms: RestoreOptions, state: SavedState, place: Place) -> RestoreOptions:
    """An actor that was not saved learns from another, but has its own number and its own randomness."""
    terms = dataclasses.replace(terms, owns_process=True)
    if place not in state.processes:
        terms = dataclasses.replace(
            terms, seed=terms.seed or state.token, changed=terms.changed | {"the actor"}
        )
    return dataclasses.replace(terms, seed=terms.seed and f"{terms.seed}/{place}")


def _nearest(state: SavedState, place: Place) -> SavedProcess | None:
    """Return an actor's saved state, or for one that is new, that of another owner with its role."""
    alike = [saved for (role, _), saved in sorted(state.processes.items()) if role == place[0]]
    alike = alike or [saved for saved in [state.processes[MAIN]] if place[0] in saved.members]
    return state.processes.get(place) or (alike[place[1] % len(alike)] if alike else None)


def _weights(role: str, digest: _Digest, process: Process) -> dict[str, tensors.Packed]:
    pairs = process.checkpointed(role, digest=digest)
    return {key: tensors.copy_of(value) for key, value in pairs if not key.startswith("optimizer ")}


def _named(failures: Mapping[Place, str]) -> list[str]:
    return [f"the state of the {role} {number + 1} ({why})" for (role, number), why in failures.items()]
