"""The state of one process: of the algorithm's own, or of one remote env runner or learner."""

import pickle
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ray import cloudpickle

from tune_resume._common import generators
from tune_resume._rllib.state import env_internals, episode_ids, internals, owner_internals, tensors
from tune_resume._rllib.state.baseline import Baseline
from tune_resume._rllib.state.envs import EnvKeeper, SavedEnv
from tune_resume._rllib.state.pickling import Path
from tune_resume._rllib.state.snapshot import Photographer, Snapshot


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


def role_of(path: Path) -> str:
    """Return the role of the owner that a path is under. Its roots are named "role" and "role/part"."""
    return path[0].partition("/")[0]


def is_of_moment(path: Path) -> bool:
    if path[0] in ("runner", "evaluator"):
        return not internals.MOMENT.isdisjoint(path[1:2])
    return "agent_connectors" in path and not internals.MOMENT_OF_CONNECTORS.isdisjoint(path)


def spelled(path: Path) -> str:
    return ".".join(path).replace("/", "'s ", 1)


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
        self.owners, self.baseline, self._will_save = owners, Baseline(fixtures), will_save
        self.envs: dict[str, EnvKeeper] = {}
        self._later: set[str] = set()  # the roots that training has added or replaced
        self.adopt(is_new)
        self._later.clear()
        self._first_members = {role: owner_internals.member_ids(owner) for role, owner in owners.items()}

    def adopt(self, is_new: bool = False) -> None:
        """Take the modules, policies, optimizers and envs that are new into the baseline."""
        members, optimizers, envs, vectors = (dict[str, Any]() for _ in range(4))
        for role, owner in self.owners.items():
            vector, singles = env_internals.envs_of(owner)
            vectors |= {} if vector is None else {f"{role}/envs": vector}
            envs |= {f"{role}/env {number}": env for number, env in enumerate(singles)}
            envs |= {f"{role}/envs": vector} if vector is not None and not singles else {}
            members |= {
                f"{role}/module {key}": value
                for key, value in sorted(owner_internals.members_of(owner).items())
            }
            optimizers |= {
                f"{role}/optimizer {key}": value
                for key, value in owner_internals.optimizers_of(owner).items()
            }
        new = self.baseline.adopt({**members, **optimizers, **envs, **vectors, **self.owners})
        self._later.update(new)
        self.envs = {name: keeper for name, keeper in self.envs.items() if name in envs}
        for name in filter(envs.__contains__, new):
            can_replay = self._will_save and not name.endswith("/envs")
            self.envs[name] = EnvKeeper(name, envs[name], self.baseline, can_replay, is_new)

    def checkpointed(self, role: str, is_source: bool = True) -> Iterator[tuple[str, Any]]:
        """Yield an owner's weights and optimizers' states, each with a key that tells its content.

        RLlib's checkpoint holds those of one owner, the source.
        """
        owner = self.owners[role]
        for name, member in owner_internals.members_of(owner).items():
            if not is_source or owner_internals.is_checkpointed(owner, name):
                yield from (
                    (f"{name}:{tensors.digest(tensor)}", tensor)
                    for tensor in owner_internals.weights_of(member)
                )
        for name, optimizer in (
            owner_internals.optimizers_of(owner).items() if owner_internals.restores_optimizers(owner) else ()
        ):
            states = getattr(optimizer, "state", {})
            values = [
                value for state in states.values() for value in state.values() if hasattr(value, "detach")
            ]
            key = f"optimizer {name}:{''.join(tensors.digest(value)[:8] for value in values)}"
            yield from ((key, value) for value in (states, *values))

    def save(self, source: str | Collection[str], stored: Collection[str]) -> tuple[SavedProcess, set[str]]:
        """Return this process's state, and the keys of what RLlib's checkpoint holds.

        Args:
            source: The role of the owner that RLlib saves, or those keys if it is in another process.
            stored: The digests of the large values that are in storage.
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
            snapshot = Photographer(self.baseline, held, stored).take(
                list(self.baseline.objects), self._is_wanted
            )
            saved = SavedProcess(snapshot, states, ids, time.perf_counter())
            self._save_envs(saved)
            self._save_owners(saved)
        finally:  # a user's __getstate__ or get_state may have drawn numbers
            generators.put_back(states)
        return saved, keys

    def _is_wanted(self, path: Path, value: object) -> bool:
        return path[0] not in self.envs or self.envs[path[0]].is_wanted(path, value)

    def _save_envs(self, saved: SavedProcess) -> None:
        for name, keeper in self.envs.items():
            losses = {path: why for path, why in saved.snapshot.losses.items() if path[0] == name}
            saved.envs[name], note = keeper.save(losses)
            saved.not_carried += [note] if note else []
        for path, why in saved.snapshot.losses.items():
            if is_of_moment(path) or (path[0].endswith("/envs") and path[0] not in self.envs):
                saved.obstacles[role_of(path)] = f"{path[-1]} cannot be saved ({why})"
            elif path[0] not in self.envs:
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
        self, members: Mapping[str, Mapping[str, bytes | None]], changed: Collection[str]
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
        return failures
