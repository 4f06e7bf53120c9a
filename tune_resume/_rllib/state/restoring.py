"""Bring one process back from its saved state, after RLlib has loaded its own checkpoint."""

import contextlib
import dataclasses
import functools
import numbers
import pickle
import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from tune_resume._common import generators
from tune_resume._record.outages import PASSING
from tune_resume._rllib.state import env_internals, episode_ids, format_2, internals, owner_internals
from tune_resume._rllib.state.env_processes import on_envs
from tune_resume._rllib.state.envs import EnvState
from tune_resume._rllib.state.process import (
    MODULE_VARIABLES,
    Process,
    SavedProcess,
    is_of_moment,
    role_of,
    spelled,
)
from tune_resume._state import chunks, tensors
from tune_resume._state.baseline import VARIABLES
from tune_resume._state.kinds import Path
from tune_resume._state.restoring import Restorer
from tune_resume._state.snapshot import OWN_STATE

CODE = "the code"  # among the settings
ENV_SETTINGS = frozenset({"env", "env_config"})
_BUILT_OTHERWISE = "it was too large to store, and was built otherwise this time"


@dataclass(frozen=True)
class RestoreOptions:
    """How a restore differs from going on where the checkpoint was saved."""

    changed: frozenset[str] = frozenset()  # settings
    seed: str | None = None  # of new randomness and new episodes; None brings the moment back
    is_own: bool = False  # whether this trial saved it, and so can go on using its pieces
    is_script: bool = False  # whether the user's script has run again, and has given its variables anew
    owns_process: bool = True  # so that its global generators may be set
    held: Mapping[str, tensors.Packed] = field(default_factory=dict)  # the weights that RLlib has restored
    timestep: int = 0


@dataclass
class Outcome:
    """What did not come back, as phrases for the user."""

    anew: list[str] = field(default_factory=list)  # because of a change
    lost: list[str] = field(default_factory=list)  # because of a failure
    given: list[str] = field(default_factory=list)  # because the script has given another value
    generators: dict[str, object] = field(default_factory=dict)  # of the main process, once all is back
    obstacle: str | None = None  # why the episodes in flight do not go on, though they were meant to

    def add(self, other: "Outcome") -> None:
        self.anew += other.anew
        self.lost += other.lost
        self.given += other.given


def revive(
    saved: SavedProcess, stored: chunks.Chunks, terms: RestoreOptions, role: str, process: Process
) -> Outcome:
    """Restore the process of an actor or of an env."""
    return ProcessRestore(process, saved, stored, terms, lambda root: role_of((root,)) == role).run()


class ProcessRestore:
    """One restore, of the roots in a process that `covers` accepts. Making it settles the envs."""

    def __init__(
        self,
        process: Process,
        saved: SavedProcess,
        stored: chunks.Chunks,
        terms: RestoreOptions,
        covers: Callable[[str], bool],
    ) -> None:
        self._process = process
        self._saved = saved
        self._stored = stored
        self._terms = terms
        self._covers = covers
        self._roles = set(filter(covers, process.owners.keys() & saved.members.keys()))
        self._outcome = Outcome(lost=process.import_modules(saved.modules_with_state()))
        if process.old_digests:
            lost = format_2.fit(saved, process, process.old_digests)
            self._outcome.lost += [
                f"the {spelled(path)} ({_BUILT_OTHERWISE})" for path in lost if not terms.changed
            ]
        self._restorer = self._new_restorer()
        self._derived = internals.derived_from(terms.changed)
        self._remake_envs()
        self._envs = {n: env for n, env in process.envs.items() if n in saved.envs and covers(n)}
        self._changed_envs = set(filter(self._has_changed, self._envs))

    def _new_restorer(self) -> Restorer:
        saved = self._saved
        # What training has added was first seen with its values, so none of them is a constructor's.
        added = {
            f"{role}/module {key}" for role, specs in saved.members.items() for key in specs if specs[key]
        }
        if CODE not in self._terms.changed:
            added |= {f"{role}{MODULE_VARIABLES}{name}" for role in saved.members for name in saved.imported}
        changed = {path[0] for path in saved.snapshot.nodes if self._terms.changed} - added
        return Restorer(self._process.baseline, saved.snapshot, self._stored, changed, self._terms.held)

    def run(self) -> Outcome:
        given = self._given_by_script()
        if any(self._saved.envs[name].recording for name in self._envs):  # a replay may read the variables
            self._new_restorer().restore(lambda path: MODULE_VARIABLES in path[0] and path not in given)
        in_moment = {role for role in self._roles if self._goes_on(role)}

        def is_wanted(path: Path) -> bool:
            is_due = role_of(path) in in_moment or not is_of_moment(path)
            return is_due and self._covers(path[0]) and path not in given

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
        except PASSING:
            raise
        except Exception as error:
            self._outcome.lost.append(f"{what} ({error!r})")

    def _given_by_script(self) -> set[Path]:
        """Return the variables that training never changed, if the script has set them again.

        Another value there may be an argument of the user's, so it stays, and is named.
        """
        given = set()
        for path, node in self._saved.snapshot.nodes.items() if self._terms.is_script else ():
            for name, leaf in node.leaves.items() if _is_of_code(path) else ():
                built = self._process.baseline.nodes.get(path, {}).get(name)
                if built and leaf.is_unchanged and leaf.built != built.digest:
                    given.add((*path, name))
                    self._outcome.given.append(name)
        return given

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
                lambda path: role_of(path) == role and (is_of_moment(path) or self._process.is_of_env(path))
            )
        for name, env in envs.items():
            try:
                (env.open if why or self._terms.seed else env.go_to_moment)(self._saved.envs[name])
            except Exception as error:
                why = f"the env {env.class_name}: {error}"
        why = self._give_own_states(envs) or why
        why = self._restore_env_processes(role) or why
        if why and self._terms.seed is None:
            self._outcome.obstacle = why
            self._outcome.lost.append(f"the episodes in flight, so new ones begin ({why})")
        return not why and self._terms.seed is None

    def _give_own_states(self, envs: Mapping[str, EnvState]) -> str | None:
        """Call the envs' own protocols. Returns why their episodes cannot go on, if a call fails."""
        self._restorer.give_own_states(lambda path: path[0] in envs)
        failed = [path for path in self._restorer.failures if path[0] in envs and path[-1] == OWN_STATE]
        for path in failed:
            cause = self._restorer.failures.pop(path)
            self._outcome.lost.append(f"the state of the env {envs[path[0]].class_name} ({cause})")
        return "that state is lost" if failed else None

    def _restore_env_processes(self, role: str) -> str | None:
        """Restore the envs that have processes of their own. Returns why their episodes cannot go on."""
        vector = self._process.async_envs().get(role)
        saved = self._saved.env_processes.get(role)
        if vector is None or not saved:
            return None if vector is None else "the envs in processes of their own were not saved"
        calls = []
        for number in range(vector.num_envs):
            one = saved[number % len(saved)]
            seed = self._terms.seed and f"{self._terms.seed}/env {number}"
            terms = dataclasses.replace(self._terms, seed=seed, owns_process=True, held={})
            calls.append(functools.partial(revive, one, one.chunks_among(self._stored), terms, role))
        try:
            outcomes = on_envs(vector, role, calls)
        except Exception as error:
            self._outcome.lost.append(f"the state of the envs ({error})")
            return "that state is lost"
        for outcome in outcomes:
            self._outcome.add(outcome)
        return next(filter(None, (outcome.obstacle for outcome in outcomes)), None)

    def _is_renewed(self, path: Path) -> bool:
        if MODULE_VARIABLES in path[0] or VARIABLES in path:
            return False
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


def _is_of_code(path: Path) -> bool:
    """Tell whether a path leads through a module, a class or a function."""
    return MODULE_VARIABLES in path[0] or any(name.startswith("<") for name in path)
