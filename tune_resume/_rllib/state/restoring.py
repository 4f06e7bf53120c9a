"""Restore one process from its saved state, after RLlib has loaded its own checkpoint."""

import contextlib
import functools
import numbers
import pickle
import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tune_resume._common import generators
from tune_resume._record.outages import PASSING
from tune_resume._rllib.state import env_internals, episode_ids, format_2, internals, owner_internals
from tune_resume._rllib.state.env_processes import on_envs
from tune_resume._rllib.state.envs import EnvState
from tune_resume._rllib.state.process import (
    MODULE_VARIABLES,
    Process,
    SavedProcess,
    is_in_flight,
    role_of,
    spelled,
)
from tune_resume._state import tensors
from tune_resume._state.baseline import VARIABLES, Built
from tune_resume._state.chunks import Chunks
from tune_resume._state.kinds import Path
from tune_resume._state.restoring import Restorer
from tune_resume._state.snapshot import OWN_STATE

CODE = "the code"  # its name among the settings
_BUILT_OTHERWISE = "it was too large to store, and was built otherwise this time"


@dataclass(frozen=True)
class RestoreOptions:
    """How a restore differs from going on exactly where the checkpoint was saved.

    Attributes:
        changed: The settings that differ from the saved ones.
        seed: The seed of new randomness and new episodes. Without one, the saved ones go on.
        is_own: Whether this trial has saved the checkpoint, and so can go on using its pieces.
        is_script: Whether the user's script has run again, and has set its variables again.
        owns_process: Whether the global generators of the process may be reseeded.
        weights: The tensors that RLlib has loaded, by their keys.
        timestep: Where the schedules stand.
    """

    changed: set[str]
    seed: str | None
    is_own: bool = False
    is_script: bool = False
    owns_process: bool = True
    weights: Mapping[str, tensors.Packed] = field(default_factory=dict)
    timestep: int = 0

    def for_process(self, name: object) -> "RestoreOptions":
        """Return the options for the process of an actor or an env, which must not share another's seed."""
        return replace(self, seed=f"{self.seed}/{name}" if self.seed else None, owns_process=True)


@dataclass
class Outcome:
    """What did not come back, as phrases for the user."""

    anew: list[str] = field(default_factory=list)  # because of a change
    lost: list[str] = field(default_factory=list)  # because of a failure
    given: list[str] = field(default_factory=list)  # because the script has given another value
    generators: dict[str, object] = field(default_factory=dict)  # of the main process, once all is back
    obstacle: str | None = None  # why the episodes in flight do not go on, though they were meant to

    def add(self, *others: "Outcome") -> None:
        for other in others:
            self.anew += other.anew
            self.lost += other.lost
            self.given += other.given


def restore_process(
    process: Process,
    saved: SavedProcess,
    stored: Chunks,
    options: RestoreOptions,
    includes: Callable[[str], bool] | None = None,
) -> Outcome:
    """Restore the roots that `includes` accepts. By default these are all roots of the process's owners."""

    def is_of_owner(root: str) -> bool:
        return role_of((root,)) in process.owners

    return _ProcessRestorer(process, saved, stored, options, includes or is_of_owner).run()


class _ProcessRestorer:
    """The steps of one `restore_process`. The constructor finds out which modules and envs there are."""

    def __init__(
        self,
        process: Process,
        saved: SavedProcess,
        stored: Chunks,
        options: RestoreOptions,
        includes: Callable[[str], bool],
    ) -> None:
        self._process = process
        self._baseline = process.baseline
        self._saved = saved
        self._nodes = saved.snapshot.nodes
        self._stored = stored
        self._options = options
        self._includes = includes
        self._roles = set(filter(includes, process.owners.keys() & saved.members.keys()))
        self._derived = internals.derived_from(options.changed)
        self._outcome = Outcome(lost=process.import_modules(saved.modules_with_state()))

        if process.format_2_digests:
            lost = format_2.upgrade(saved, process)
            if not options.changed:
                self._outcome.lost += [f"the {spelled(path)} ({_BUILT_OTHERWISE})" for path in lost]
        self._restorer = self._new_restorer()

        self._remake_envs()
        self._envs = {
            root: env for root, env in process.envs.items() if root in saved.envs and includes(root)
        }
        self._changed_envs = set(filter(self._has_env_changed, self._envs))

    def run(self) -> Outcome:
        given = self._given_by_script() if self._options.is_script else set()
        if any(self._saved.envs[root].recording for root in self._envs):  # a replay may read the variables
            self._new_restorer().restore(lambda path: MODULE_VARIABLES in path[0] and path not in given)
        continuing = set(filter(self._restore_envs, self._roles))

        def is_wanted(path: Path) -> bool:
            if is_in_flight(path) and role_of(path) not in continuing:
                return False
            return self._includes(path[0]) and path not in given

        for role in self._roles:
            with self._lost_on_error(f"the {role}'s optimizers"):
                owner_internals.reattach_optimizer_states(self._process.owners[role])
        self._restorer.restore(is_wanted, self._is_renewed)

        for role, owner in self._process.owners.items():
            with self._lost_on_error(f"a part of the {role}"):
                if role in continuing:
                    env_internals.set_pending_outputs(owner, pickle.loads(self._saved.outputs[role]))
                if self._derived:
                    owner_internals.advance_schedules(owner, self._options.timestep)
        self._shift_clocks()
        self._set_generators()
        self._report()
        return self._outcome

    def _new_restorer(self) -> Restorer:
        saved = self._saved
        changed = {path[0] for path in self._nodes if self._options.changed}
        # What training has added was first seen with its values, so none of them is a constructor's.
        for role, specs in saved.members.items():
            changed -= {f"{role}/module {name}" for name in specs if specs[name]}
            if CODE not in self._options.changed:
                changed -= {f"{role}{MODULE_VARIABLES}{name}" for name in saved.imported}
        return Restorer(self._baseline, saved.snapshot, self._stored, changed, self._options.weights)

    @contextlib.contextmanager
    def _lost_on_error(self, what: str) -> Iterator[None]:
        try:
            yield
        except PASSING:
            raise
        except Exception as error:
            self._outcome.lost.append(f"{what} ({error!r})")

    def _built(self, path: Path) -> Built | None:
        """Return an attribute as this process has built it."""
        return self._baseline.nodes.get(path[:-1], {}).get(path[-1])

    def _given_by_script(self) -> set[Path]:
        """Return the variables that training never changed, and that the script has given other values.

        Such a value may be an argument of the user's, so it stays, and is named.
        """
        given = set()
        for path in filter(_is_of_code, self._nodes):
            for name, leaf in self._nodes[path].leaves.items():
                built = self._built((*path, name))
                if built and leaf.is_unchanged and leaf.built != built.digest:
                    given.add((*path, name))
                    self._outcome.given.append(name)
        return given

    def _remake_envs(self) -> None:
        """Make envs again where training did, say for a curriculum, from the config that training left."""
        for role in self._roles.intersection(self._saved.remade):
            owner = self._process.owners[role]
            config = self._baseline.paths.get(id(owner.config), ())
            with self._lost_on_error(f"the {role}'s envs"):
                self._restorer.restore(lambda path: path[:-1] == config)  # noqa: B023
                owner.make_env()
                self._process.adopt(is_new=True)

    def _has_env_changed(self, root: str) -> bool:
        changed = self._options.changed
        if changed & {"env", "env_config"}:
            return True
        return bool(changed) and self._envs[root].has_other_code(self._saved.envs[root])

    def _restore_envs(self, role: str) -> bool:
        """Make an owner's envs ready for their attributes. Returns whether its episodes in flight go on."""
        envs = {root: env for root, env in self._envs.items() if role_of((root,)) == role}
        is_reseeded = self._options.seed is not None
        obstacle = self._saved.obstacles.get(role)
        if not (obstacle or is_reseeded):
            obstacle = self._restorer.first_fault(
                lambda path: role_of(path) == role and (is_in_flight(path) or self._process.is_of_env(path))
            )

        for root, env in envs.items():
            saved = self._saved.envs[root]
            try:
                if obstacle or is_reseeded:
                    env.open(saved)
                else:
                    env.replay_episode(saved)
            except Exception as error:
                obstacle = f"the env {env.class_name}: {error}"
        obstacle = self._give_own_states(envs) or obstacle
        obstacle = self._restore_env_processes(role) or obstacle

        if is_reseeded:
            return False
        if obstacle:
            self._outcome.obstacle = obstacle
            self._outcome.lost.append(f"the episodes in flight, so new ones begin ({obstacle})")
        return not obstacle

    def _give_own_states(self, envs: Mapping[str, EnvState]) -> str | None:
        """Call the envs' `set_state` or the like. If a call fails, returns why the episodes cannot go on."""
        self._restorer.give_own_states(lambda path: path[0] in envs)
        failures = self._restorer.failures
        failed = [path for path in failures if path[0] in envs and path[-1] == OWN_STATE]
        for path in failed:
            cause = failures.pop(path)
            self._outcome.lost.append(f"the state of the env {envs[path[0]].class_name} ({cause})")
        return "that state is lost" if failed else None

    def _restore_env_processes(self, role: str) -> str | None:
        """Restore the envs that have processes of their own. Returns why their episodes cannot go on."""
        vector = self._process.async_envs().get(role)
        if vector is None:
            return None
        processes = self._saved.env_processes.get(role)
        if not processes:
            return "the envs in processes of their own were not saved"

        calls = []
        for number in range(vector.num_envs):
            saved = processes[number % len(processes)]
            stored = saved.chunks_among(self._stored)
            options = replace(self._options.for_process(f"env {number}"), weights={})
            calls.append(functools.partial(restore_process, saved=saved, stored=stored, options=options))
        try:
            outcomes = on_envs(vector, role, calls)
        except Exception as error:
            self._outcome.lost.append(f"the state of the envs ({error})")
            return "that state is lost"
        self._outcome.add(*outcomes)
        return next((outcome.obstacle for outcome in outcomes if outcome.obstacle), None)

    def _is_renewed(self, path: Path) -> bool:
        """Tell whether an attribute gets its first value, because it may follow from what has changed."""
        if MODULE_VARIABLES in path[0] or VARIABLES in path:
            return False
        if path[0] in self._changed_envs:  # anything but a counter may be a cache of what has changed
            return not self._is_number(path)
        return role_of(path) != "algorithm" and "/env" not in path[0] and not self._derived.isdisjoint(path)

    def _is_number(self, path: Path) -> bool:
        if built := self._built(path):
            return isinstance(built.value, numbers.Number)
        node = self._nodes.get(path[:-1])
        return bool(node and path[-1] in node.leaves and node.leaves[path[-1]].form == "number")

    def _shift_clocks(self) -> None:
        """Keep the time between the save and now out of RLlib's durations and throughputs."""
        shift = time.perf_counter() - self._saved.clock
        for path, node in self._nodes.items():
            for name in internals.CLOCK_READINGS & node.leaves.keys():
                if role_of(path) in self._roles and self._restorer.has_loaded((*path, name)):
                    internals.shift_clock(self._baseline.objects.get(path), shift, [name])

        for value in self._restorer.objects():
            if id(value) not in self._baseline.paths:
                internals.shift_clock(value, shift, internals.CLOCK_READINGS)

    def _set_generators(self) -> None:
        if self._options.seed is None:
            generators.put_back(self._saved.generators)
            episode_ids.source.setstate(self._saved.episode_ids)
            return

        seeds = random.Random(self._options.seed)
        generators.reseed(self._held_objects(), seeds)
        if "runner" in self._roles:  # evaluation keeps its seed, so that its results stay comparable
            env_internals.set_first_seed(self._process.owners["runner"], seeds.getrandbits(30))
        if self._options.owns_process:
            generators.reseed_this_process(seeds)
            episode_ids.source.seed(seeds.getrandbits(128))

    def _held_objects(self) -> Iterable[object]:
        """Return what the restored owners hold, each object once."""
        values = list(self._restorer.objects())
        for path, attributes in self._baseline.nodes.items():
            if role_of(path) in self._roles:
                values += [built.value for built in attributes.values()]
        for env in self._envs.values():
            values += env.attributes()
        return {id(value): value for value in values}.values()

    def _report(self) -> None:
        for path, why in self._restorer.failures.items():
            self._outcome.lost.append(f"the {spelled(path)} ({why})")

        if self._changed_envs:
            self._outcome.anew.append("the envs apart from their counters")
        for path in self._restorer.anew:
            built = self._built(path)
            is_told = path[0] in self._changed_envs or (built and generators.is_generator(built.value))
            if not is_told and path[-1] not in internals.CLOCK_READINGS:
                self._outcome.anew.append(path[-1].lstrip("_"))


def _is_of_code(path: Path) -> bool:
    """Tell whether a path leads through a module, a class or a function."""
    return MODULE_VARIABLES in path[0] or any(name.startswith("<") for name in path)
