"""Save and restore one env.

An env comes back through its own `get_state` and `set_state` if it has them, and otherwise attribute by
attribute. If an attribute cannot be saved, such as a simulator's handle, the env's episode is replayed.
"""

from typing import NamedTuple

from tune_resume._rllib.hints import Env
from tune_resume._rllib.state import env_internals, format_2, internals
from tune_resume._rllib.state.episode_replay import EpisodeRecorder, Recording, is_not_ours, replay
from tune_resume._rllib.state.wrappers import SavedWrappers
from tune_resume._state.baseline import VARIABLES, Baseline
from tune_resume._state.kinds import Path
from tune_resume._state.pickling import is_ez_pickle
from tune_resume._state.restoring import Restorer
from tune_resume._state.snapshot import OWN_STATE, Snapshot, capture

_LARGEST_AT_A_RESET = 1 << 18  # bytes; a replay that needed a larger value fails its check
_BESIDE_ITS_STATE = "The env {}'s {}, so a resume builds that anew."
_REPLAYED = "The env {}'s {}, so a resume replays its episode, or begins a new one if that differs."
_BUILT_ANEW = "The vector env {}'s {}, so a resume builds its envs anew."
_BEGUN_ANEW = "The env {}'s {}, so a resume begins a new episode. Give it get_state() and set_state(state)."


class SavedEnv(NamedTuple):
    """What a checkpoint holds of an env, beside its attributes. Stored pickles name this class."""

    code: int  # a digest of its classes
    own_state: bytes | None = None  # only format 2 has these two
    built: dict[str, int | None] | None = None
    recording: Recording | None = None
    obstacle: str | None = None  # why its episode cannot go on
    wrappers: SavedWrappers | None = None  # for the loaders, and only of a runner's first env


class EnvState:
    """Saves and restores the env that is the root `name` of a baseline.

    Args:
        can_replay: Whether to record the env's episodes, if it turns out to need that.
        is_new: Whether the env has not been reset yet.
    """

    def __init__(self, name: str, env: Env, baseline: Baseline, can_replay: bool, is_new: bool) -> None:
        self.env = env
        self._name = name
        self._baseline = baseline
        self._layers = env_internals.layers_of(env)
        self.layer_with_protocol = next(filter(baseline.rules.has_protocol, self._layers), None)
        self.class_name = type(self._layers[-1]).__name__
        self._code = format_2.fingerprint([type(layer) for layer in self._layers])
        self._rebuilds_itself = any(is_ez_pickle(type(layer)) for layer in self._layers)

        # Spaces are left out for speed. They hold no more than a generator, which envs rarely use.
        paths = (path for path in baseline.objects if path[0] == name)
        self._quick_paths = [path for path in paths if not any(map(internals.is_description, path))]
        self._recorder = None
        if can_replay and self.layer_with_protocol is None:
            self._recorder = EpisodeRecorder(env, self._capture, self._needs_replay, is_new)

    def holds(self, path: Path) -> bool:
        """Tell whether a path is of this env itself, and not of a variable that its code uses."""
        return path[0] == self._name and VARIABLES not in path

    def _capture(self) -> Snapshot:
        return capture(self._baseline, paths=self._quick_paths, wanted=is_not_ours, limit=_LARGEST_AT_A_RESET)

    def _needs_replay(self) -> bool:
        return self._rebuilds_itself or any(map(self.holds, self._capture().losses))

    def save(self, losses: dict[Path, str]) -> tuple[SavedEnv, str | None]:
        """Return what to store, and a warning or None. `losses` says which attributes were not saved."""
        cause = next((f"{path[-1]} cannot be saved ({why})" for path, why in losses.items()), None)
        as_attributes = SavedEnv(self._code)
        recorder = self._recorder
        if self.layer_with_protocol is not None:
            failure = next((why for path, why in losses.items() if path[-1] == OWN_STATE), None)
            if not failure:
                return as_attributes, _BESIDE_ITS_STATE.format(self.class_name, cause) if cause else None
            cause = failure
        elif not (cause or self._rebuilds_itself) or (recorder and recorder.is_on and recorder.is_untouched):
            return as_attributes, None
        elif recorder and recorder.recording:
            note = None if self._rebuilds_itself else _REPLAYED.format(self.class_name, cause)
            return SavedEnv(self._code, recording=recorder.recording), note
        elif recorder and not recorder.is_on:  # the env has opened a handle since its first reset
            self._recorder = EpisodeRecorder(self.env, self._capture, lambda: True, is_untouched=False)

        cause = cause or "episode is not recorded"
        note = _BUILT_ANEW if self._name.endswith("/envs") else _BEGUN_ANEW
        return SavedEnv(self._code, obstacle=cause), note.format(self.class_name, cause)

    def has_other_code(self, saved: SavedEnv) -> bool:
        """Tell whether the classes of the env and its wrappers differ from those of the saved env."""
        return not format_2.is_same(self._code, saved.code)

    def replay_episode(self, saved: SavedEnv) -> None:
        """Replay the saved episode, before the attributes are restored. Raises if it cannot go on."""
        if saved.obstacle:
            self.open(saved)
            raise ValueError(f"its {saved.obstacle}")
        if saved.recording:
            replay(self.env, saved.recording, lambda start: Restorer(self._baseline, start).restore())

    def open(self, saved: SavedEnv) -> None:
        """Have the env open its handles, since its attributes will say that it has."""
        if saved.obstacle or saved.recording:
            self.env.reset()

    def attributes(self) -> list[object]:
        """Return the values that the env and its wrappers hold."""
        return [value for layer in self._layers for value in getattr(layer, "__dict__", {}).values()]
