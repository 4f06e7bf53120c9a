"""The step of a worker's setup that carries the state of functions and classes. It loads no numpy."""

from tune_resume._integrations import lightning
from tune_resume._integrations import loops as frameworks
from tune_resume._integrations.ray_train import name_train_runs
from tune_resume._integrations.workers import wrap_on_import
from tune_resume._trainables import function_hooks, internals
from tune_resume._trainables.class_hooks import ClassHooks, FollowAlgorithm
from tune_resume._trainables.options import Options


def carry_state(options: Options, follow_algorithm: FollowAlgorithm) -> None:
    """Step into whatever this worker will run. `follow_algorithm` takes over those of RLlib."""
    hooks = function_hooks.FunctionHooks(options)
    function_hooks.installed[:] = [hooks]
    if not options.is_on:
        return
    hooks.install()
    ClassHooks(options, follow_algorithm).install()
    name_train_runs(options.launch)
    wrap_on_import(frameworks.XGBOOST, frameworks.follow_boosting, frameworks.LOSS)
    wrap_on_import(frameworks.TRANSFORMERS, frameworks.follow_transformers, frameworks.LOSS)
    for package in internals.LIGHTNING:
        wrap_on_import(f"{package}.{internals.FIT_LOOP}", lightning.follow_epochs, frameworks.LOSS)
        wrap_on_import(f"{package}.{internals.EPOCH_LOOP}", lightning.follow_batches, frameworks.LOSS)
