"""One env: it comes back through its own methods, attribute by attribute, or by a replay of its episode."""

import inspect
import pickle
from typing import NamedTuple

from ray import cloudpickle

from tune_resume._common import generators
from tune_resume._rllib.hints import Env
from tune_resume._rllib.state import env_internals, internals
from tune_resume._rllib.state.baseline import Baseline, Built
from tune_resume._rllib.state.pickling import Path, is_ez_pickle
from tune_resume._rllib.state.restoring import Restorer
from tune_resume._rllib.state.settings import fingerprint
from tune_resume._rllib.state.snapshot import Photographer, Snapshot
from tune_resume._rllib.state.tape import Recording, Tap, Tape, replay

_REPLAYED = "The env {}'s {}, so a resume replays its episode, or begins a new one if that differs."
_BUILT_ANEW = "The vector env {}'s {}, so a resume builds its envs anew."
_BEGUN_ANEW = "The env {}'s {}, so a resume begins a new episode. Give it get_state() and set_state(state)."


class SavedEnv(NamedTuple):
    """What a checkpoint holds of an env, beside its attributes."""

    code: int  # a digest of its classes
    own_state: bytes | None = None
    built: dict[str, int | None] | None = None  # with that, the digests of its first attributes
    recording: Recording | None = None
    obstacle: str | None = None  # why its episode cannot go on


class EnvKeeper:
    """Saves and restores the env that is the root `name` of a baseline."""

    def __init__(self, name: str, env: Env, baseline: Baseline, can_replay: bool, is_new: bool) -> None:
        self.name, self.env, self._baseline = name, env, baseline
        self._layers = env_internals.layers_of(env)
        self._saver = next(filter(_saves_itself, self._layers), None)
        self.class_name = type(self._layers[-1]).__name__
        self._code = fingerprint([type(layer) for layer in self._layers])
        # Spaces are left out for speed. They hold no more than a generator, which envs rarely use.
        paths = (path for path in baseline.objects if path[0] == name)
        self._quick_paths = [path for path in paths if not any(map(internals.is_description, path))]
        self._tape = None
        if can_replay and not self._saver:
            self._tape = Tape(env, self._photograph, self._is_opaque, is_new)

    def is_wanted(self, path: Path, value: object) -> bool:
        """Tell whether an attribute under this env goes into the snapshot."""
        inside = self._saver and self._baseline.paths.get(id(self._saver))
        if inside and path[: len(inside)] == inside:
            return generators.is_generator(value)  # which its own methods are likely to forget
        return not isinstance(value, Tap)

    def _photograph(self) -> Snapshot:
        return Photographer(self._baseline, is_quick=True).take(self._quick_paths, self.is_wanted)

    def _is_opaque(self) -> bool:
        return self._rebuilds_itself or bool(self._photograph().losses)

    @property
    def _rebuilds_itself(self) -> bool:
        return any(is_ez_pickle(type(layer)) for layer in self._layers)

    def save(self, losses: dict[Path, str]) -> tuple[SavedEnv, str | None]:
        """Return what to store, and what to tell the user. `losses` are the snapshot's, of this env."""
        cause = next((f"{path[-1]} cannot be saved ({why})" for path, why in losses.items()), None)
        tape, as_attributes = self._tape, SavedEnv(self._code)
        if self._saver:
            try:
                digests = {name: built.digest for name, built in self._first_attributes().items()}
                return SavedEnv(self._code, cloudpickle.dumps(self._saver.get_state()), digests), None
            except Exception as error:
                cause = f"get_state() fails with {error!r}"
        elif not (cause or self._rebuilds_itself) or (tape and tape.is_on and tape.is_untouched):
            return as_attributes, None
        elif tape and tape.recording:
            note = None if self._rebuilds_itself else _REPLAYED.format(self.class_name, cause)
            return SavedEnv(self._code, recording=tape.recording), note
        elif tape and not tape.is_on:  # it has opened a handle since its first reset
            self._tape = Tape(self.env, self._photograph, lambda: True, is_untouched=False)
        cause = cause or "episode is not recorded"
        note = _BUILT_ANEW if self.name.endswith("/envs") else _BEGUN_ANEW
        return SavedEnv(self._code, obstacle=cause), note.format(self.class_name, cause)

    def has_other_code(self, saved: SavedEnv) -> bool:
        return saved.code != self._code

    def go_to_moment(self, saved: SavedEnv) -> None:
        """Do what has to come before the attributes are put back. Raises if the episode cannot go on."""
        if saved.obstacle:
            self.open(saved)
            raise ValueError(f"its {saved.obstacle}")
        if saved.recording:
            replay(
                self.env,
                saved.recording,
                lambda start: Restorer(self._baseline, start).restore(lambda _: True),
            )

    def open(self, saved: SavedEnv) -> None:
        """Have the env open its handles, since its attributes will say that it has."""
        if saved.obstacle or saved.recording:
            self.env.reset()

    def set_own_state(self, saved: SavedEnv, is_changed: bool) -> None:
        """Call the env's own `set_state`. What a changed env has built otherwise then wins over that."""
        if saved.own_state is None or not self._saver:
            return
        self._saver.set_state(pickle.loads(saved.own_state))
        for name, built in self._first_attributes().items() if is_changed else ():
            if built.digest != (saved.built or {}).get(name):
                vars(self._saver)[name] = built.value

    def _first_attributes(self) -> dict[str, Built]:
        return self._baseline.nodes.get(self._baseline.paths.get(id(self._saver), ()), {})

    def attributes(self) -> list[object]:
        return [value for layer in self._layers for value in getattr(layer, "__dict__", {}).values()]


def _saves_itself(layer: object) -> bool:
    """Tell whether an env has the pair. MuJoCo's `set_state(qpos, qvel)` is something else."""
    try:
        inspect.signature(type(layer).get_state).bind(layer)  # type: ignore[attr-defined]
        inspect.signature(type(layer).set_state).bind(layer, None)  # type: ignore[attr-defined]
    except (AttributeError, TypeError, ValueError):
        return False
    return True
