"""Store the wrappers of an env that normalizes its observations, so that an agent can do without the env."""

from typing import Any, NamedTuple

import gymnasium
from ray import cloudpickle

from tune_resume._state.pickling import LimitedFile, TooLarge

NORMALIZER = "NormalizeObservation"
_LARGEST = 16 << 20


class SavedWrappers(NamedTuple):
    """The wrappers that make the policy's observations of the bare env's. Stored pickles name this class."""

    pickled: bytes = b""  # the outermost, which holds the others and then a `Feed`
    obstacle: str = ""  # why there is no pickle
    unknown: tuple[str, ...] = ()  # the user's, around the normalizer, which may or may not change them


class Feed(gymnasium.Env):  # type: ignore[misc]
    """Stands for the bare env, and returns the observation that it is given. Stored pickles name it."""

    given: tuple[object, float, object]  # with its reward and its info

    def __init__(self, observation_space: object, action_space: object) -> None:
        self.observation_space = observation_space
        self.action_space = action_space

    def reset(self, **options: object) -> tuple[object, object]:
        observation, _, info = self.given
        return observation, info

    def step(self, action: object) -> tuple[object, float, bool, bool, object]:
        observation, reward, info = self.given
        return observation, reward, False, False, info


def is_normalizer(layer: object) -> bool:
    return _is_gymnasiums(layer, NORMALIZER)


def changes_observations(layer: object) -> bool:
    """Tell whether a layer is a wrapper whose job is to change observations."""
    return _is_gymnasiums(layer, "ObservationWrapper", "FrameStackObservation", NORMALIZER)


def _is_gymnasiums(layer: object, *names: str) -> bool:
    return any(base.__name__ in names and base.__module__.startswith("gym") for base in type(layer).__mro__)


def save_wrappers(layers: list[Any]) -> SavedWrappers | None:
    """Return what to store of an env's layers, given from the outside in, or None if none has learned."""
    learning = [index for index, layer in enumerate(layers) if is_normalizer(layer)]
    if not learning:
        return None

    try:
        bare = next(index for index, layer in enumerate(layers) if _is_bare(layer, layers[index + 1 :]))
        if bare < learning[-1]:
            return SavedWrappers(obstacle=f"{type(layers[bare]).__name__} changes them, and needs the env")
        unknown = [type(layer).__name__ for layer in layers[: learning[-1]] if _is_unknown(layer)]
        return SavedWrappers(_pickle(layers, bare), unknown=tuple(unknown))
    except TooLarge:
        return SavedWrappers(obstacle=f"they take over {_LARGEST >> 20} MiB")
    except Exception as error:
        return SavedWrappers(obstacle=f"they do not pickle ({error})")


def _is_bare(layer: Any, inner: list[Any]) -> bool:
    """Tell whether a layer is the env, or makes other observations by stepping it, as for Atari."""
    if not inner:
        return True
    return not changes_observations(layer) and layer.observation_space != inner[0].observation_space


def _is_unknown(layer: object) -> bool:
    """Tell whether the user's code gets the observations, in a wrapper that does not say what it does."""
    methods = (type(layer).step, type(layer).reset)  # type: ignore[attr-defined]
    is_users = not all(method.__module__.startswith(("gymnasium.", "ray.")) for method in methods)
    return is_users and not changes_observations(layer)


def _pickle(layers: list[Any], bare: int) -> bytes:
    """Pickle the wrappers that change observations. Any other layer is replaced by the next one in it."""
    inner = Feed(layers[bare].observation_space, layers[bare].action_space)
    replacements = {id(layer): inner for layer in layers[bare:]}
    for layer in reversed(layers[:bare]):
        if changes_observations(layer):
            inner = layer
        else:
            replacements[id(layer)] = inner

    class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, value: object) -> object:
            if id(value) in replacements:
                return _itself, (replacements[id(value)],)
            return super().reducer_override(value)

    file = LimitedFile(_LARGEST)
    Pickler(file).dump(inner)
    return file.getvalue()


def _itself(value: object) -> object:
    return value
