"""Step into Tune's calls of a class trainable. Importing this loads neither RLlib nor numpy."""

import contextlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tune_resume._ray import trainables
from tune_resume._ray.patches import Function, patch_on_import
from tune_resume._record.outages import contained_unless_passing
from tune_resume._trainables.options import Options

if TYPE_CHECKING:
    from tune_resume._trainables.class_trial import ClassTrial

Trainable = Any
FollowAlgorithm = Callable[[Trainable, Any], "ClassTrial | None"]
"""Takes a trainable and its config, and returns None unless that is an algorithm of RLlib's."""

_LOSS = "Checkpoints hold only what the trainable saves, so a resume is not exact"


class ClassHooks:
    """Steps into the life of the class trainable that this worker runs for Tune, if it runs one."""

    def __init__(self, options: Options, follow_algorithm: FollowAlgorithm) -> None:
        self._options = options
        self._follow_algorithm = follow_algorithm
        self._trials: dict[int, ClassTrial] = {}  # by the trainable's id, which lives as long as the actor

    def install(self) -> None:
        changes = {"__init__": self._around_init, "reset": self._around_reset, "train": self._around_train}
        for name, change in (changes | {"save": self._around_save, "restore": self._around_restore}).items():
            patch_on_import(f"{trainables.TRAINABLE}.{name}", change)

    def _follow(self, trainable: Trainable, config: Any, storage: object) -> None:
        """Begin with a trainable, before it has seen its config."""
        trial = self._follow_algorithm(trainable, config)
        if not trial and storage:  # one that a trial starts as an actor of its own has none
            from tune_resume._trainables.attributes_trial import AttributesTrial

            trial = AttributesTrial(trainable, self._options, storage, trainables.trial_id_in(config))
        if trial:
            self._trials[id(trainable)] = trial

    def _around_init(self, original: Function) -> Function:
        def initialize(trainable: Trainable, *args: object, **options: object) -> None:
            if not self._trials and trainables.is_class_trial(trainable):
                with contained_unless_passing(_LOSS):
                    given = inspect.signature(original).bind(trainable, *args, **options).arguments
                    self._follow(trainable, given.get("config"), given.get("storage"))
            original(trainable, *args, **options)

        return initialize

    def _around_reset(self, original: Function) -> Function:
        def reset(trainable: Trainable, new_config: object, *args: object, **options: object) -> object:
            if trial := self._trials.get(id(trainable)):
                with contained_unless_passing(_LOSS):
                    trial = self._trials[id(trainable)] = (
                        self._follow_algorithm(trainable, new_config) or trial
                    )
            with trial.resetting(new_config, options.get("storage")) if trial else contextlib.nullcontext():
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
