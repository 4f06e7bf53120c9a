"""Step into the algorithms that a function trainable builds. Importing this loads neither RLlib nor numpy."""

import contextlib
from typing import TYPE_CHECKING, Any

from tune_resume._common.containment import contained
from tune_resume._ray import train, trainables
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import Function, patch_on_import
from tune_resume._record.attempt import Carried
from tune_resume._rllib.hints import Algorithm
from tune_resume._rllib.internals import build_config
from tune_resume._rllib.state.internals import ALGORITHM, OUR_ATTRIBUTE, folder_being_opened

if TYPE_CHECKING:
    from tune_resume._rllib.state.function_trial import AlgorithmInFunction

_NOT_SAVED = "A function's checkpoints hold only what RLlib saves, so a resume is not exact"


def follow_algorithms(carried: Carried, kv: ClusterKV, code: str) -> None:
    """Carry the whole state of each algorithm that this worker's function builds, if it runs one."""

    def following(original: Function) -> Function:
        def initialize(algorithm: Algorithm, config: Any = None, *args: object, **options: object) -> None:
            trial = None
            with contained(_NOT_SAVED):
                if train.is_in_function_trial():
                    trial = _trial_for(algorithm, config, carried, kv, code)
            original(algorithm, config, *args, **options)
            if trial:
                vars(algorithm)[OUR_ATTRIBUTE] = trial

        return initialize

    changes = {
        "__init__": following,
        "save_checkpoint": _saving,
        "save_to_path": _saving,
        "load_checkpoint": _loading,
        "restore_from_path": _loading,
        "__setstate__": _setting_state,
    }
    for name, change in changes.items():
        patch_on_import(f"{ALGORITHM}.{name}", change)
    patch_on_import(f"{trainables.TRAINABLE}.train", _training)


def _trial_for(algorithm: Algorithm, config: Any, carried: Carried, kv: ClusterKV, code: str) -> object:
    from tune_resume._rllib.state.algorithm_trial import digests_of
    from tune_resume._rllib.state.function_trial import AlgorithmInFunction

    config = config or {}
    config = build_config(type(algorithm), config) if isinstance(config, dict) else config
    return AlgorithmInFunction(algorithm, kv, digests_of(config, code, is_script=True), carried == "whole")


def _trial_of(algorithm: Algorithm) -> "AlgorithmInFunction | None":
    return vars(algorithm).get(OUR_ATTRIBUTE)  # type: ignore[no-any-return]


def _training(original: Function) -> Function:
    def train_once(trainable: Algorithm, *args: object, **options: object) -> object:
        if trial := _trial_of(trainable):
            trial.prepare()
            trial.has_trained = True
        return original(trainable, *args, **options)

    return train_once


def _saving(original: Function) -> Function:
    def save(algorithm: Algorithm, *args: object, **options: object) -> object:
        trial = _trial_of(algorithm)
        if not trial or options.get("state") is not None:
            return original(algorithm, *args, **options)
        with trial.saving_to() as folders:
            outcome = original(algorithm, *args, **options)
            folders.append(outcome or next(iter((*args, *options.values())), None))
        return outcome

    return save


def _loading(original: Function) -> Function:
    def load(algorithm: Algorithm, *args: object, **options: object) -> object:
        trial = None if options.get("component") else _trial_of(algorithm)
        source = next(iter((*args, *options.values())), None)
        with trial.loading_from(source) if trial else contextlib.nullcontext():
            return original(algorithm, *args, **options)

    return load


def _setting_state(original: Function) -> Function:
    """The old stack's `from_checkpoint` gives the algorithm that it builds a state, and not the folder."""

    def set_state(algorithm: Algorithm, state: object) -> None:
        trial = _trial_of(algorithm)
        with trial.loading_from(folder_being_opened()) if trial else contextlib.nullcontext():
            original(algorithm, state)

    return set_state
