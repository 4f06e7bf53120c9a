"""Ray's callbacks for XGBoost, where they would let a resume differ in silence.

Only their public methods are wrapped. They are not in the contract table, which is checked without XGBoost.
"""

import functools
from collections.abc import Callable
from types import ModuleType

import wrapt

from tune_resume._common.containment import contained
from tune_resume._integrations import xgboost as boosting
from tune_resume._ray.hook import Board


def watch_frameworks(board: Board, is_resume: bool) -> None:
    """Wrap each callback, for Tune and for Train, as soon as it is imported."""
    for target in boosting.CALLBACKS if is_resume else ():
        wrap_on_import(target, functools.partial(boosting.count_rounds_on, board), boosting.LOSS)


def wrap_on_import(target: str, wrap: Callable[[type], None], loss: str) -> None:
    """Hand "module:Class" to `wrap` as soon as it is imported. `loss` says what a failure of that costs."""
    module_name, _, name = target.partition(":")

    def apply(module: ModuleType) -> None:
        with contained(loss):
            if name in vars(module):  # older releases lack some
                wrap(vars(module)[name])

    wrapt.register_post_import_hook(apply, module_name)
