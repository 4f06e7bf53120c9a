"""Restore an env whose state cannot be saved, by replaying its episode.

A recording has the env's attributes and the generators as they were before the reset, and every call since.
A digest of each observation shows whether the replay has reached the same point.
"""

import contextlib
import copy
import functools
import logging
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

logger = logging.getLogger(__name__)

_LONGEST_EPISODE = 200_000  # steps
_LONGEST_HISTORY = 50_000  # steps, in all earlier episodes together
_TRIES = 4
_METHODS = ("reset", "step")


@dataclass
class Recording:
    """An episode so far. Stored pickles name this class and its fields."""

    start: Snapshot  # of the env's attributes, before the reset
    generators: dict[str, object]
    emulator: bytes | None  # Atari's state
    # The arguments of the reset, and then of each step.
    calls: list[tuple[tuple[object, ...], dict[str, object]]] = field(default_factory=list)
    seen: list[int] = field(default_factory=list)  # a digest of each call's observation
    earlier: list[bytes] | None = None  # every episode since the env was built, where they matter


class EpisodeRecorder:
    """Wraps one env's `reset` and `step`, and records their calls. It never raises an error of its own.

    Args:
        capture: Returns a snapshot of the env.
        is_needed: Says after the first reset, which may open a handle, whether the env needs a replay.
        is_untouched: Whether the env is still as a new one would be.
    """

    def __init__(
        self, env: Env, capture: Callable[[], Snapshot], is_needed: Callable[[], bool], is_untouched: bool
    ) -> None:
        self._env = env
        self._capture = capture
        self._is_needed: Callable[[], bool] | None = is_needed
        self.recording: Recording | None = None
        self.is_untouched = is_untouched

        # A Box2D world orders its contacts by all that it has held before, which no reset clears.
        inner = vars(getattr(env, "unwrapped", env)).values()
        has_world = any(type(value).__module__.startswith("Box2D") for value in inner)
        self._earlier: list[bytes] | None = [] if has_world and is_untouched else None
        self._earlier_steps = 0

        self.is_on = vars(env).keys().isdisjoint(_METHODS)
        if self.is_on:
            for name in _METHODS:
                vars(env)[name] = _RecordedMethod(self, env, name)

    def _begin(self) -> None:
        try:
            self._keep_last_episode()
            inner = getattr(self._env, "unwrapped", self._env)
            if not self._is_needed or self._is_needed():
                getattr(inner, "np_random", None)  # or else the first reset would make it, without a seed
            is_atari = hasattr(type(inner), "clone_state") and hasattr(type(inner), "restore_state")
            emulator = pickle.dumps(inner.clone_state(include_rng=True)) if is_atari else None
            self.recording = Recording(
                self._capture(), generators.of_this_process(), emulator, earlier=self._earlier
            )
        except Exception:  # the checkpoint says that there is no recording
            logger.debug("Cannot record the start of an episode.", exc_info=True)
            self.recording = self._earlier = None

    def _keep_last_episode(self) -> None:
        if self._earlier is None or self.is_untouched:
            return
        if self.recording:
            self._earlier_steps += len(self.recording.calls)
        if self.recording and self._earlier_steps < _LONGEST_HISTORY:
            data = cloudpickle.dumps(replace(self.recording, earlier=None))
            self._earlier.append(compressed(references.current().hide(data)))
        else:
            self._earlier = None

    def call(self, name: str, args: tuple[object, ...], options: dict[str, object]) -> object:
        """Call one of the env's methods, and record the call."""
        if name == "reset":
            self._begin()
        recording = self.recording
        self.recording = None  # and so it stays, if the env raises
        self.is_untouched = False
        try:
            arguments = copy.deepcopy((args, options))
        except Exception:
            logger.debug("Cannot copy the arguments of an env's call.", exc_info=True)
            recording = None

        result = getattr(type(self._env), name)(self._env, *args, **options)

        try:
            if recording and len(recording.calls) <= _LONGEST_EPISODE:
                recording.calls.append(arguments)
                recording.seen.append(_digest(result[0]))
                self.recording = recording
            if is_needed := self._is_needed:
                self._is_needed = None
                if not is_needed():
                    self._turn_off()
        except Exception:
            logger.debug("Cannot record an env's call.", exc_info=True)
            self.recording = None
        return result

    def _turn_off(self) -> None:
        for name in _METHODS:
            del vars(self._env)[name]
        self.is_on = False
        self.recording = None


class _RecordedMethod:
    """What an `EpisodeRecorder` puts in a method's place. A copy of the env gets the plain method."""

    def __init__(self, recorder: EpisodeRecorder, env: Env, name: str) -> None:
        self._recorder = recorder
        self._env = env
        self._name = name
        self.__wrapped__ = getattr(env, name)  # for `inspect.signature`

    def __call__(self, *args: object, **options: object) -> object:
        return self._recorder.call(self._name, args, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (getattr(type(self._env), self._name), self._env)


def is_not_ours(value: object) -> bool:
    """Tell whether an env's attribute is its own, and not a method that a recorder has put there."""
    return not isinstance(value, _RecordedMethod)


def replay(env: Env, recording: Recording, restore: Callable[[Snapshot], None]) -> None:
    """Play an episode again on a new env. Raises at the first observation that differs."""
    if recording.earlier is not None:
        earlier = [
            pickling.loads(references.current().fill(decompressed(data))) for data in recording.earlier
        ]
        for episode in (*earlier, recording):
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
        method = env.step if step else env.reset
        if _digest(method(*args, **options)[0]) != seen:
            raise _Diverged(f"a replay of its episode gave another observation at step {step}")


def _digest(observation: object) -> int:
    parts = [observation] if type(observation) is numpy.ndarray else tree.flatten(observation)
    digest = 0
    for part in parts:
        array = numpy.asarray(part)
        digest = zlib.crc32(repr(part).encode() if array.dtype == object else array.tobytes(), digest)
    return digest
