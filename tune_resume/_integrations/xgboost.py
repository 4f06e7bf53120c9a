"""Ray's XGBoost callback in a resumed trial.

XGBoost counts rounds from 0 when it goes on from a model, and the callback takes that count for the model's.
So it would report the last round twice, and an empty result if no round is left.
"""

import json
from typing import Any

from tune_resume._common.containment import contained
from tune_resume._common.nested import flattened
from tune_resume._integrations import loops
from tune_resume._integrations.ray_train.recording import reports_just_restored
from tune_resume._ray import train
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import Function, patch
from tune_resume._worker.checkpoint_use import has_asked_for_checkpoint
from tune_resume._worker.handover import Handover

CALLBACKS = (
    "ray.tune.integration.xgboost:TuneReportCheckpointCallback",
    "ray.train.xgboost:RayTrainReportCallback",
)
LOSS = "A resumed XGBoost trial may report one result too many at its end"
_SAMPLING = {"subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"}
_DONE, _HAS_BOOSTED = "_tune_resume_done", "_tune_resume_boosted"  # attributes that we give the callback


def count_rounds_on(kv: ClusterKV, callback_class: type) -> None:
    """Have the callback count on from the rounds that it had seen before the interruption."""

    def starting(original: Function) -> Function:
        def before_training(callback: object, model: object, *args: object, **options: object) -> object:
            with contained(LOSS):
                vars(callback).update({_DONE: _rounds_done(model, kv), _HAS_BOOSTED: False})
            return original(callback, model, *args, **options)

        return before_training

    def counting(original: Function) -> Function:
        def after_iteration(
            callback: object, model: object, epoch: int, *args: object, **options: object
        ) -> object:
            done, vars(callback)[_HAS_BOOSTED] = vars(callback).get(_DONE, 0), True
            if done and not epoch:
                with contained("Sampling that XGBoost cannot repeat goes unnoticed"):
                    _name_sampling(model)
            return original(callback, model, done + epoch, *args, **options)

        return after_iteration

    def ending(original: Function) -> Function:
        def after_training(callback: object, model: object, *args: object, **options: object) -> object:
            is_saved = vars(callback).get(_DONE) and not vars(callback)[_HAS_BOOSTED]
            return model if is_saved else original(callback, model, *args, **options)

        return after_training

    patch(callback_class, "before_training", starting)
    patch(callback_class, "after_iteration", counting)
    patch(callback_class, "after_training", ending)


def _rounds_done(model: Any, kv: ClusterKV) -> int:
    restored, session = reports_just_restored(), train.current_session()
    if session and has_asked_for_checkpoint(session):
        earlier = Handover(kv, session.trial_info.id).earlier()
        restored = earlier.iteration if earlier else 0
    # A model has more rounds than the trial has results if it began as a trained one.
    return min(restored, int(model.num_boosted_rounds())) if restored else 0


def _name_sampling(model: Any) -> None:
    """Warn of a random generator that no model file holds. Not even `seed_per_iteration` brings it back."""
    settings = flattened(json.loads(model.save_config())["learner"]["gradient_booster"])
    named = ((path.rpartition("/")[2], value) for path, value in settings.items())
    if used := sorted({name for name, value in named if name in _SAMPLING and float(str(value)) < 1}):
        contained.warn_once(
            "sampling",
            f"XGBoost's checkpoints lack the random generator behind {' and '.join(used)}, so the trees "
            "after a resume are built from other samples than those of an uninterrupted run.",
        )


XGBOOST = "xgboost.callback:CallbackContainer"


def follow_boosting(container_class: type) -> None:
    def beginning(original: Function) -> Function:
        def before_training(container: Any, *args: object, **options: object) -> object:
            model = original(container, *args, **options)
            with contained(loops.LOSS):
                is_last = (
                    type(container.callbacks[-1]).__module__.startswith("ray.")
                    if container.callbacks
                    else True
                )
                loops.FrameworkLoop("XGBoost", has_rest=not is_last).begin(container.callbacks, {})
            return model

        return before_training

    def ending(original: Function) -> Function:
        def after_iteration(*args: object, **options: object) -> object:
            stops = original(*args, **options)
            if own := loops.own_checkpoints():
                own.end_pass()
            return stops

        return after_iteration

    patch(container_class, "before_training", beginning)
    patch(container_class, "after_iteration", ending)
