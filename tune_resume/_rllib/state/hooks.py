"""Step into Tune's calls of a class trainable. Importing this loads neither RLlib nor numpy."""

import contextlib
from typing import TYPE_CHECKING, Any

from tune_resume._common.containment import contained
from tune_resume._ray import trainables
from tune_resume._ray.hook import Board
from tune_resume._ray.patches import Function, patch_on_import
from tune_resume._record.attempt import Carried
from tune_resume._rllib.hints import Trainable
from tune_resume._rllib.internals import build_config
from tune_resume._rllib.state import internals

if TYPE_CHECKING:
    from tune_resume._rllib.state.class_trial import ClassTrial


class TrainableHooks:
    """Steps into the life of the class trainable that this worker runs for Tune, if it runs one.

    Args:
        code: Changes when the source that the attempt runs does.
    """

    def __init__(self, carried: Carried, board: Board, code: str) -> None:
        self._carried, self._board, self._code = carried, board, code
        self._trials: dict[int, ClassTrial] = {}  # by the trainable's id, which lives as long as the actor

    def install(self) -> None:
        changes = {"__init__": self._around_init, "reset": self._around_reset, "train": self._around_train}
        for name, change in (changes | {"save": self._around_save, "restore": self._around_restore}).items():
            patch_on_import(f"{trainables.TRAINABLE}.{name}", change)

    def _follow(self, trainable: Trainable, config: Any) -> None:
        """Begin anew with a trainable, before it has seen its config."""
        with contained("Checkpoints hold only what the trainable saves, so a resume is not exact"):
            from tune_resume._rllib.state.class_trial import ClassTrial

            if not internals.is_a(trainable, "Algorithm"):
                self._trials[id(trainable)] = ClassTrial(trainable, self._board)
                return
            from tune_resume._rllib.state.algorithm_trial import AlgorithmTrial, digests_of

            config = build_config(type(trainable), config) if isinstance(config, dict) else config
            settings = digests_of(config, self._code, is_script=False)
            self._trials[id(trainable)] = AlgorithmTrial(
                trainable, self._board, settings, self._carried == "whole"
            )

    def _around_init(self, original: Function) -> Function:
        def initialize(trainable: Trainable, *args: object, **options: object) -> None:
            if not self._trials and trainables.is_class_trial(trainable):
                self._follow(trainable, args[0] if args else options.get("config"))
            original(trainable, *args, **options)

        return initialize

    def _around_reset(self, original: Function) -> Function:
        def reset(trainable: Trainable, new_config: object, *args: object, **options: object) -> object:
            if id(trainable) in self._trials:
                self._follow(trainable, new_config)
            return original(trainable, new_config, *args, **options)

        return reset

    def _prepared(self, trainable: Trainable) -> "ClassTrial | None":
        if trial := self._trials.get(id(trainable)):
            trial.prepare()
        return trial

    def _around_train(self, original: Function) -> Function:
        def train(trainable: Trainable, *args: object, **options: object) -> object:
            self._prepared(trainable)
            return original(trainable, *args, **options)

        return train

    def _around_save(self, original: Function) -> Function:
        def save(trainable: Trainable, *args: object, **options: object) -> object:
            is_tunes = not any((*args, *options.values()))  # the user's own call names a folder
            trial = self._trials.get(id(trainable)) if is_tunes else None
            with trial.saving() if trial else contextlib.nullcontext():
                return original(trainable, *args, **options)

        return save

    def _around_restore(self, original: Function) -> Function:
        def restore(trainable: Trainable, *args: object, **options: object) -> object:
            place = trainables.restored_by_tune(*args, *options.values())
            trial = place and self._prepared(trainable)
            with trial.restoring(place) if place and trial else contextlib.nullcontext():
                return original(trainable, *args, **options)

        return restore
