"""Carry the state around XGBoost's loop over rounds, and keep Ray's callback counting after a resume.

XGBoost counts rounds from 0 when it goes on from a model, and the callback takes that count for the model's.
So it would report the last round twice, and an empty result if no round is left.
"""

import json
from typing import Any

from tune_resume._common.containment import contained
from tune_resume._common.nested import leaves
from tune_resume._integrations.loops import FrameworkLoop, own_checkpoints
from tune_resume._integrations.ray_train.recording import reports_just_restored
from tune_resume._integrations.workers import LOOP_LOSS, ROUNDS_LOSS
from tune_resume._ray import train
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import Function, around, patch
from tune_resume._worker.checkpoint_use import has_asked_for_checkpoint
from tune_resume._worker.handover import Handover

_SAMPLING = {"subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"}
# Attributes that we give Ray's callback.
_DONE = "_tune_resume_done"  # the rounds before the interruption
_HAS_BOOSTED = "_tune_resume_boosted"  # whether there has been a round since


def follow_boosting(container_class: type) -> None:
    """Follow the loop over rounds through XGBoost's `CallbackContainer`, which calls all callbacks."""

    def before_training(original: Function, container: Any, *args: object, **options: object) -> object:
        model = original(container, *args, **options)
        with contained(LOOP_LOSS):
            callbacks = container.callbacks
            reports_last = not callbacks or type(callbacks[-1]).__module__.startswith("ray.")
            FrameworkLoop("XGBoost", has_rest=not reports_last).begin(callbacks, {})
        return model

    def after_iteration(original: Function, *args: object, **options: object) -> object:
        stops = original(*args, **options)
        if own := own_checkpoints():
            own.end_pass()
        return stops

    patch(container_class, "before_training", around(before_training))
    patch(container_class, "after_iteration", around(after_iteration))


def count_rounds_on(callback_class: type, kv: ClusterKV) -> None:
    """Have Ray's callback count on from the rounds that it had seen before the interruption."""

    def before_training(
        original: Function, callback: object, model: object, *args: object, **options: object
    ) -> object:
        with contained(ROUNDS_LOSS):
            vars(callback).update({_DONE: _rounds_done(model, kv), _HAS_BOOSTED: False})
        return original(callback, model, *args, **options)

    def after_iteration(
        original: Function, callback: object, model: object, epoch: int, *args: object, **options: object
    ) -> object:
        vars(callback)[_HAS_BOOSTED] = True
        done = vars(callback).get(_DONE, 0)
        if done and not epoch:
            with contained("Sampling that XGBoost cannot repeat goes unnoticed"):
                _warn_of_sampling(model)
        return original(callback, model, done + epoch, *args, **options)

    def after_training(
        original: Function, callback: object, model: object, *args: object, **options: object
    ) -> object:
        is_saved = vars(callback).get(_DONE) and not vars(callback)[_HAS_BOOSTED]
        return model if is_saved else original(callback, model, *args, **options)

    patch(callback_class, "before_training", around(before_training))
    patch(callback_class, "after_iteration", around(after_iteration))
    patch(callback_class, "after_training", around(after_training))


def _rounds_done(model: Any, kv: ClusterKV) -> int:
    """Return how many of a model's rounds this trial had reported before the interruption."""
    restored = reports_just_restored()
    session = train.current_session()
    if session and has_asked_for_checkpoint(session):
        earlier = Handover(kv, session.trial_info.id).earlier()
        restored = earlier.iteration if earlier else 0
    # A model has more rounds than the trial has results if it began as a trained one.
    return min(restored, int(model.num_boosted_rounds())) if restored else 0


def _warn_of_sampling(model: Any) -> None:
    """Warn of a random generator that no model file holds. Not even `seed_per_iteration` brings it back."""
    settings = leaves(json.loads(model.save_config())["learner"]["gradient_booster"])
    used = {str(path[-1]) for path, value in settings if path[-1] in _SAMPLING and float(str(value)) < 1}
    if used:
        contained.warn_once(
            "sampling",
            f"XGBoost's checkpoints lack the random generator behind {' and '.join(sorted(used))}, "
            "so the trees after a resume are built from other samples than those of an uninterrupted run.",
        )
