"""Bring one process back from its saved state, after RLlib has loaded its own checkpoint."""

import contextlib
import numbers
import pickle
import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from tune_resume._common import generators
from tune_resume._rllib.state import env_internals, episode_ids, internals, owner_internals, tensors
from tune_resume._rllib.state.pickling import Path
from tune_resume._rllib.state.process import Process, SavedProcess, is_of_moment, role_of, spelled
from tune_resume._rllib.state.restoring import Restorer

ENV_SETTINGS = frozenset({"env", "env_config"})


@dataclass(frozen=True)
class Terms:
    """How a restore differs from going on where the checkpoint was saved."""

    changed: frozenset[str] = frozenset()  # settings
    seed: str | None = None  # of new randomness and new episodes; None brings the moment back
    is_own: bool = False  # whether this trial saved it, and so can go on using its pieces
    owns_process: bool = True  # so that its global generators may be set
    held: Mapping[str, tensors.Packed] = field(default_factory=dict)  # the weights that RLlib has restored
    timestep: int = 0


@dataclass
class Outcome:
    """What did not come back, as phrases for the user."""

    anew: list[str] = field(default_factory=list)  # because of a change
    lost: list[str] = field(default_factory=list)  # because of a failure
    generators: dict[str, object] = field(default_factory=dict)  # of the main process, once all is back


class Revival:
    """One restore, of the roots in a process that `covers` accepts. Making it settles the envs."""

    def __init__(
        self, process: Process, saved: SavedProcess, terms: Terms, covers: Callable[[str], bool]
    ) -> None:
        self._process, self._saved, self._terms, self._covers = process, saved, terms, covers
        self._roles = set(filter(covers, process.owners.keys() & saved.members.keys()))
        # What training has added was first seen with its values, so none of them is a constructor's.
        added = {
            f"{role}/module {key}" for role, specs in saved.members.items() for key in specs if specs[key]
        }
        changed = {path[0] for path in saved.snapshot.nodes if terms.changed} - added
        self._restorer = Restorer(process.baseline, saved.snapshot, changed, terms.held)
        self._derived = internals.derived_from(terms.changed)
        self._outcome = Outcome()
        self._remake_envs()
        self._envs = {n: env for n, env in process.envs.items() if n in saved.envs and covers(n)}
        self._changed_envs = set(filter(self._has_changed, self._envs))

    def run(self) -> Outcome:
        in_moment = {role for role in self._roles if self._goes_on(role)}

        def is_wanted(path: Path) -> bool:
            return self._covers(path[0]) and (role_of(path) in in_moment or not is_of_moment(path))

        for role in self._roles:
            with self._alone(f"the {role}'s optimizers"):
                owner_internals.reattach_optimizer_states(self._process.owners[role])
        self._restorer.restore(is_wanted, self._is_renewed)
        self._finish_owners(in_moment)
        self._shift_clocks()
        self._set_generators()
        self._report()
        return self._outcome

    @contextlib.contextmanager
    def _alone(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._outcome.lost.append(f"{what} ({error!r})")

    def _remake_envs(self) -> None:
        """Make envs again where training did, say for a curriculum, from the config that it left."""
        baseline = self._process.baseline
        for role in self._roles & set(self._saved.remade):
            config = baseline.paths.get(id(self._process.owners[role].config), ())
            with self._alone(f"the {role}'s envs"):
                self._restorer.restore(lambda path: path[:-1] == config)  # noqa: B023
                self._process.owners[role].make_env()
                self._process.adopt(is_new=True)

    def _has_changed(self, env: str) -> bool:
        has_other_code = self._terms.changed and self._envs[env].has_other_code(self._saved.envs[env])
        return bool(has_other_code or self._terms.changed & ENV_SETTINGS)

    def _goes_on(self, role: str) -> bool:
        """Bring an owner's envs to the saved moment, if wanted. Returns whether its episodes go on."""
        envs = {name: env for name, env in self._envs.items() if role_of((name,)) == role}
        why = self._saved.obstacles.get(role)
        if self._terms.seed is None:
            why = why or self._restorer.first_fault(
                lambda path: role_of(path) == role and (is_of_moment(path) or path[0] in envs)
            )
        for name, env in envs.items():
            try:
                (env.open if why or self._terms.seed else env.go_to_moment)(self._saved.envs[name])
            except Exception as error:
                why = f"the env {env.class_name}: {error}"
        for name, env in envs.items():
            try:
                env.set_own_state(self._saved.envs[name], name in self._changed_envs)
            except Exception as error:
                self._outcome.lost.append(
                    f"the state of the env {env.class_name} (set_state fails with {error!r})"
                )
                why = why or "that state is lost"
        if why and self._terms.seed is None:
            self._outcome.lost.append(f"the episodes in flight, so new ones begin ({why})")
        return not why and self._terms.seed is None

    def _is_renewed(self, path: Path) -> bool:
        if path[0] in self._changed_envs:  # anything but a counter may be a cache of what has changed
            built = self._process.baseline.nodes.get(path[:-1], {}).get(path[-1])
            node = self._saved.snapshot.nodes.get(path[:-1])
            is_number = node and path[-1] in node.leaves and node.leaves[path[-1]].form == "number"
            return not (isinstance(built.value, numbers.Number) if built else is_number)
        return role_of(path) != "algorithm" and "/env" not in path[0] and not self._derived.isdisjoint(path)

    def _finish_owners(self, in_moment: set[str]) -> None:
        for role, owner in self._process.owners.items():
            with self._alone(f"a part of the {role}"):
                if role in in_moment:
                    env_internals.set_pending_outputs(owner, pickle.loads(self._saved.outputs[role]))
                if self._derived:
                    owner_internals.advance_schedules(owner, self._terms.timestep)

    def _objects(self) -> Iterator[object]:
        """Yield what the restored owners hold, each thing once."""
        nodes = (node for path, node in self._process.baseline.nodes.items() if role_of(path) in self._roles)
        first = (built.value for attributes in nodes for built in attributes.values())
        envs = (value for env in self._envs.values() for value in env.attributes())
        yield from {id(value): value for value in (*self._restorer.objects(), *first, *envs)}.values()

    def _shift_clocks(self) -> None:
        """Keep the time between the save and now out of RLlib's durations and throughputs."""
        shift = time.perf_counter() - self._saved.clock
        for path, node in self._saved.snapshot.nodes.items():
            for name in internals.CLOCK_READINGS & node.leaves.keys() if role_of(path) in self._roles else ():
                if self._restorer.has_loaded((*path, name)):
                    internals.shift_clock(self._process.baseline.objects.get(path), shift, [name])
        for value in self._restorer.objects():
            if id(value) not in self._process.baseline.paths:
                internals.shift_clock(value, shift, internals.CLOCK_READINGS)

    def _set_generators(self) -> None:
        if self._terms.seed is None:
            generators.put_back(self._saved.generators)
            episode_ids.source.setstate(self._saved.episode_ids)
            return
        seeds = random.Random(self._terms.seed)
        generators.reseed(self._objects(), seeds)
        if "runner" in self._roles:  # evaluation keeps its seed, so that its results stay comparable
            env_internals.set_first_seed(self._process.owners["runner"], seeds.getrandbits(30))
        if self._terms.owns_process:
            generators.reseed_this_process(seeds)
            episode_ids.source.seed(seeds.getrandbits(128))

    def _report(self) -> None:
        self._outcome.lost += [
            f"the {spelled(path)} ({why})" for path, why in self._restorer.failures.items()
        ]
        self._outcome.anew += ["the envs apart from their counters"] if self._changed_envs else []
        for path in self._restorer.anew:
            built = self._process.baseline.nodes.get(path[:-1], {}).get(path[-1])
            is_told = path[0] in self._changed_envs or (built and generators.is_generator(built.value))
            if not is_told and path[-1] not in internals.CLOCK_READINGS:
                self._outcome.anew.append(path[-1].lstrip("_"))
