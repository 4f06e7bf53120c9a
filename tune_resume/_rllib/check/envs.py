"""Reset and step an env, and compare what it returns with what it declares."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import Env, Space, spaces

STEPS = 5
_MOST_SHOWN = 12
_HOW_TO_PORT = (
    "Port it to gymnasium: subclass gymnasium.Env, take reset(self, *, seed=None, options=None), return "
    "(observation, info) from it, and (observation, reward, terminated, truncated, info) from step()."
)


class BrokenEnv(Exception):
    """The env breaks gymnasium's API. The message is a sentence without its subject, the env's name."""


@dataclass
class Rollout:
    """What a few steps of an env showed."""

    observation: str | None = None  # describes the first observation, or the first that does not fit
    mismatches: list[str] = field(default_factory=list)
    steps: int = 0


def can_be_stepped(env: Env) -> bool:
    """Tell whether this is a single env. External, vector and base envs have other interfaces."""
    return hasattr(env, "reset") and hasattr(env, "step") and not hasattr(env, "num_envs")


def roll_out(env: Env, rollout: Rollout, *, multi_agent: bool) -> None:
    """Take random actions until the episode ends, a mismatch shows, or `STEPS` are done."""
    _refuse_old_gym(env)
    result = env.reset(seed=None, options=None)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise _old_gym(f"reset() returned {describe(result)} instead of (observation, info)")

    observation = result[0]
    source = "reset()"
    ended = False
    while True:
        if multi_agent and not isinstance(observation, Mapping):
            returned = describe(observation)
            raise BrokenEnv(f"is multi-agent, but {source} returned {returned}, not a dict by agent.")
        by_agent = observation if multi_agent else {None: observation}
        _compare(env, by_agent, source, rollout)

        action_spaces = {agent: _space(env, "action", agent) for agent in by_agent}
        if ended or rollout.mismatches or rollout.steps == STEPS or None in action_spaces.values():
            return
        actions = {agent: space.sample() for agent, space in action_spaces.items()}
        observation, ended = _step(env, actions if multi_agent else actions[None], multi_agent)
        source = "step()"
        rollout.steps += 1
        if multi_agent and ended:  # An agent has left, and only RLlib knows which agents may still act.
            return


def _refuse_old_gym(env: Env) -> None:
    inner = getattr(env, "unwrapped", env)
    classes = (*type(inner).__mro__, type(getattr(env, "observation_space", None)))
    if any(cls.__module__.partition(".")[0] == "gym" for cls in classes):
        raise _old_gym("it is built from the classes of the `gym` package")
    try:
        inspect.signature(inner.reset).bind(seed=None, options=None)
    except TypeError:
        raise _old_gym("reset() does not take seed= and options=") from None


def _old_gym(evidence: str) -> BrokenEnv:
    return BrokenEnv(f"is written for the old gym API: {evidence}. {_HOW_TO_PORT}")


def _step(env: Env, action: object, multi_agent: bool) -> tuple[object, bool]:
    """Take one step. Return the observation, and whether the episode has ended for any agent."""
    result = env.step(action)
    if isinstance(result, tuple) and len(result) == 4:
        raise _old_gym("step() returned 4 values instead of 5")
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise BrokenEnv(f"returned {describe(result)} from step(), not a tuple of 5 values.")

    observation, reward, terminated, truncated, _ = result
    if multi_agent and not all(isinstance(part, Mapping) for part in result):
        raise BrokenEnv(f"is multi-agent, but step() returned {describe(result)}, not 5 dicts by agent.")
    rewards = reward.values() if multi_agent else [reward]
    for value in rewards:
        if not hasattr(value, "__float__") or np.size(value) != 1 or np.isnan(float(np.ravel(value)[0])):
            raise BrokenEnv(f"returned the reward {value!r} from step(), which is not a number.")
    flags = [*terminated.values(), *truncated.values()] if multi_agent else [terminated, truncated]
    return observation, any(flags)


def _space(env: Env, kind: str, agent: object) -> Space:
    """Return an agent's observation or action space, or None if the env leaves that to the policies."""
    shared = getattr(env, f"{kind}_space", None)
    if agent is None:
        if not isinstance(shared, Space):
            raise BrokenEnv(f"has no {kind}_space. Set self.{kind}_space to a gymnasium space in __init__.")
        return shared
    for by_agent in (getattr(env, f"{kind}_spaces", None), getattr(shared, "spaces", shared)):
        if isinstance(by_agent, dict) and agent in by_agent:
            return by_agent[agent]
    if hasattr(env, f"get_{kind}_space"):
        return getattr(env, f"get_{kind}_space")(agent)
    return shared


def _compare(env: Env, observations: Mapping[object, object], source: str, rollout: Rollout) -> None:
    """Add to the rollout where the observations that `source` returned do not fit their spaces."""
    for agent, observation in observations.items():
        space = _space(env, "observation", agent)
        path = "observation" if agent is None else f"observation[{agent!r}]"
        if space is not None:
            rollout.mismatches += _mismatches(observation, space, f"from {source}, {path}")
    if rollout.observation is None or rollout.mismatches:
        rollout.observation = describe(observations.get(None, observations))


def _mismatches(value: object, space: Space, path: str) -> Iterator[str]:
    if isinstance(space, spaces.Tuple) and isinstance(value, tuple | list) and len(value) == len(space):
        for index, (item, part) in enumerate(zip(value, space, strict=True)):
            yield from _mismatches(item, part, f"{path}[{index}]")
    elif isinstance(space, spaces.Dict) and isinstance(value, Mapping) and set(value) == set(space.spaces):
        for key, part in space.spaces.items():
            yield from _mismatches(value[key], part, f"{path}[{key!r}]")
    elif isinstance(space, spaces.Box) and _is_numeric(value) and np.shape(value) == space.shape:
        array = np.asarray(value)
        if not space.contains(array.astype(space.dtype)):  # RLlib casts too.
            held = "NaN" if np.isnan(array).any() else f"values from {array.min():g} to {array.max():g}"
            yield f"{path} holds {held}, outside {space}"
    elif isinstance(space, spaces.Box) or not space.contains(value):
        yield f"{path} is {describe(value)}, but the space is {space}"


def _is_numeric(value: object) -> bool:
    try:
        return np.asarray(value).dtype.kind in "biuf"
    except ValueError:
        return False


def describe(value: Any) -> str:
    """Describe the structure of an observation or a batch, such as `(float32[3], {'a': 1})`."""
    if isinstance(value, Mapping):
        items = [f"{key!r}: {describe(item)}" for key, item in value.items()]
        if len(items) > _MOST_SHOWN:
            items[_MOST_SHOWN:] = ["..."]
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list) and len(value) > _MOST_SHOWN:
        return f"a list of {len(value)}"
    if isinstance(value, tuple | list):
        text = ", ".join(map(describe, value))
        return f"({text})" if isinstance(value, tuple) else f"[{text}]"
    if np.isscalar(value) or not hasattr(value, "shape"):
        text = repr(value) if isinstance(value, str) else str(value)
        return text[:60]
    dtype = getattr(value.dtype, "name", str(value.dtype).removeprefix("torch."))
    return f"{dtype}[{', '.join(map(str, value.shape))}]"
