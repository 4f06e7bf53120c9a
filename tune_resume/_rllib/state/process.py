"""The state of one process: of the algorithm's own, or of one remote env runner or learner."""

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
from tune_resume._rllib.state.envs import EnvState, SavedEnv, is_not_ours
from tune_resume._rllib.state.rules import RULES
from tune_resume._secrets import references
from tune_resume._state import chunks, tensors
from tune_resume._state.baseline import VARIABLES, Baseline
from tune_resume._state.kinds import Path
from tune_resume._state.snapshot import Snapshot, capture
from tune_resume._state.variables import Variables, variables_of_modules

MODULE_VARIABLES = "/variables of "  # in the name of a root, between a role and a module of the project


@dataclass
class SavedProcess:
    """What a checkpoint holds of one process. It is stored by name."""

    snapshot: Snapshot
    generators: dict[str, object]
    episode_ids: tuple[Any, ...]
    clock: float
    # By role and id, the spec of each module that training added, and None for each that it removed.
    members: dict[str, dict[str, bytes | None]] = field(default_factory=dict)
    envs: dict[str, SavedEnv] = field(default_factory=dict)  # by root
    remade: list[str] = field(default_factory=list)  # the roles that have made their envs again
    outputs: dict[str, bytes] = field(default_factory=dict)  # by role, what an old-stack sampler has pending
    obstacles: dict[str, str] = field(default_factory=dict)  # by role, why its episodes cannot go on
    not_carried: list[str] = field(default_factory=list)
    env_processes: dict[str, list["SavedProcess"]] = field(default_factory=dict)  # by role
    imported: list[str] = field(default_factory=list)  # the project's modules that training has imported

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update({"env_processes": {}, "imported": []} | state)

    def with_env_processes(self) -> list["SavedProcess"]:
        return [self, *(one for saved in self.env_processes.values() for one in saved)]

    def modules_with_state(self) -> set[str]:
        """Return the project's modules that training has imported or changed."""
        names = set(self.imported)
        for path, node in self.snapshot.nodes.items():
            if MODULE_VARIABLES in path[0] and not all(leaf.is_unchanged for leaf in node.leaves.values()):
                names.add(path[0].partition(MODULE_VARIABLES)[2])
        return names

    def digests(self) -> set[bytes]:
        """Return those of the chunks that it needs."""
        contents = (stored for one in self.with_env_processes() for _, stored in one.snapshot.large_values())
        return {digest for stored in contents for digest in chunks.digests_in(stored)}

    def chunks_among(self, stored: chunks.Chunks) -> dict[bytes, bytes]:
        """Return the chunks that it needs, to send along. The attribute that lacks one is named."""
        found = {}
        for digest in filter(self.digests().__contains__, stored):
            with contextlib.suppress(chunks.LostPiece):
                found[digest] = stored[digest]
        return found


class Sent(NamedTuple):
    """The state of another process, on its way to the one that stores it."""

    saved: SavedProcess
    keys: set[str]  # of what RLlib's checkpoint holds
    new_chunks: dict[bytes, bytes]
    secrets: set[str]  # the names of those that it has hidden

    def add_to(self, writer: chunks.ChunkWriter) -> SavedProcess:
        writer.used |= self.saved.digests() - self.new_chunks.keys()
        for digest, data in self.new_chunks.items():
            writer.add(digest, data)
        references.current().used.update(self.secrets)
        return self.saved


def role_of(path: Path) -> str:
    """Return the role of the owner that a path is under. Its roots are named "role" and "role/part"."""
    return path[0].partition("/")[0]


def is_of_moment(path: Path) -> bool:
    if path[0] in ("runner", "evaluator"):
        return not internals.MOMENT.isdisjoint(path[1:2])
    return "agent_connectors" in path and not internals.MOMENT_OF_CONNECTORS.isdisjoint(path)


def spelled(path: Path) -> str:
    return ".".join(name for name in path if name != VARIABLES).replace("/", "'s ", 1)


class Process:
    """The owners of state in this process, by role, with their baseline.

    Args:
        fixtures: What the owners hold that is carried in another way.
        is_new: Whether the owners have not yet trained. A restarted env runner is met only later.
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
        self.cuts: dict[bytes, bytes] = {}  # of the last save
        self.old_digests: dict[Path, int] = {}  # while a checkpoint of format 2 is loaded
        self._will_save = will_save
        self._seen_modules: set[str] = set()
        self._variables: dict[str, Variables] = {}  # of the project's modules, by root
        self.envs: dict[str, EnvState] = {}
        self._later: set[str] = set()  # the roots that training has added or replaced
        self.adopt(is_new)
        self._later.clear()
        self._first_members = {role: owner_internals.member_ids(owner) for role, owner in owners.items()}

    def adopt(self, is_new: bool = False) -> None:
        """Take the modules, policies, optimizers, envs and variables that are new into the baseline."""
        members, optimizers, envs, vectors = (dict[str, Any]() for _ in range(4))
        for role, owner in self.owners.items():
            vector, singles = env_internals.envs_of(owner)
            vectors |= {} if vector is None else {f"{role}/envs": vector}
            envs |= {f"{role}/env {number}": env for number, env in enumerate(singles)}
            if vector is not None and not singles and env_internals.async_envs_of(owner) is None:
                envs[f"{role}/envs"] = vector
            members |= {
                f"{role}/module {key}": value
                for key, value in sorted(owner_internals.members_of(owner).items())
            }
            optimizers |= {
                f"{role}/optimizer {key}": value
                for key, value in owner_internals.optimizers_of(owner).items()
            }
        self._find_variables()
        new = self.baseline.adopt(
            {**members, **optimizers, **envs, **vectors, **self.owners, **self._variables}
        )
        self._later.update(new)
        self.envs = {name: keeper for name, keeper in self.envs.items() if name in envs}
        for name in filter(envs.__contains__, new):
            can_replay = self._will_save and not name.endswith("/envs")
            self.envs[name] = EnvState(name, envs[name], self.baseline, can_replay, is_new)
        for role, vector in self.async_envs().items():
            if f"{role}/envs" in new:
                with ignored():  # a save names it
                    on_envs(vector, role, [bool] * vector.num_envs)

    def _find_variables(self) -> None:
        names = set(sys.modules) - self._seen_modules
        self._seen_modules |= names
        role = next(iter(self.owners))
        for module, variables in variables_of_modules(names).items():
            self._variables[f"{role}{MODULE_VARIABLES}{module}"] = variables

    def import_modules(self, names: Collection[str]) -> list[str]:
        """Import the project's modules that training had, so that their variables have a place."""
        failures = []
        names = sorted(set(names) - self._seen_modules)
        for name in names:
            try:
                importlib.import_module(name)
            except (Exception, SystemExit) as error:  # it may parse this process's arguments
                failures.append(f"the variables of {name} ({error!r})")
        if names:
            self.adopt()
        return failures

    def async_envs(self) -> dict[str, Any]:
        """Return, by role, the vector envs whose envs have processes of their own."""
        vectors = {role: env_internals.async_envs_of(owner) for role, owner in self.owners.items()}
        return {role: vector for role, vector in vectors.items() if vector is not None}

    def checkpointed(
        self, role: str, is_source: bool = True, digest: Callable[[Any], str] = tensors.digest
    ) -> Iterator[tuple[str, Any]]:
        """Yield an owner's weights and optimizers' states, each with a key that tells its content.

        RLlib's checkpoint holds those of one owner, the source.
        """
        owner = self.owners[role]
        for name, member in owner_internals.members_of(owner).items():
            if not is_source or owner_internals.is_checkpointed(owner, name):
                yield from (
                    (f"{name}:{digest(tensor)}", tensor) for tensor in owner_internals.weights_of(member)
                )
        for name, optimizer in (
            owner_internals.optimizers_of(owner).items() if owner_internals.restores_optimizers(owner) else ()
        ):
            states = getattr(optimizer, "state", {})
            values = [
                value for state in states.values() for value in state.values() if hasattr(value, "detach")
            ]
            key = f"optimizer {name}:{''.join(digest(value)[:8] for value in values)}"
            yield from ((key, value) for value in (states, *values))

    def send(self, source: str | Collection[str], stored: Container[bytes]) -> Sent:
        """Do as `save` does, for another process. `stored` has the digests of the chunks in storage."""
        new: dict[bytes, bytes] = {}
        saved, keys = self.save(source, chunks.ChunkWriter(stored, new.__setitem__, self.cuts))
        return Sent(saved, keys, new, references.current().used)

    def save(
        self, source: str | Collection[str], writer: chunks.ChunkWriter
    ) -> tuple[SavedProcess, set[str]]:
        """Return this process's state, and the keys of what RLlib's checkpoint holds.

        Args:
            source: The role of the owner that RLlib saves, or those keys if it is in another process.
            writer: Takes the large values.
        """
        states, ids = generators.of_this_process(), episode_ids.source.getstate()
        try:
            self.adopt()
            pairs = list(self.checkpointed(source)) if isinstance(source, str) else []
            keys = {key for key, _ in pairs} if isinstance(source, str) else set(source)
            pairs += [
                pair for role in self.owners if role != source for pair in self.checkpointed(role, False)
            ]
            held = {id(value): key for key, value in pairs if key in keys}
            snapshot = capture(self.baseline, writer, wanted=is_not_ours, held=held)
            saved = SavedProcess(snapshot, states, ids, time.perf_counter())
            saved.imported = [
                root.partition(MODULE_VARIABLES)[2] for root in self._later & self._variables.keys()
            ]
            self._save_envs(saved)
            self._save_env_processes(saved, writer)
            self._save_owners(saved)
        finally:  # a user's __getstate__ or get_state may have drawn numbers
            generators.put_back(states)
        self.cuts = writer.cuts
        return saved, keys

    def is_of_env(self, path: Path) -> bool:
        return path[0] in self.envs and self.envs[path[0]].holds(path)

    def _save_env_processes(self, saved: SavedProcess, writer: chunks.ChunkWriter) -> None:
        send = methodcaller("send", (), writer.stored)
        for role, vector in self.async_envs().items():
            try:
                answers = on_envs(vector, role, [send] * vector.num_envs)
            except Exception as error:
                saved.obstacles[role] = str(error)
                continue
            saved.env_processes[role] = [sent.add_to(writer) for sent in answers]
            saved.not_carried += [line for sent in answers for line in sent.saved.not_carried]

    def _save_envs(self, saved: SavedProcess) -> None:
        for name, keeper in self.envs.items():
            losses = {path: why for path, why in saved.snapshot.losses.items() if keeper.holds(path)}
            saved.envs[name], note = keeper.save(losses)
            saved.not_carried += [note] if note else []
        for path, why in saved.snapshot.losses.items():
            if self.is_of_env(path):
                continue
            if VARIABLES not in path and (is_of_moment(path) or path[0].endswith("/envs")):
                saved.obstacles[role_of(path)] = f"{path[-1]} cannot be saved ({why})"
            else:
                saved.not_carried.append(
                    f"The {spelled(path)} cannot be saved ({why}), so a resume builds it anew."
                )

    def _save_owners(self, saved: SavedProcess) -> None:
        for role, owner in self.owners.items():
            present = owner_internals.member_ids(owner)
            saved.members[role] = {name: None for name in self._first_members[role] if name not in present}
            saved.remade += [role] if f"{role}/envs" in self._later else []
            for name, member in owner_internals.members_of(owner).items():
                try:
                    if f"{role}/module {name}" in self._later:
                        saved.members[role][name] = cloudpickle.dumps(owner_internals.spec_of(member))
                except Exception as error:
                    saved.not_carried.append(f"The added module {name} cannot be built again ({error}).")
            try:
                saved.outputs[role] = cloudpickle.dumps(env_internals.pending_outputs(owner))
            except Exception as error:
                saved.obstacles[role] = str(error)
        for why in saved.obstacles.values():
            saved.not_carried.append(
                f"The episodes in flight are not saved, so a resume begins new ones: {why}."
            )

    def reshape(
        self, members: Mapping[str, Mapping[str, bytes | None]], changed: Collection[str], is_old: bool
    ) -> list[str]:
        """Add and remove modules as training did, so that RLlib's restore finds them. Returns what failed."""
        failures = []
        for role in self.owners.keys() & members.keys():
            owner, saved = self.owners[role], members[role]
            for name, data in saved.items():
                try:
                    spec = data and pickle.loads(data)
                    if name in owner_internals.member_ids(owner):
                        owner_internals.remove_member(owner, name)
                    if spec:
                        owner_internals.add_member(owner, name, spec, changed)
                except Exception as error:
                    failures.append(f"the {role}'s module {name} ({error!r})")
        self.adopt()
        self.old_digests = format_2.first_digests(self.baseline) if is_old else {}
        return failures
