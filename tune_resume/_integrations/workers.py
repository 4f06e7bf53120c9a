"""Wrap the classes of frameworks in a worker, as soon as they are imported. Importing this loads none.

Of Ray's callbacks for XGBoost only public methods are wrapped. They are not in the contract table, which is
checked without XGBoost.
"""

import functools

from tune_resume._integrations import lightning, loops, ray_train, transformers, xgboost
from tune_resume._integrations.ray_train.worker_hooks import TrainWorkerHooks
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.patches import wrap_on_import
from tune_resume._trainables import internals
from tune_resume._trainables.function_hooks import FunctionHooks


def keep_histories(kv: ClusterKV, is_resume: bool) -> None:
    """Keep the results of Ray Train and XGBoost from differing in silence after a resume."""
    ray_train.follow_train_runs(kv, is_resume)
    if is_resume:
        for target in xgboost.CALLBACKS:
            wrap_on_import(target, functools.partial(xgboost.count_rounds_on, kv), xgboost.LOSS)


def carry_state(hooks: FunctionHooks) -> None:
    """Follow the frameworks' own loops, so that the state beside their checkpoints is carried."""
    TrainWorkerHooks(hooks).install()
    ray_train.name_train_runs(hooks.options.launch)
    wrap_on_import(xgboost.XGBOOST, xgboost.follow_boosting, loops.LOSS)
    wrap_on_import(transformers.TRANSFORMERS, transformers.follow_transformers, loops.LOSS)
    for package in internals.LIGHTNING:
        wrap_on_import(f"{package}.{internals.FIT_LOOP}", lightning.follow_epochs, loops.LOSS)
        wrap_on_import(f"{package}.{internals.EPOCH_LOOP}", lightning.follow_batches, loops.LOSS)
