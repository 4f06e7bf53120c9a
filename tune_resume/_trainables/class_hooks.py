"""Wrap Tune's calls of a class trainable. Importing this loads neither RLlib nor numpy."""

import contextlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tune_resume._ray import trainables
from tune_resume._ray.patches import Function, around, patch_on_import
from tune_resume._record.outages import contained_unless_passing
from tune_resume._trainables.options import NOT_SAVED, Options

if TYPE_CHECKING:
    from tune_resume._trainables.class_trial import ClassTrial

Trainable = Any
FollowAlgorithm = Callable[[Trainable, Any], "ClassTrial | None"]
"""Takes a trainable and its config, and returns None unless that is an algorithm of RLlib's."""


class ClassHooks:
    """Wraps the methods of `Trainable` for good, and hands Tune's calls to the trial's `ClassTrial`."""

    def __init__(self, options: Options, follow_algorithm: FollowAlgorithm) -> None:
        self._options = options
        self._follow_algorithm = follow_algorithm
        self._trials: dict[int, ClassTrial] = {}  # by the trainable's id, which lives as long as the actor

    def install(self) -> None:
        for name, method in (
            ("__init__", self._init),
            ("reset", self._reset),
            ("train", self._train),
            ("save", self._save),
            ("restore", self._restore),
        ):
            patch_on_import(f"{trainables.TRAINABLE}.{name}", around(method))

    def _follow(self, trainable: Trainable, config: Any, storage: object) -> None:
        """Make the `ClassTrial` of a trainable, before that has seen its config."""
        trial = self._follow_algorithm(trainable, config)
        if not trial and storage:  # a trainable that a trial starts as an actor of its own has no storage
            from tune_resume._trainables.attributes_trial import AttributesTrial

            trial = AttributesTrial(trainable, self._options, storage, config)
        if trial:
            self._trials[id(trainable)] = trial

    def _init(self, original: Function, trainable: Trainable, *args: object, **options: object) -> None:
        if not self._trials and trainables.is_class_trial(trainable):
            with contained_unless_passing(NOT_SAVED):
                given = inspect.signature(original).bind(trainable, *args, **options).arguments
                self._follow(trainable, given.get("config"), given.get("storage"))
        original(trainable, *args, **options)

    def _reset(
        self, original: Function, trainable: Trainable, new_config: object, *args: object, **options: object
    ) -> object:
        if trial := self._trials.get(id(trainable)):
            with contained_unless_passing(NOT_SAVED):
                trial = self._follow_algorithm(trainable, new_config) or trial
                self._trials[id(trainable)] = trial
        with trial.resetting(new_config, options.get("storage")) if trial else contextlib.nullcontext():
            return original(trainable, new_config, *args, **options)

    def _train(self, original: Function, trainable: Trainable, *args: object, **options: object) -> object:
        if trial := self._trials.get(id(trainable)):
            trial.prepare()
        return original(trainable, *args, **options)

    def _save(self, original: Function, trainable: Trainable, *args: object, **options: object) -> object:
        trial = self._trials.get(id(trainable))
        is_tunes = not any((*args, *options.values()))  # the user's own call names a folder
        with trial.saving() if trial and is_tunes else contextlib.nullcontext():
            return original(trainable, *args, **options)

    def _restore(self, original: Function, trainable: Trainable, *args: object, **options: object) -> object:
        trial = self._trials.get(id(trainable))
        place = trainables.restored_by_tune(*args, *options.values())
        if not trial or not place:
            return original(trainable, *args, **options)
        trial.prepare()
        with trial.restoring(place):
            return original(trainable, *args, **options)
