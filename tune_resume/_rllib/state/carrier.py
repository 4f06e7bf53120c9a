"""The whole state of one algorithm: of its own process, its actors and its replay buffers."""

import functools
import hashlib
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from operator import methodcaller
from pathlib import Path

from ray import cloudpickle

from tune_resume._checkpoints.state_files import STATE, Manifest
from tune_resume._common.wording import in_short
from tune_resume._record.folder import Folder
from tune_resume._record.outages import PASSING, with_retries
from tune_resume._rllib.hints import Algorithm
from tune_resume._rllib.state import buffer_internals, episode_ids, format_2, owner_internals
from tune_resume._rllib.state.actors import on_actors, take_baselines
from tune_resume._rllib.state.buffers import BufferReader, BufferStore, StoredBuffer, StoredBufferReader
from tune_resume._rllib.state.owner_internals import Actors, ProcessKey, remote_owners
from tune_resume._rllib.state.process import Process, SavedProcess, role_of, spelled
from tune_resume._rllib.state.restoring import Outcome, RestoreOptions, restore_process
from tune_resume._secrets import references
from tune_resume._state import pickling, tensors
from tune_resume._state.chunks import Chunks, ChunkWriter, LostPiece
from tune_resume._state.pieces import Index, PieceReader, PieceWriter

logger = logging.getLogger(__name__)

_MAIN = ("algorithm", 0)  # the key of the algorithm's own process


@dataclass
class SavedState:
    """What the state file of a checkpoint holds. Stored pickles name this class and its fields."""

    trial: str  # the name of its folder
    token: str  # tells this save from every other
    settings: dict[str, int]  # digests of the config as it was given, and of the code
    processes: dict[ProcessKey, SavedProcess] = field(default_factory=dict)
    buffers: dict[str, StoredBuffer | format_2.SavedBuffer] = field(default_factory=dict)
    late_evaluations: int = 0
    secrets: str = ""  # references to the secrets that its pieces may hold, for readers that open no piece
    index: str | None = None  # the piece that says where its chunks are, or "". Format 2 has no chunks.

    @property
    def is_format_2(self) -> bool:
        return self.index is None


class Carrier:
    """Saves and restores what RLlib's checkpoint leaves out. Make it before the algorithm trains or loads.

    Args:
        settings: The digests of the config and of the code.
        keeps_buffers: Whether the replay buffers are saved and restored too.
        will_save: False if the algorithm only loads a checkpoint.
    """

    def __init__(
        self, algorithm: Algorithm, settings: dict[str, int], keeps_buffers: bool, will_save: bool = True
    ) -> None:
        self._algorithm = algorithm
        self._settings = settings
        self.index: Index = {}  # of the trial's last save
        # The role of the owner whose weights RLlib's checkpoint holds.
        self._source = "learner" if owner_internals.has_learners(algorithm) else "runner"

        buffers = buffer_internals.buffers_of(algorithm)
        self._buffers = {name: BufferStore(buffer) for name, buffer in buffers.items() if keeps_buffers}
        self.process = Process(
            owner_internals.local_owners(algorithm),
            fixtures={("buffers", name): buffer for name, buffer in buffers.items()},
            will_save=will_save,
        )
        take_baselines(remote_owners(algorithm))
        if will_save:
            owner_internals.after_restarts(algorithm, take_baselines)
            episode_ids.draw_from_source()

    def save(self, checkpoint: Path, pieces: PieceWriter, trial: str, token: str) -> Manifest:
        """Add the state to a checkpoint that RLlib has written, and return the checkpoint's manifest."""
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

        weights = "".join(sorted(filter(_is_weight, keys)))
        return Manifest(
            not_carried=list(dict.fromkeys(not_carried)),
            weights=hashlib.sha256(weights.encode()).hexdigest() if weights else "",
            pieces=sorted([*pieces.index, state.index]) if state.index else [],
            is_partial=bool(pieces.failure),
            large=large,
        )

    def _save_processes(self, state: SavedState, writer: ChunkWriter) -> tuple[set[str], list[str]]:
        """Return the keys of the tensors in RLlib's checkpoint, and a sentence for each thing not saved."""
        actors = remote_owners(self._algorithm)
        failures = dict.fromkeys(owner_internals.absent_owners(self._algorithm), "it is down")

        def save_actors(chosen: Iterable[ProcessKey], source: str | set[str]) -> set[str]:
            export = methodcaller("export", source, writer.stored)
            answers, new_failures = on_actors(actors, dict.fromkeys(chosen, export))
            failures.update(new_failures)
            keys = set()
            for key, exported in answers.items():
                state.processes[key] = exported.add_to(writer)
                keys |= exported.keys
            return keys

        # The source's process goes first, so that the others do not store the same weights again.
        source: str | set[str] = self._source
        if self._source not in self.process.owners:
            first = (self._source, 0)
            source = save_actors(actors.keys() & {first}, source)
            actors.pop(first, None)
        state.processes[_MAIN], keys = self.process.save(source, writer)
        save_actors(actors, keys)

        not_carried = [line for saved in state.processes.values() for line in saved.not_carried]
        for (role, _), why in failures.items():
            not_carried.append(
                f"The state of a remote {role} cannot be saved ({why}), so a resume builds it anew."
            )
        return keys, not_carried

    def _save_buffers(self, state: SavedState, writer: ChunkWriter) -> list[str]:
        """Return a sentence for each buffer that is not saved."""
        not_carried = []
        for name, store in self._buffers.items():
            try:
                state.buffers[name] = store.save(writer)
            except PASSING:
                raise
            except Exception as error:
                logger.debug("Cannot save %s.", name, exc_info=True)
                not_carried.append(f"The {name} cannot be saved ({error!r}), so the checkpoint lacks it.")
        return not_carried

    def changed_settings(self, state: SavedState) -> set[str]:
        """Return the settings in which this algorithm differs from the saved one."""
        changed = set()
        for name, digest in self._settings.items():
            if format_2.is_same(digest, state.settings.get(name)):
                continue
            # A setting that came with another release of RLlib is no change of the user's.
            if name in state.settings or not hasattr(self._algorithm.get_default_config(), name):
                changed.add(name)
        return changed

    def prepare_restore(self, state: SavedState, changed: set[str]) -> list[str]:
        """Give every process the saved modules, before RLlib loads its checkpoint. Returns what is lost."""
        actors = remote_owners(self._algorithm)
        calls = {}
        for key in actors:
            if saved := _nearest(state, key):
                calls[key] = methodcaller("prepare_restore", saved.members, changed, state.is_format_2)
        answers, failures = on_actors(actors, calls)

        members = dict(state.processes[_MAIN].members)
        for role, saved in self._replaced_actors(state).items():
            members[role] = saved.members[role]
        lost = self.process.prepare_restore(members, changed, state.is_format_2)
        for answer in answers.values():
            lost += answer
        return lost + _describe_failures(failures)

    def restore(self, state: SavedState, trial: Folder, options: RestoreOptions) -> Outcome:
        """Restore the state that `trial` has saved, after RLlib has loaded its checkpoint."""
        actors = remote_owners(self._algorithm)
        stored = chunks_of(state, trial)
        options = replace(
            options,
            weights=self._loaded_weights(actors, state),
            timestep=owner_internals.steps_sampled(self._algorithm),
        )
        if state.late_evaluations and not options.seed:
            owner_internals.repeat_late_evaluations(self._algorithm, state.late_evaluations)

        outcome = _restore_actors(actors, state, stored, options)
        self._restore_buffers(state, trial, stored, options, outcome)
        self._restore_own_process(state, stored, options, outcome)
        if not any("evaluator" in saved.members for saved in state.processes.values()):
            owner_internals.sync_evaluation_connectors(self._algorithm)
        self.index = stored.intact_index() if options.is_own else {}
        return outcome

    def _loaded_weights(self, actors: Actors, state: SavedState) -> dict[str, tensors.Packed]:
        """Return a copy of the weights that RLlib has loaded, by the keys that `state` has for them."""
        digest = format_2.tensor_digest if state.is_format_2 else tensors.digest
        copy_weights = functools.partial(_copy_weights, self._source, digest)
        if self._source in self.process.owners:
            return copy_weights(self.process)
        first = (self._source, 0)
        answers, _ = on_actors(actors, {first: copy_weights})
        return answers.get(first, {})

    def _replaced_actors(self, state: SavedState) -> dict[str, SavedProcess]:
        """Return, by role, the saved actors whose place a local owner has taken."""
        gone = state.processes.keys() - {_MAIN, *remote_owners(self._algorithm)}
        return {role: state.processes[role, 0] for role in self.process.owners if (role, 0) in gone}

    def _restore_own_process(
        self, state: SavedState, stored: Chunks, options: RestoreOptions, outcome: Outcome
    ) -> None:
        main = state.processes[_MAIN]
        replaced = self._replaced_actors(state)

        def origin_of(root: str) -> SavedProcess:
            role = role_of((root,))
            if role == self._source and role in main.members and "/module " in root:
                return main  # on the old stack, the local runner's policies are the ones that learn
            return replaced.get(role, main)

        def restore(saved: SavedProcess, options: RestoreOptions) -> None:
            outcome.add(
                restore_process(self.process, saved, stored, options, lambda root: origin_of(root) is saved)
            )

        for role, saved in replaced.items():
            restore(saved, replace(options, seed=f"{options.seed}/{role}"))
        restore(main, options)

    def _restore_buffers(
        self, state: SavedState, trial: Folder, stored: Chunks, options: RestoreOptions, outcome: Outcome
    ) -> None:
        for name in self._buffers.keys() & state.buffers.keys():
            store = self._buffers[name]
            saved = state.buffers[name]
            reader: BufferReader
            if isinstance(saved, StoredBuffer):
                reader = StoredBufferReader(saved, stored)
            else:
                reader = format_2.SavedBufferReader(saved, trial)

            try:
                _load_buffer(name, store, reader, outcome)
                if options.seed:
                    store.reseed(f"{options.seed}/{name}")
            except PASSING:
                raise
            except Exception as error:
                logger.debug("Cannot load %s.", name, exc_info=True)
                outcome.lost.append(f"the {name} ({error})")


def read_state(checkpoint: Path) -> SavedState | None:
    """Return the state that a checkpoint carries, or None if it carries none."""
    file = checkpoint / STATE
    data = with_retries(file, lambda: file.read_bytes() if file in checkpoint.iterdir() else None)
    return None if data is None else pickling.loads(references.current().fill(data))


def _large_parts(state: SavedState) -> list[str]:
    """Return the names of the buffers and the attributes that are stored in pieces."""
    names = list(state.buffers)
    for saved in state.processes.values():
        names += [spelled(path[:2]) for path, _ in saved.large_values()]
    return [f"the {name}" for name in dict.fromkeys(names)]


def chunks_of(state: SavedState, trial: Folder) -> PieceReader:
    """Return the reader of the large values of a state that `trial` has saved."""
    if state.is_format_2:
        format_2.read_large_values(state, trial)
    try:
        return PieceReader(trial, state.index or "")
    except LostPiece:  # each value that needs the index is then named as lost
        return PieceReader(trial, "")


def _restore_actors(actors: Actors, state: SavedState, stored: Chunks, options: RestoreOptions) -> Outcome:
    outcome = Outcome()
    calls = {}
    for key in actors:
        saved = _nearest(state, key)
        if not saved:
            continue
        own = options
        if key not in state.processes:  # it learns from another actor, but has its own number and randomness
            own = replace(options, seed=options.seed or state.token, changed=options.changed | {"the actor"})
            if not options.seed:
                outcome.lost.append(f"the episodes of the {key[0]} {key[1] + 1} (it was not saved)")
        calls[key] = functools.partial(
            restore_process, saved=saved, stored=saved.chunks_among(stored), options=own.for_process(key)
        )

    answers, failures = on_actors(actors, calls)
    outcome.lost += _describe_failures(failures)
    outcome.add(*answers.values())
    return outcome


def _load_buffer(name: str, store: BufferStore, reader: BufferReader, outcome: Outcome) -> None:
    try:
        if not store.load(reader):
            outcome.anew.append(f"the priorities in the {name}")
    except LostPiece as error:
        if not store.salvage(reader):
            raise
        outcome.lost.append(f"a part of the {name}, and its priorities ({error})")


def _nearest(state: SavedState, key: ProcessKey) -> SavedProcess | None:
    """Return an actor's saved state. An actor that is new gets the state of another owner with its role."""
    if key in state.processes:
        return state.processes[key]
    role, number = key
    if alike := [saved for (other, _), saved in sorted(state.processes.items()) if other == role]:
        return alike[number % len(alike)]
    main = state.processes[_MAIN]
    return main if role in main.members else None


def _is_weight(key: str) -> bool:
    return not key.startswith("optimizer ")


def _copy_weights(
    role: str, digest: Callable[[tensors.Tensor], str], process: Process
) -> dict[str, tensors.Packed]:
    pairs = process.keyed_tensors(role, digest=digest)
    return {key: tensors.copy_of(value) for key, value in pairs if _is_weight(key)}


def _describe_failures(failures: Mapping[ProcessKey, str]) -> list[str]:
    return [f"the state of the {role} {number + 1} ({why})" for (role, number), why in failures.items()]
