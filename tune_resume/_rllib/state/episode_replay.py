"""Record an env's episode, so that one whose state cannot be saved can be played to the same point again."""

import contextlib
import copy
import functools
import pickle
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy
import tree
from ray import cloudpickle

from tune_resume._common import generators
from tune_resume._rllib.hints import Env
from tune_resume._secrets import references
from tune_resume._state import pickling
from tune_resume._state.pieces import compressed, decompressed
from tune_resume._state.snapshot import Snapshot

LONGEST_EPISODE = 200_000  # steps
LONGEST_HISTORY = 50_000
_TRIES = 4
_TAPED = ("reset", "step")


@dataclass
class Recording:
    """An episode so far. It is stored in checkpoints, by name."""

    start: Snapshot  # of the env's attributes, before the reset
    generators: dict[str, object]
    emulator: bytes | None  # Atari's state
    calls: list[tuple[tuple[object, ...], dict[str, object]]] = field(
        default_factory=list
    )  # a reset, then steps
    seen: list[int] = field(default_factory=list)  # a digest of each call's observation
    earlier: list[bytes] | None = None  # every episode since the env was built, where they matter


class EpisodeRecorder:
    """Steps in for one env's `reset` and `step`. It never raises an error of its own.

    Args:
        photograph: Returns a snapshot of the env.
        is_needed: Says after the first reset, which may open a handle, whether the env needs a tape at all.
        is_untouched: Whether the env is still as a new one would be.
    """

    def __init__(
        self, env: Env, photograph: Callable[[], Snapshot], is_needed: Callable[[], bool], is_untouched: bool
    ) -> None:
        self._env, self._photograph = env, photograph
        self._is_needed: Callable[[], bool] | None = is_needed
        self.recording: Recording | None = None
        self.is_untouched = is_untouched
        # A Box2D world orders its contacts by all that it has held before, which no reset clears.
        inner = vars(getattr(env, "unwrapped", env)).values()
        has_world = any(type(value).__module__.startswith("Box2D") for value in inner)
        self._earlier: list[bytes] | None = [] if has_world and is_untouched else None
        self._earlier_steps = 0
        self.is_on = not vars(env).keys() & set(_TAPED)
        for name in _TAPED if self.is_on else ():
            vars(env)[name] = Tap(self, env, name)

    def _begin(self) -> None:
        try:
            self._keep_last_episode()
            inner = getattr(self._env, "unwrapped", self._env)
            if not self._is_needed or self._is_needed():
                getattr(inner, "np_random", None)  # or else the first reset would make it, without a seed
            is_atari = hasattr(type(inner), "clone_state") and hasattr(type(inner), "restore_state")
            emulator = pickle.dumps(inner.clone_state(include_rng=True)) if is_atari else None
            self.recording = Recording(self._photograph(), generators.of_this_process(), emulator)
            self.recording.earlier = self._earlier
        except Exception:  # the checkpoint says that there is no recording
            self.recording = self._earlier = None

    def _keep_last_episode(self) -> None:
        if self._earlier is None or self.is_untouched:
            return
        self._earlier_steps += len(self.recording.calls) if self.recording else LONGEST_HISTORY
        if self.recording and self._earlier_steps < LONGEST_HISTORY:
            data = cloudpickle.dumps(replace(self.recording, earlier=None))
            self._earlier.append(compressed(references.current().hide(data)))
        else:
            self._earlier = None

    def play(self, name: str, args: tuple[object, ...], options: dict[str, object]) -> object:
        """Make a call, and record it."""
        if name == "reset":
            self._begin()
        recording, self.recording, self.is_untouched = self.recording, None, False
        try:
            call = copy.deepcopy((args, options))
        except Exception:
            recording = None
        outcome = getattr(type(self._env), name)(self._env, *args, **options)
        try:
            if recording and len(recording.calls) <= LONGEST_EPISODE:
                recording.calls.append(call)
                recording.seen.append(_digest(outcome[0]))
                self.recording = recording
            is_needed, self._is_needed = self._is_needed, None
            if is_needed and not is_needed():
                self.remove()
        except Exception:
            self.recording = None
        return outcome

    def remove(self) -> None:
        for name in _TAPED if self.is_on else ():
            del vars(self._env)[name]
        self.is_on, self.recording = False, None


class Tap:
    """What a `EpisodeRecorder` puts in a method's place. A copy of the env gets the plain method."""

    def __init__(self, tape: EpisodeRecorder, env: Env, name: str) -> None:
        self._tape, self._env, self._name = tape, env, name
        self.__wrapped__ = getattr(env, name)  # for those who read its signature

    def __call__(self, *args: object, **options: object) -> object:
        return self._tape.play(self._name, args, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (getattr(type(self._env), self._name), self._env)


def replay(env: Env, recording: Recording, restore: Callable[[Snapshot], None]) -> None:
    """Play an episode again on a new env. Raises at the first observation that differs."""
    if recording.earlier is not None:
        earlier = (references.current().fill(decompressed(data)) for data in recording.earlier)
        for episode in (*map(pickling.loads, earlier), recording):
            _play(env, episode, restore)
        return
    for _ in range(_TRIES - 1):
        with contextlib.suppress(_Diverged):
            env.reset()  # it opens what it opens lazily, and a Box2D world gets another order
            _play(env, recording, restore)
            return
    _play(env, recording, restore)


class _Diverged(Exception):
    """A replay has given another observation than the recording has."""


def _play(env: Env, recording: Recording, restore: Callable[[Snapshot], None]) -> None:
    restore(recording.start)
    if recording.emulator:
        getattr(env, "unwrapped", env).restore_state(pickle.loads(recording.emulator))
    generators.put_back(recording.generators)
    for step, ((args, options), seen) in enumerate(zip(recording.calls, recording.seen, strict=True)):
        if _digest((env.step if step else env.reset)(*args, **options)[0]) != seen:
            raise _Diverged(f"a replay of its episode gave another observation at step {step}")


def _digest(observation: object) -> int:
    digest = 0
    for part in [observation] if type(observation) is numpy.ndarray else tree.flatten(observation):
        array = numpy.asarray(part)
        digest = zlib.crc32(repr(part).encode() if array.dtype == object else array.tobytes(), digest)
    return digest
