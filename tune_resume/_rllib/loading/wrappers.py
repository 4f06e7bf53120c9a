"""Put an agent behind the wrappers that normalized its env's observations, with their statistics frozen."""

import gc
import io
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy

from tune_resume._checkpoints.state_files import STATE
from tune_resume._common.wording import option
from tune_resume._record.folder import Folder
from tune_resume._rllib.loading.acting import Agent, PlainAgent
from tune_resume._rllib.loading.observations import draw
from tune_resume._rllib.state.carrier import SavedState, chunks_of, read_state
from tune_resume._rllib.state.env_internals import layers_of
from tune_resume._rllib.state.process import FIRST_ENV, SavedProcess
from tune_resume._rllib.state.wrappers import NORMALIZER, Feed, changes_observations, is_normalizer
from tune_resume._state import chunks, pickling
from tune_resume._state.snapshot import Leaf
from tune_resume.errors import ResumeError

logger = logging.getLogger(__name__)

Observations = Literal["bare", "wrapped"] | None


class WrappedAgent(Agent):
    """An agent that takes the bare env's observations, and passes them through the wrappers to `inner`."""

    def __init__(self, inner: PlainAgent, outermost: Any) -> None:
        *self.wrappers, self._feed = layers_of(outermost)
        self.inner = inner
        self.policy = inner.policy
        self.observation_space = self._feed.observation_space
        self.action_space = inner.action_space
        self.is_guarded = False  # against observations that may be wrapped already
        self._instances: list[int] = []
        self.reset()

    @property
    def names(self) -> str:
        """The wrappers' classes, in the order in which an observation passes them."""
        return ", ".join(type(wrapper).__name__ for wrapper in reversed(self.wrappers))

    def reset(self) -> None:
        self.inner.reset()
        self._actions: list[object] = []  # the last one, once the episode has begun

    def typical_observation(self) -> tuple[Any, Any] | None:
        *_, innermost = filter(is_normalizer, self.wrappers)
        learned = innermost.obs_rms
        if learned.mean.size != gymnasium.spaces.flatdim(self.observation_space):
            return None
        return learned.mean.ravel(), numpy.sqrt(learned.var).ravel()

    def _act(self, observation: object, reward: float, info: Any, explore: bool) -> object:
        if self.is_guarded:
            self._refuse_wrapped_env()
        self._feed.given = observation, reward, info
        outermost = self.wrappers[0]
        wrapped, *_, info = outermost.step(*self._actions) if self._actions else outermost.reset()
        action = self.inner.act(wrapped, reward, info, explore=explore)
        self._actions = [action]
        return action

    def _refuse_wrapped_env(self) -> None:
        """Refuse to act while this process has a wrapper like the agent's, or envs that it cannot see."""
        kinds = (gymnasium.vector.AsyncVectorEnv, *_normalizers(), *map(type, self.wrappers))
        instances = list(map(sys.getrefcount, kinds))  # each holds its class, so the search is rarely needed
        if instances == self._instances:
            return
        if _in_use(kinds):
            gc.collect()
            if name := _in_use(kinds):
                raise ResumeError(
                    f"This process has an env with {name}, so it is unclear whether the observation still "
                    f"needs {self.names}. {_choices()}"
                )
        self._instances = instances


def _normalizers() -> list[type]:
    modules = (gymnasium.wrappers, getattr(gymnasium.wrappers, "vector", None))
    return [getattr(module, NORMALIZER) for module in modules if module]


def _in_use(kinds: tuple[type, ...]) -> str | None:
    """Return the class's name of an object of these kinds that belongs to no agent, if there is one."""
    found = (item for item in gc.get_objects() if issubclass(type(item), kinds))
    return next((type(item).__name__ for item in found if not isinstance(layers_of(item)[-1], Feed)), None)


def _choices() -> str:
    return (
        f"Pass {option('observations', 'bare')} if you give the agent the observations of the env without "
        f"its observation wrappers, or {option('observations', 'wrapped')} if they have passed those."
    )


def check_choice(observations: object) -> None:
    """Refuse an unknown value of the loaders' `observations`."""
    if observations not in (None, "bare", "wrapped"):
        raise ResumeError(f'observations={observations!r} is unknown. Use "bare" or "wrapped".')


def guard(agent: Agent) -> None:
    """Keep an agent from normalizing twice, for a caller who has not said which observations it gets."""
    if isinstance(agent, WrappedAgent):
        agent.is_guarded = True
        text = "This agent applies %s as in training, so it takes the bare env's observations. %s"
        logger.warning(text, agent.names, _choices())


def behind_wrappers(agent: PlainAgent, checkpoint: Path, trial: Folder, observations: Observations) -> Agent:
    """Return an agent that takes these `observations`. None means "bare" if a wrapper has learned."""
    if observations == "wrapped":
        return agent
    file = checkpoint / STATE
    data = file.read_bytes() if file.exists() else b""
    state = read_state(checkpoint) if NORMALIZER.encode() in data or b"SavedWrappers" in data else None
    if not state:
        if observations == "bare":
            raise ResumeError(
                f"The checkpoint holds no statistics of a {NORMALIZER}, so its agent takes observations as "
                f"the env gave them in training, with all its wrappers. Leave {option('observations')} out."
            )
        return agent

    try:
        return _rebuild(agent, state, trial, is_confirmed=observations == "bare")
    except ResumeError:
        raise
    except Exception as error:
        raise _refusal(f"they fail without the env ({error!r})") from error


def _refusal(cause: str) -> ResumeError:
    return ResumeError(
        f"The env's observations passed a {NORMALIZER} in training, and the agent cannot repeat what the "
        f"wrappers did to them: {cause}. Pass {option('observations', 'wrapped')}, and give it those of the "
        "wrapped env. load_algorithm() restores that env with its statistics."
    )


def _rebuild(agent: PlainAgent, state: SavedState, trial: Folder, is_confirmed: bool) -> WrappedAgent:
    stored = chunks_of(state, trial)
    processes = [saved for saved in _processes(state) if FIRST_ENV in saved.envs]
    if not processes:
        raise _refusal("they are not wrappers of a single env")
    saved = processes[0].envs[FIRST_ENV].wrappers
    if saved and saved.obstacle:
        raise _refusal(saved.obstacle)
    if saved and saved.unknown and not is_confirmed:
        raise ResumeError(
            f"{', '.join(saved.unknown)} got the observations after {NORMALIZER} in training, and the agent "
            f"cannot repeat what it did to them. If it leaves them as they are, pass "
            f"{option('observations', 'bare')}. Otherwise pass {option('observations', 'wrapped')}."
        )

    outermost = pickling.loads(saved.pickled) if saved else _plain_normalizer(agent, processes[0])
    wrapped = WrappedAgent(agent, outermost)
    normalizers = list(filter(is_normalizer, wrapped.wrappers))
    for normalizer in normalizers:
        normalizer.obs_rms.update = lambda _: None
    try:
        by_depth = _statistics(processes, stored)
    except chunks.LostPiece:
        if not saved:
            raise
        by_depth = []  # the first env's are in the pickle
    for normalizer, found in zip(normalizers, by_depth, strict=False):
        _pool(found, normalizer.obs_rms)

    wrapped._feed.given = draw(wrapped.observation_space, numpy.random.default_rng(0)), 0.0, {}
    outermost.reset()  # which fails if a wrapper needs the env
    return wrapped


def _processes(state: SavedState) -> Iterator[SavedProcess]:
    for _, saved in sorted(state.processes.items()):
        yield saved
        yield from saved.env_processes.get("runner", [])


def _plain_normalizer(agent: Agent, saved: SavedProcess) -> Any:
    """Build the normalizer of a checkpoint that has its attributes, and no pickle of the wrappers."""
    nodes = saved.snapshot.nodes
    layers = [node for path, node in nodes.items() if path[0] == FIRST_ENV and set(path[1:]) <= {"env"}]
    found = []
    for node in layers[:-1]:
        module, _, name = node.class_name.partition(":")
        is_known = module.startswith(("gymnasium.", "ray."))
        cls = getattr(sys.modules.get(module), name, None) if is_known else None
        if name == NORMALIZER:
            found.append(node)
        elif cls is None or changes_observations(object.__new__(cls)):
            raise _refusal(f"this checkpoint does not hold the code of {name}")
    if len(found) != 1:
        raise _refusal("they are not wrappers of a single env")
    feed = Feed(agent.observation_space, agent.action_space)
    return gymnasium.wrappers.NormalizeObservation(feed, epsilon=found[0].leaves["epsilon"].content)


class _Statistics(NamedTuple):
    """What one env's normalizer has learned."""

    mean: Any
    var: Any
    count: Any


def _statistics(processes: list[SavedProcess], stored: chunks.Chunks) -> list[list[_Statistics]]:
    """Return the statistics of all training envs, for each normalizer from the outside in."""
    by_depth: dict[int, list[_Statistics]] = {}
    for saved in processes:
        for path, node in saved.snapshot.nodes.items():
            if path[0].startswith("runner/env ") and set(path[1:-1]) <= {"env"} and path[-1] == "obs_rms":
                values = (_value_of(node.leaves[name], stored) for name in _Statistics._fields)
                by_depth.setdefault(len(path), []).append(_Statistics(*values))
    return [by_depth[depth] for depth in sorted(by_depth)]


def _value_of(leaf: Leaf, stored: chunks.Chunks) -> object:
    if leaf.form == "number":
        return leaf.content
    pickled, *buffers = chunks.read(leaf.content, stored)
    return pickling.Unpickler(io.BytesIO(pickled), buffers=buffers).load()


def _pool(found: list[_Statistics], target: Any) -> None:
    """Give `target` the statistics of all that the envs have seen together."""
    target.mean, target.var, target.count = found[0]
    for other in found[1:]:
        target.update_from_moments(*other)
