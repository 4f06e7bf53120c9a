"""Wrap the algorithms that a function trainable builds. Importing this loads neither RLlib nor numpy."""

import contextlib
import functools
from typing import TYPE_CHECKING, Any

from tune_resume._common.containment import contained
from tune_resume._ray import train, trainables
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import Function, around, patch_on_import
from tune_resume._rllib.hints import Algorithm
from tune_resume._rllib.internals import build_config
from tune_resume._rllib.state.internals import ALGORITHM, OUR_ATTRIBUTE, folder_being_opened

if TYPE_CHECKING:
    from tune_resume._record.attempt import Carried
    from tune_resume._rllib.state.function_trial import AlgorithmInFunction

_NOT_SAVED = "A function's checkpoints hold only what RLlib saves, so a resume is not exact"


def follow_algorithms(carried: "Carried", kv: ClusterKV, code: str) -> None:
    """Carry the whole state of each algorithm that this worker's function builds, if it runs a function."""

    def new_trial(algorithm: Algorithm, config: Any) -> "AlgorithmInFunction":
        from tune_resume._rllib.state.algorithm_trial import digests_of
        from tune_resume._rllib.state.function_trial import AlgorithmInFunction

        if isinstance(config, dict):
            config = build_config(type(algorithm), config)
        settings = digests_of(config, code, is_script=True)
        return AlgorithmInFunction(algorithm, kv, settings, keeps_buffers=carried == "whole")

    def initialize(
        original: Function, algorithm: Algorithm, config: Any = None, *args: object, **options: object
    ) -> None:
        trial = None
        with contained(_NOT_SAVED):
            if train.is_in_function_trial():
                trial = new_trial(algorithm, config or {})
        original(algorithm, config, *args, **options)
        if trial:
            vars(algorithm)[OUR_ATTRIBUTE] = trial

    wrappers: dict[str, Function] = {
        "__init__": initialize,
        "save_checkpoint": _save,
        "save_to_path": _save,
        "load_checkpoint": _load,
        "restore_from_path": _load,
        "__setstate__": _set_state,
    }
    for name, wrapper in wrappers.items():
        patch_on_import(f"{ALGORITHM}.{name}", around(wrapper))
    patch_on_import(f"{trainables.TRAINABLE}.train", around(_train))


def _trial_of(algorithm: Algorithm) -> "AlgorithmInFunction | None":
    return vars(algorithm).get(OUR_ATTRIBUTE)  # type: ignore[no-any-return]


def _first(*arguments: object) -> object:
    """Return the first argument of a save or a load, which is its folder. RLlib has several names for it."""
    return arguments[0] if arguments else None


def _train(original: Function, trainable: Algorithm, *args: object, **options: object) -> object:
    if trial := _trial_of(trainable):
        trial.prepare()
        trial.has_trained = True
    return original(trainable, *args, **options)


def _save(original: Function, algorithm: Algorithm, *args: object, **options: object) -> object:
    save = functools.partial(original, algorithm, *args, **options)
    trial = _trial_of(algorithm)
    if not trial or options.get("state") is not None:
        return save()
    return trial.save_with(save, _first(*args, *options.values()))


def _load(original: Function, algorithm: Algorithm, *args: object, **options: object) -> object:
    trial = None if options.get("component") else _trial_of(algorithm)
    with trial.loading_from(_first(*args, *options.values())) if trial else contextlib.nullcontext():
        return original(algorithm, *args, **options)


def _set_state(original: Function, algorithm: Algorithm, state: object) -> None:
    """The old stack's `from_checkpoint` gives the algorithm that it builds a state, and not the folder."""
    trial = _trial_of(algorithm)
    with trial.loading_from(folder_being_opened()) if trial else contextlib.nullcontext():
        original(algorithm, state)
