"""The state of one process: of the algorithm's own, of a remote env runner or learner, or of an async env.

The roots of a process's baseline are named "role" for an owner, and "role/part" for each of the owner's
modules, optimizers and envs.
"""

import contextlib
import importlib
import pickle
import sys
import time
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any, NamedTuple

from ray import cloudpickle

from tune_resume._common import generators
from tune_resume._common.containment import ignored
from tune_resume._rllib.state import env_internals, episode_ids, format_2, internals, owner_internals
from tune_resume._rllib.state.env_processes import on_envs
from tune_resume._rllib.state.envs import EnvState, SavedEnv
from tune_resume._rllib.state.episode_replay import is_not_ours
from tune_resume._rllib.state.owner_internals import member_ids, members_of, optimizers_of
from tune_resume._rllib.state.rules import RULES
from tune_resume._rllib.state.wrappers import save_wrappers
from tune_resume._secrets import references
from tune_resume._state import tensors
from tune_resume._state.baseline import VARIABLES, Baseline
from tune_resume._state.chunks import Chunks, ChunkWriter, LostPiece, Stored, digests_in
from tune_resume._state.kinds import Path
from tune_resume._state.snapshot import Snapshot, capture
from tune_resume._state.variables import Variables, variables_of_modules

FIRST_ENV = "runner/env 0"
MODULE_VARIABLES = "/variables of "  # in the name of a root, between a role and a module of the project

Members = dict[str, dict[str, bytes | None]]
"""By role and id, the pickled spec of each module that training added, and None for each that it removed."""


@dataclass
class SavedProcess:
    """What a checkpoint holds of one process. Stored pickles name this class and its fields."""

    snapshot: Snapshot
    generators: dict[str, object]
    episode_ids: tuple[Any, ...]
    clock: float
    members: Members = field(default_factory=dict)
    envs: dict[str, SavedEnv] = field(default_factory=dict)  # by root
    remade: list[str] = field(default_factory=list)  # the roles that have made their envs again
    outputs: dict[str, bytes] = field(default_factory=dict)  # by role, what an old-stack sampler has pending
    obstacles: dict[str, str] = field(default_factory=dict)  # by role, why its episodes cannot go on
    not_carried: list[str] = field(default_factory=list)
    env_processes: dict[str, list["SavedProcess"]] = field(default_factory=dict)  # by role
    imported: list[str] = field(default_factory=list)  # the project's modules that training has imported

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update({"env_processes": {}, "imported": []} | state)  # older checkpoints lack these

    def modules_with_state(self) -> set[str]:
        """Return the project's modules that training has imported or changed."""
        names = set(self.imported)
        for path, node in self.snapshot.nodes.items():
            if MODULE_VARIABLES in path[0] and not all(leaf.is_unchanged for leaf in node.leaves.values()):
                names.add(path[0].partition(MODULE_VARIABLES)[2])
        return names

    def large_values(self) -> Iterator[tuple[Path, Stored]]:
        """Yield the values that are stored in chunks, with those of the envs' own processes."""
        yield from self.snapshot.large_values()
        for processes in self.env_processes.values():
            for saved in processes:
                yield from saved.large_values()

    def chunk_digests(self) -> set[bytes]:
        """Return the digests of the chunks that a restore of this process needs."""
        return {digest for _, stored in self.large_values() for digest in digests_in(stored)}

    def chunks_among(self, stored: Chunks) -> dict[bytes, bytes]:
        """Read the chunks that a restore needs, to send them along. The restore names what lacks a chunk."""
        needed = self.chunk_digests()
        found = {}
        for digest in stored:
            if digest in needed:
                with contextlib.suppress(LostPiece):
                    found[digest] = stored[digest]
        return found


class ExportedProcess(NamedTuple):
    """The state of another process, on its way to the process that stores it."""

    saved: SavedProcess
    keys: set[str]  # of the tensors in RLlib's checkpoint
    new_chunks: dict[bytes, bytes]
    secrets: set[str]  # the names of the secrets that were hidden

    def add_to(self, writer: ChunkWriter) -> SavedProcess:
        """Store the new chunks, and return the state that refers to them."""
        writer.used |= self.saved.chunk_digests() - self.new_chunks.keys()
        for digest, data in self.new_chunks.items():
            writer.add(digest, data)
        references.current().used.update(self.secrets)
        return self.saved


def role_of(path: Path) -> str:
    """Return the role of the owner that a path is under."""
    return path[0].partition("/")[0]


def is_in_flight(path: Path) -> bool:
    """Tell whether a path belongs to the episodes in flight."""
    if path[0] in ("runner", "evaluator"):
        return not internals.IN_FLIGHT.isdisjoint(path[1:2])
    return "agent_connectors" in path and not internals.IN_FLIGHT_IN_CONNECTORS.isdisjoint(path)


def spelled(path: Path) -> str:
    """Return a path as messages name it, such as "runner's env 0.position"."""
    return ".".join(name for name in path if name != VARIABLES).replace("/", "'s ", 1)


class Process:
    """The owners of state in this process, by role, with their baseline.

    Args:
        fixtures: What the owners hold that is carried in another way.
        is_new: Whether the owners have not trained yet. A restarted env runner may be found only later.
        will_save: Whether to record the episodes of envs that need a replay.
    """

    def __init__(
        self,
        owners: Mapping[str, Any],
        fixtures: Mapping[Path, object] | None = None,
        is_new: bool = True,
        will_save: bool = True,
    ) -> None:
        self.owners = owners
        self.baseline = Baseline(RULES, fixtures)
        self.envs: dict[str, EnvState] = {}  # by root
        self.cuts: dict[bytes, bytes] = {}  # of the last save
        self.format_2_digests: dict[Path, int] = {}  # while a checkpoint of format 2 is loaded
        self._will_save = will_save
        self._seen_modules: set[str] = set()
        self._variables: dict[str, Variables] = {}  # of the project's modules, by root
        self._added_roots: set[str] = set()  # those that training has added or replaced

        self.adopt(is_new)
        self._added_roots.clear()
        self._first_members = {role: member_ids(owner) for role, owner in owners.items()}

    def adopt(self, is_new: bool = False) -> None:
        """Take the modules, policies, optimizers, envs and variables that are new into the baseline."""
        members = {}
        optimizers = {}
        envs = {}
        vectors = {}
        for role, owner in self.owners.items():
            vector, singles = env_internals.envs_of(owner)
            for number, env in enumerate(singles):
                envs[f"{role}/env {number}"] = env
            if vector is not None:
                vectors[f"{role}/envs"] = vector
                if not singles and env_internals.async_envs_of(owner) is None:  # it is vectorized in itself
                    envs[f"{role}/envs"] = vector
            for name, member in sorted(members_of(owner).items()):
                members[f"{role}/module {name}"] = member
            for name, optimizer in optimizers_of(owner).items():
                optimizers[f"{role}/optimizer {name}"] = optimizer
        self._find_variables()

        new = self.baseline.adopt(
            {**members, **optimizers, **envs, **vectors, **self.owners, **self._variables}
        )
        self._added_roots.update(new)

        self.envs = {root: env for root, env in self.envs.items() if root in envs}
        for root in new:
            if root in envs:
                can_replay = self._will_save and not root.endswith("/envs")
                self.envs[root] = EnvState(root, envs[root], self.baseline, can_replay, is_new)

        for role, vector in self.async_envs().items():
            if f"{role}/envs" in new:
                with ignored():  # a save names the failure
                    on_envs(vector, role, [lambda _: None] * vector.num_envs)  # each takes its baseline

    def _find_variables(self) -> None:
        names = set(sys.modules) - self._seen_modules
        self._seen_modules |= names
        role = next(iter(self.owners))
        for module, variables in variables_of_modules(names).items():
            self._variables[f"{role}{MODULE_VARIABLES}{module}"] = variables

    def import_modules(self, names: set[str]) -> list[str]:
        """Import the project's modules, so that their variables can be restored. Returns what is lost."""
        lost = []
        missing = sorted(names - self._seen_modules)
        for name in missing:
            try:
                importlib.import_module(name)
            except (Exception, SystemExit) as error:  # it may parse this process's arguments
                lost.append(f"the variables of {name} ({error!r})")
        if missing:
            self.adopt()
        return lost

    def async_envs(self) -> dict[str, Any]:
        """Return, by role, the vector envs whose envs have processes of their own."""
        vectors = {role: env_internals.async_envs_of(owner) for role, owner in self.owners.items()}
        return {role: vector for role, vector in vectors.items() if vector is not None}

    def is_of_env(self, path: Path) -> bool:
        return path[0] in self.envs and self.envs[path[0]].holds(path)

    def keyed_tensors(
        self, role: str, is_source: bool = True, digest: Callable[[Any], str] = tensors.digest
    ) -> Iterator[tuple[str, Any]]:
        """Yield an owner's weights and the states of its optimizers, each with a key made from its content.

        RLlib's checkpoint holds the tensors of one owner, the source. Only those are yielded for that owner.
        """
        owner = self.owners[role]
        for name, member in members_of(owner).items():
            if not is_source or owner_internals.is_checkpointed(owner, name):
                for tensor in owner_internals.weights_of(member):
                    yield f"{name}:{digest(tensor)}", tensor

        if not owner_internals.restores_optimizers(owner):
            return
        for name, optimizer in optimizers_of(owner).items():
            states = getattr(optimizer, "state", {})
            values = []
            for state in states.values():
                values += [value for value in state.values() if hasattr(value, "detach")]
            key = f"optimizer {name}:{''.join(digest(value)[:8] for value in values)}"
            for value in (states, *values):
                yield key, value

    def export(self, source: str | set[str], stored: Container[bytes]) -> ExportedProcess:
        """Do as `save` does, for another process. `stored` has the digests of the chunks in storage."""
        new_chunks: dict[bytes, bytes] = {}
        saved, keys = self.save(source, ChunkWriter(stored, new_chunks.__setitem__, self.cuts))
        return ExportedProcess(saved, keys, new_chunks, references.current().used)

    def save(self, source: str | set[str], writer: ChunkWriter) -> tuple[SavedProcess, set[str]]:
        """Return this process's state, and the keys of the tensors in RLlib's checkpoint.

        Args:
            source: The role of the owner that RLlib saves, or those keys if that owner is in another process.
            writer: Takes the large values.
        """
        states = generators.of_this_process()
        id_state = episode_ids.source.getstate()
        try:
            self.adopt()
            if isinstance(source, str):
                pairs = list(self.keyed_tensors(source))
                keys = {key for key, _ in pairs}
            else:
                pairs = []
                keys = source
            for role in self.owners:
                if role != source:
                    pairs += self.keyed_tensors(role, is_source=False)

            held = {id(value): key for key, value in pairs if key in keys}
            snapshot = capture(self.baseline, writer, wanted=is_not_ours, held=held)
            saved = SavedProcess(snapshot, states, id_state, time.perf_counter())
            for root in self._added_roots & self._variables.keys():
                saved.imported.append(root.partition(MODULE_VARIABLES)[2])
            self._save_envs(saved)
            self._save_env_processes(saved, writer)
            self._save_owners(saved)
        finally:  # a user's __getstate__ or get_state may have drawn numbers
            generators.put_back(states)
        self.cuts = writer.cuts
        return saved, keys

    def _save_envs(self, saved: SavedProcess) -> None:
        losses = saved.snapshot.losses
        for root, env in self.envs.items():
            saved.envs[root], note = env.save({path: why for path, why in losses.items() if env.holds(path)})
            if note:
                saved.not_carried.append(note)
            if root == FIRST_ENV:
                wrappers = save_wrappers(env_internals.layers_of(env.env))
                saved.envs[root] = saved.envs[root]._replace(wrappers=wrappers)

        for path, why in losses.items():
            if self.is_of_env(path):
                continue
            if VARIABLES not in path and (is_in_flight(path) or path[0].endswith("/envs")):
                saved.obstacles[role_of(path)] = f"{path[-1]} cannot be saved ({why})"
            else:
                saved.not_carried.append(
                    f"The {spelled(path)} cannot be saved ({why}), so a resume builds it anew."
                )

    def _save_env_processes(self, saved: SavedProcess, writer: ChunkWriter) -> None:
        export = methodcaller("export", set(), writer.stored)
        for role, vector in self.async_envs().items():
            try:
                answers = on_envs(vector, role, [export] * vector.num_envs)
            except Exception as error:
                saved.obstacles[role] = str(error)
                continue
            saved.env_processes[role] = [exported.add_to(writer) for exported in answers]
            for exported in answers:
                saved.not_carried += exported.saved.not_carried

    def _save_owners(self, saved: SavedProcess) -> None:
        for role, owner in self.owners.items():
            present = member_ids(owner)
            saved.members[role] = {name: None for name in self._first_members[role] if name not in present}
            for name, member in members_of(owner).items():
                try:
                    if f"{role}/module {name}" in self._added_roots:
                        saved.members[role][name] = cloudpickle.dumps(owner_internals.spec_of(member))
                except Exception as error:
                    saved.not_carried.append(f"The added module {name} cannot be built again ({error}).")

            if f"{role}/envs" in self._added_roots:
                saved.remade.append(role)
            try:
                saved.outputs[role] = cloudpickle.dumps(env_internals.pending_outputs(owner))
            except Exception as error:
                saved.obstacles[role] = str(error)

        for why in saved.obstacles.values():
            saved.not_carried.append(
                f"The episodes in flight are not saved, so a resume begins new ones: {why}."
            )

    def prepare_restore(self, members: Members, changed: Collection[str], is_format_2: bool) -> list[str]:
        """Add and remove modules as training did, so that RLlib can load them. Returns what is lost."""
        lost = []
        for role in self.owners.keys() & members.keys():
            owner = self.owners[role]
            for name, data in members[role].items():
                try:
                    spec = pickle.loads(data) if data else None
                    if name in member_ids(owner):
                        owner_internals.remove_member(owner, name)
                    if spec:
                        owner_internals.add_member(owner, name, spec, changed)
                except Exception as error:
                    lost.append(f"the {role}'s module {name} ({error!r})")

        self.adopt()
        self.format_2_digests = format_2.first_digests(self.baseline) if is_format_2 else {}
        return lost
