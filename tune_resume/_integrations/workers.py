"""Wrap the classes of frameworks in a worker, as soon as they are imported.

Every worker's setup hook imports this module, which loads neither a framework nor numpy. Our own module for a
framework is imported only after that framework, so a trial pays only for what it uses.
"""

import pkgutil

from tune_resume._integrations import ray_train
from tune_resume._integrations.ray_train.worker_hooks import TrainWorkerHooks
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import wrap_on_import
from tune_resume._trainables import internals
from tune_resume._trainables.function_hooks import FunctionHooks

# What a failure of the wrappers costs.
LOOP_LOSS = "Checkpoints hold only what a framework saves, so a resume is not exact"
ROUNDS_LOSS = "A resumed XGBoost trial may report one result too many at its end"

# Only public methods of these are wrapped.
# They are not in the contract table, which is checked without XGBoost.
_XGBOOST_CALLBACKS = (
    "ray.tune.integration.xgboost:TuneReportCheckpointCallback",
    "ray.train.xgboost:RayTrainReportCallback",
)


def keep_histories(kv: ClusterKV, is_resume: bool) -> None:
    """Keep the results of Ray Train and XGBoost from differing in silence after a resume."""
    ray_train.follow_train_runs(kv, is_resume)
    if is_resume:
        for target in _XGBOOST_CALLBACKS:
            _wrap(target, "xgboost:count_rounds_on", ROUNDS_LOSS, kv)


def carry_state(hooks: FunctionHooks) -> None:
    """Follow the frameworks' own loops, so that the state beside their checkpoints is carried."""
    TrainWorkerHooks(hooks).install()
    ray_train.name_train_runs(hooks.options.launch)
    _wrap("xgboost.callback:CallbackContainer", "xgboost:follow_boosting", LOOP_LOSS)
    _wrap("transformers.trainer_callback:CallbackHandler", "transformers:follow_transformers", LOOP_LOSS)
    for package in internals.LIGHTNING:
        _wrap(f"{package}.{internals.FIT_LOOP}", "lightning:follow_epochs", LOOP_LOSS)
        _wrap(f"{package}.{internals.EPOCH_LOOP}", "lightning:follow_batches", LOOP_LOSS)


def _wrap(target: str, function: str, loss: str, *args: object) -> None:
    """Once the class `target` is imported, call "module:function" of this package with it and `args`."""
    wrap_on_import(target, lambda cls: pkgutil.resolve_name(f"{__package__}.{function}")(cls, *args), loss)
